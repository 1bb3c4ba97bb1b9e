package local

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"
	"go.uber.org/zap"
)

// watchPause is the longest that a busy directory goes unwatched.
const watchPause = time.Second

// Watcher reports directories that may have a new segment or partition. It can
// miss one, so it only brings a periodic scan forward.
//
// Every append to a watched directory is an event. So a watch is dropped at the
// first, and set again after a pause; the directory's time then tells whether
// a file has appeared meanwhile.
type Watcher struct {
	log     *zap.Logger
	notify  *fsnotify.Watcher
	changes chan string
	stopped chan struct{}

	mu     sync.Mutex
	dirs   map[string]*watchedDir // by clean path
	paused map[string]*watchedDir
	queue  []*watchedDir
	warned bool
}

type watchedDir struct {
	path     string // as the caller spelled it
	modified time.Time
	refused  bool
	queued   bool
}

// NewWatcher returns a watcher of no directories.
func NewWatcher(log *zap.Logger) (*Watcher, error) {
	notify, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, fmt.Errorf("watch the log directories: %w", err)
	}
	w := &Watcher{
		log: log, notify: notify, changes: make(chan string), stopped: make(chan struct{}),
		dirs: map[string]*watchedDir{}, paused: map[string]*watchedDir{},
	}
	lost := make(chan struct{}, 1)
	go w.drainErrors(lost)
	go w.run(lost)
	return w, nil
}

// Changes gives directories as they were passed to [Watcher.Watch]. Each waits
// in line at most once. The channel is never closed.
func (w *Watcher) Changes() <-chan string { return w.changes }

// Watch replaces the set of watched directories.
func (w *Watcher) Watch(paths []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	wanted := make(map[string]string, len(paths))
	for _, path := range paths {
		wanted[filepath.Clean(path)] = path
	}
	for key := range w.dirs {
		if _, ok := wanted[key]; !ok {
			_ = w.notify.Remove(key) // it may be paused or gone
			delete(w.dirs, key)
			delete(w.paused, key)
		}
	}
	for key, path := range wanted {
		dir, known := w.dirs[key]
		if !known {
			dir = &watchedDir{path: path, modified: modTime(path)}
			w.dirs[key] = dir
		}
		if !known || dir.refused {
			w.set(key, dir)
		}
	}
}

// Close stops the watcher.
func (w *Watcher) Close() error {
	err := w.notify.Close()
	<-w.stopped
	return err
}

// drainErrors has a goroutine to itself, since fsnotify sends an error while it
// holds the lock that setting and dropping a watch need.
func (w *Watcher) drainErrors(lost chan<- struct{}) {
	for range w.notify.Errors {
		select {
		case lost <- struct{}{}:
		default:
		}
	}
}

func (w *Watcher) run(lost <-chan struct{}) {
	defer close(w.stopped)
	tick := time.NewTicker(watchPause)
	defer tick.Stop()
	for {
		// Only this goroutine touches the queue.
		var out chan string
		var head string
		if len(w.queue) > 0 {
			out, head = w.changes, w.queue[0].path
		}
		select {
		case out <- head:
			w.queue[0].queued, w.queue = false, w.queue[1:]
		case <-tick.C:
			w.resume()
		case event, ok := <-w.notify.Events:
			if !ok {
				return
			}
			w.handle(event)
		case <-lost:
			w.pauseAll()
		}
	}
}

func (w *Watcher) handle(event fsnotify.Event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if dir := w.dirs[event.Name]; dir != nil && event.Has(fsnotify.Remove|fsnotify.Rename) {
		w.paused[event.Name] = dir // until another takes its name
	}
	key, name := filepath.Dir(event.Name), filepath.Base(event.Name)
	dir, isLog := w.dirs[key], strings.HasSuffix(name, logSuffix)
	_, _, isPartition := splitPartition(name)
	switch {
	case dir == nil:
	case event.Has(fsnotify.Create) && (isLog || isPartition):
		w.report(dir, modTime(key))
	case event.Has(fsnotify.Write) && isLog && w.paused[key] == nil:
		_ = w.notify.Remove(key) // it may be gone
		w.paused[key] = dir
	}
}

// pauseAll has every directory's time compared, after events were lost.
func (w *Watcher) pauseAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.Copy(w.paused, w.dirs)
}

func (w *Watcher) resume() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for key, dir := range w.paused {
		w.set(key, dir)
		if modified := modTime(key); !modified.IsZero() && !modified.Equal(dir.modified) {
			w.report(dir, modified)
		}
	}
}

func (w *Watcher) set(key string, dir *watchedDir) {
	err := w.notify.Add(key)
	if errors.Is(err, fs.ErrNotExist) {
		w.paused[key] = dir
		return
	}
	delete(w.paused, key)
	dir.refused = err != nil
	if dir.refused && !w.warned && !errors.Is(err, fsnotify.ErrClosed) {
		w.warned = true
		w.log.Warn("cannot watch every directory, so some new segments wait for the next scan; if watches have run out, raise fs.inotify.max_user_watches",
			zap.String("directory", dir.path), zap.Error(err))
	}
}

func (w *Watcher) report(dir *watchedDir, modified time.Time) {
	dir.modified = modified
	if !dir.queued {
		dir.queued, w.queue = true, append(w.queue, dir)
	}
}

func modTime(path string) time.Time {
	info, err := os.Stat(path)
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}
