package dir

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/tierd-io/tierd/backend"
	"github.com/tierd-io/tierd/backend/internal/contract"
)

const (
	dirMode  = 0o770
	fileMode = 0o660
	// window is how much is written before its write-out starts. A Put holds
	// about two windows of the page cache.
	window = 4 << 20
	// keepCached is the size up to which an object is left in the page cache:
	// manifests and small records are soon read back.
	keepCached = 64 << 10
	// createAttempts bounds the races that a Put may lose to prune.
	createAttempts = 100
)

// Put implements [backend.Store]: it writes, syncs, renames and syncs again.
func (s *Store) Put(ctx context.Context, key string, src io.Reader) error {
	if err := contract.Key(ctx, key); err != nil {
		return err
	}
	if err := s.put(ctx, key, src); err != nil {
		return fmt.Errorf("store %s: %w", key, err)
	}
	return nil
}

func (s *Store) put(ctx context.Context, key string, src io.Reader) error {
	parent, name := path.Split(key)
	defer s.prune(parent)
	f, err := s.createTemp(parent, name)
	if err != nil {
		return err
	}
	err = errors.Join(fill(ctx, f, src), f.Close())
	if err == nil {
		err = os.Rename(f.Name(), s.path(key))
	}
	if err != nil {
		_ = os.Remove(f.Name()) // Delete removes it if this fails.
		return err
	}
	// Every level is synced, since whoever made it may not have got that far.
	for dir := key; dir != "."; {
		dir = path.Dir(dir)
		if err := syncDir(s.path(dir)); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) createTemp(parent, name string) (f *os.File, err error) {
	temps := parent + contract.TempDir
	for range createAttempts {
		if err := s.makeRoot(); err != nil {
			return nil, err
		}
		if err = s.makeDirs(temps); err == nil {
			f, err = os.OpenFile(s.path(temps+"/"+contract.TempName(name)), os.O_WRONLY|os.O_CREATE|os.O_EXCL, fileMode)
		}
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return f, err
}

func (s *Store) makeRoot() error {
	seen := s.seen.Load()
	if err := s.checkRoot(); seen || !errors.Is(err, backend.ErrNoRoot) {
		return err
	}
	err := os.Mkdir(s.root, dirMode)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s: %w, nor does its parent; make or mount %s", s.root, backend.ErrNoRoot, filepath.Dir(s.root))
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := syncDir(filepath.Dir(s.root)); err != nil {
		return err
	}
	return s.checkRoot()
}

// makeDirs differs from os.MkdirAll in that it never makes the root.
func (s *Store) makeDirs(dir string) error {
	name := s.root
	for part := range strings.SplitSeq(dir, "/") {
		name = filepath.Join(name, part)
		if err := os.Mkdir(name, dirMode); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

func syncDir(name string) error {
	d, err := os.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}

func fill(ctx context.Context, f *os.File, src io.Reader) error {
	w := &writer{ctx: ctx, f: f}
	if _, err := io.Copy(w, src); err != nil {
		return err
	}
	if err := f.Sync(); err != nil {
		return err
	}
	if w.written > keepCached {
		dropPages(f, 0)
	}
	return ctx.Err()
}

// writer writes behind, so that a backlog does not push the broker's data out
// of the page cache.
type writer struct {
	ctx              context.Context
	f                *os.File
	written, started int64
}

func (w *writer) Write(p []byte) (total int, err error) {
	for total < len(p) && err == nil {
		if err := w.ctx.Err(); err != nil {
			return total, err
		}
		var n int
		n, err = w.f.Write(p[total:min(len(p), total+window)])
		total += n
		w.written += int64(n)
		if err == nil && w.written-w.started >= window {
			err = writeBehind(w.f, w.started)
			w.started = w.written
		}
	}
	return total, err
}
