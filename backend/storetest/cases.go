package storetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/tierd-io/tierd/backend"
)

func (s suite) sizes() {
	for _, size := range []int{0, 1, 70_000, mib, 18 * mib, large} {
		data := random(size)
		for kind, src := range map[string]io.Reader{
			"seeker": bytes.NewReader(data),
			"reader": struct{ io.Reader }{bytes.NewReader(data)},
			"pieces": pieces{bytes.NewReader(data)},
		} {
			key := fmt.Sprintf("%s/%d", kind, size)
			if err := s.store.Put(s.Context(), key, src); err != nil {
				s.Fatalf("Put(%q): %v", key, err)
			}
			s.wantObject(key, data)
		}
	}
	partlyRead := bytes.NewReader([]byte("skipped, kept"))
	_, _ = partlyRead.Seek(9, io.SeekStart)
	if err := s.store.Put(s.Context(), "rest", partlyRead); err != nil {
		s.Fatal(err)
	}
	s.wantObject("rest", []byte("kept"))
	s.wantNoLeftovers()
}

func (s suite) ranges() {
	data := random(4*mib + 100)
	s.put("k", data)
	// The order goes forward and back across the borders of 1 MiB blocks.
	for _, r := range [][2]int{
		{3 * mib, 4096}, {4096, 4096}, {mib - 1, 2}, {2*mib + 7, 2 * mib}, {511, 3 * mib},
		{mib, mib}, {0, 1}, {5, 0}, {len(data) - 1, 1}, {len(data), 0}, {0, len(data)},
	} {
		s.wantRange("k", r[0], r[1], data[r[0]:r[0]+r[1]])
	}
	for _, offset := range []int{len(data), 3*mib - 1, 1} {
		s.wantRange("k", offset, -1, data[offset:])
	}
}

func (s suite) rangePastEnd() {
	s.put("k", random(100))
	for _, r := range [][2]int{{0, 101}, {99, 2}, {100, 1}, {101, 0}, {101, -1}, {5000, 10}} {
		if _, err := s.read(s.Context(), "k", r[0], r[1]); !errors.Is(err, io.ErrUnexpectedEOF) {
			s.Errorf("GetRange(%d, %d) of 100 bytes = %v, want io.ErrUnexpectedEOF", r[0], r[1], err)
		}
	}
	s.put("empty", nil)
	if _, err := s.read(s.Context(), "empty", 0, 1); !errors.Is(err, io.ErrUnexpectedEOF) {
		s.Errorf("GetRange(0, 1) of an empty object = %v, want io.ErrUnexpectedEOF", err)
	}
}

func (s suite) missing() {
	s.wantAbsent("a/b")
	s.wantList("", true)
	s.put("a/b", []byte("x"))
	for _, key := range []string{"a", "a/c", "a/b/c", "z/y/x"} {
		s.wantAbsent(key)
	}
	s.wantList("z/", false)
	s.wantList("a/b/", true)
}

func (s suite) names() {
	keys := []string{".hidden/.x", "_a/b.tmp", "a b/c+d", "a%2Fb/q?x=1&y#z", "ünï/日本"}
	for _, key := range keys {
		s.put(key, []byte(key))
		s.wantObject(key, []byte(key))
	}
	s.wantList("", true, keys...)
	s.wantList("a b/", false, "a b/c+d")
}

func (s suite) badKeys() {
	for _, key := range []string{"", ".", "/a", "a/", "a//b", "../a", "a/../b"} {
		if err := s.store.Put(s.Context(), key, bytes.NewReader(nil)); err == nil {
			s.Errorf("Put(%q) succeeded", key)
		}
		if err := s.store.Delete(s.Context(), key); err == nil {
			s.Errorf("Delete(%q) succeeded", key)
		}
		if _, err := s.store.Stat(s.Context(), key); err == nil || errors.Is(err, backend.ErrNotFound) {
			s.Errorf("Stat(%q) = %v, want a refusal", key, err)
		}
	}
	if _, err := s.read(s.Context(), "a", -1, 1); err == nil {
		s.Error("GetRange from offset -1 succeeded")
	}
}

func (s suite) listing() {
	keys := []string{"top", "a/1", "a/2", "a/b/c/3", "ab/4"}
	for _, key := range keys {
		s.put(key, []byte(key))
	}
	s.wantList("", true, keys...)
	s.wantList("", false, "top", "a/", "ab/")
	s.wantList("a/", false, "a/1", "a/2", "a/b/")
	s.wantList("a/", true, "a/1", "a/2", "a/b/c/3")
	for obj := range s.store.List(s.Context(), "", true) {
		if obj.Size != int64(len(obj.Key)) || obj.Modified.IsZero() {
			s.Errorf("List yields %+v, want its size and time", obj)
		}
	}
	for _, recursive := range []bool{false, true} {
		for range s.store.List(s.Context(), "", recursive) {
			break // The runtime panics if List goes on.
		}
	}
	for obj, err := range s.store.List(s.Context(), "", true) {
		if err = errors.Join(err, s.store.Delete(s.Context(), obj.Key)); err != nil {
			s.Errorf("deleting while listing: %v", err)
		}
	}
	s.wantList("", false)
}

func (s suite) deletion() {
	s.put("a/b/c", []byte("1"))
	s.put("a/b/c.data", []byte("2"))
	for _, key := range []string{"a/b/c", "a/b/c", "a/b", "never/made"} {
		if err := s.store.Delete(s.Context(), key); err != nil {
			s.Errorf("Delete(%q): %v", key, err)
		}
	}
	s.wantAbsent("a/b/c")
	s.wantObject("a/b/c.data", []byte("2"))
	s.put("a/b/c", []byte("again"))
	s.wantObject("a/b/c", []byte("again"))
}

func (s suite) sourceError() {
	for _, cause := range []error{errors.New("disk failed"), io.ErrUnexpectedEOF, fmt.Errorf("cut: %w", io.EOF)} {
		for _, size := range []int{0, 1000, large} {
			src := io.MultiReader(bytes.NewReader(random(size)), hook(func() error { return cause }))
			if err := s.store.Put(s.Context(), "a/k", pieces{src}); !errors.Is(err, cause) {
				s.Errorf("Put of a source that fails after %d bytes = %v, want %v", size, err, cause)
			}
			s.wantAbsent("a/k")
		}
	}
	s.wantList("", false)
	s.wantNoLeftovers()
}

func (s suite) unfinishedPut() {
	data := random(large)
	src := io.MultiReader(bytes.NewReader(data), hook(func() error {
		s.wantAbsent("a/k")
		s.wantList("", false)
		s.wantList("a/", false)
		s.wantList("", true)
		return io.EOF
	}))
	if err := s.store.Put(s.Context(), "a/k", src); err != nil {
		s.Fatal(err)
	}
	s.wantObject("a/k", data)
}

func (s suite) cancelled() {
	s.put("old", []byte("x"))
	ctx, cancel := context.WithCancel(s.Context())
	defer cancel()
	stop := hook(func() error { cancel(); return io.EOF })
	errs := map[string]error{}
	errs["Put"] = s.store.Put(ctx, "k", io.MultiReader(bytes.NewReader(random(large)), stop, bytes.NewReader(random(mib))))
	_, errs["Stat"] = s.store.Stat(ctx, "old")
	_, errs["GetRange"] = s.read(ctx, "old", 0, 1)
	errs["Delete"] = s.store.Delete(ctx, "old")
	errs["List"] = nil
	for _, err := range s.store.List(ctx, "", true) {
		errs["List"] = err
	}
	for op, err := range errs {
		if !errors.Is(err, context.Canceled) {
			s.Errorf("cancelled %s = %v, want context.Canceled", op, err)
		}
	}
	s.wantList("", true, "old")
	s.wantNoLeftovers()
}

func (s suite) sameKeyAtOnce() {
	data := random(300_000)
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			if err := s.store.Put(s.Context(), "a/k", bytes.NewReader(data)); err != nil {
				s.Errorf("Put: %v", err)
			}
		})
	}
	wg.Wait()
	s.wantObject("a/k", data)
}

// putBesideDelete has each Delete empty the directories that other Puts need.
func (s suite) putBesideDelete() {
	var wg sync.WaitGroup
	for worker := range 4 {
		wg.Go(func() {
			for i := range 15 {
				key := fmt.Sprintf("a/b/c/%d-%d", worker, i)
				if err := s.store.Put(s.Context(), key, bytes.NewReader([]byte(key))); err != nil {
					s.Errorf("Put(%q): %v", key, err)
				}
				s.wantObject(key, []byte(key))
				if err := s.store.Delete(s.Context(), key); err != nil {
					s.Errorf("Delete(%q): %v", key, err)
				}
			}
		})
	}
	wg.Wait()
	s.wantList("", false)
}
