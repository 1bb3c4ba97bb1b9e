package local

import (
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("never: " + what)
		}
	}
}

func TestWatcher(t *testing.T) {
	root := t.TempDir()
	busy := filepath.Join(root, "t-0")
	pairs(1, 1).Save(t, root, "t-0")
	_ = os.Chtimes(busy, time.Unix(1, 0), time.Unix(1, 0))
	w := must(NewWatcher(zap.NewNop()))
	defer w.Close()
	w.Watch([]string{root + "/", busy})
	expect := func(want string) {
		t.Helper()
		select {
		case got := <-w.Changes():
			equal(t, "change", got, want)
		case <-time.After(time.Minute):
			t.Fatal("no change in " + want)
		}
	}
	watched := func() bool { return slices.Contains(w.notify.WatchList(), busy) }
	active := must(os.OpenFile(filepath.Join(busy, firstLog), os.O_WRONLY|os.O_APPEND, 0))
	defer active.Close()
	appendUntilDropped := func() {
		eventually(t, "the watch is dropped", func() bool { must(active.WriteString("x")); return !watched() })
	}

	appendUntilDropped()
	eventually(t, "the watch is set again", watched)
	_ = os.WriteFile(filepath.Join(root, "replication-offset-checkpoint"), []byte("0\n0\n"), 0o600)
	_ = os.Mkdir(filepath.Join(root, "t-1"), 0o700)
	expect(root + "/") // and not the partition, which was only appended to

	appendUntilDropped()
	_ = os.WriteFile(filepath.Join(busy, "00000000000000000002.log"), nil, 0o600)
	expect(busy)
	_ = os.WriteFile(filepath.Join(busy, "00000000000000000003.log"), nil, 0o600)
	expect(busy)

	w.Watch([]string{root})
	equal(t, "watches", w.notify.WatchList(), []string{root})
}

func TestADirectoryThatIsRenamedAndDeletedHangsNoWatch(t *testing.T) {
	dir, w, done := filepath.Join(t.TempDir(), "t-0"), must(NewWatcher(zap.NewNop())), make(chan struct{})
	_ = os.Mkdir(dir, 0o700)
	w.Watch([]string{dir})
	w.mu.Lock() // as Watch holds it while it calls fsnotify
	for _, name := range []string{"a", "b", "c"} {
		_ = os.Mkdir(filepath.Join(dir, name), 0o700)
	}
	_ = os.Rename(dir, dir+"-delete")
	_ = os.RemoveAll(dir + "-delete")
	go func() {
		defer close(done)
		for len(w.notify.WatchList()) > 0 {
			select {
			case <-w.notify.Events:
			case <-time.After(time.Millisecond):
			}
			time.Sleep(time.Millisecond) // lets the watcher take an event too
		}
	}()
	select {
	case <-done:
		w.mu.Unlock()
		_ = w.Close()
	case <-time.After(time.Minute):
		t.Fatal("fsnotify holds its lock for good")
	}
}

func TestRefusedWatchesWarnOnce(t *testing.T) {
	core, logs := observer.New(zap.WarnLevel)
	w := must(NewWatcher(zap.New(core)))
	defer w.Close()
	file := filepath.Join(t.TempDir(), "file")
	_ = os.WriteFile(file, nil, 0o600)
	for range 2 {
		w.Watch([]string{file + "/a", file + "/b"})
	}
	equal(t, "warnings", logs.Len(), 1)
}

// BenchmarkAppend compares appends to a watched partition with those to an unwatched one.
func BenchmarkAppend(b *testing.B) {
	for name, watched := range map[string]int{"unwatched": 0, "watched": 1} {
		b.Run(name, func(b *testing.B) {
			dir := b.TempDir()
			w := must(NewWatcher(zap.NewNop()))
			defer w.Close()
			w.Watch([]string{dir}[:watched])
			f := must(os.Create(filepath.Join(dir, firstLog)))
			defer f.Close()
			cpu := func() int64 {
				var usage syscall.Rusage
				_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
				return usage.Utime.Nano() + usage.Stime.Nano()
			}
			start, tick := cpu(), time.Tick(10*time.Millisecond)
			for i := 0; b.Loop(); i++ {
				if must(f.WriteString("record")); i%100 == 0 { // 10,000 a second
					<-tick
				}
			}
			b.ReportMetric(float64(cpu()-start)/float64(b.N), "cpu-ns/op")
		})
	}
}
