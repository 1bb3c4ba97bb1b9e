package dir_test

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tierd-io/tierd/backend"
	"github.com/tierd-io/tierd/backend/dir"
	"github.com/tierd-io/tierd/backend/storetest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, root string) *dir.Store {
	s, err := dir.Open(root)
	must(t, err)
	return s
}

func TestConformance(t *testing.T) {
	storetest.Run(t, func(t *testing.T) backend.Store { return open(t, t.TempDir()) })
}

func wantNoRoot(t *testing.T, s *dir.Store, root string) {
	t.Helper()
	errs := map[string]error{"List": nil, "Delete": s.Delete(t.Context(), "a/k")}
	_, errs["Stat"] = s.Stat(t.Context(), "a/k")
	_, errs["GetRange"] = s.GetRange(t.Context(), "a/k", 0, -1)
	for _, err := range s.List(t.Context(), "a/", true) {
		errs["List"] = err
	}
	for op, err := range errs {
		if !errors.Is(err, backend.ErrNoRoot) || errors.Is(err, backend.ErrNotFound) {
			t.Errorf("%s = %v, want ErrNoRoot", op, err)
		}
	}
	if _, err := os.Stat(root); err == nil {
		t.Error("the root was made")
	}
}

func TestRootIsMadeOnlyOnceAndOnlyByPut(t *testing.T) {
	root := filepath.Join(t.TempDir(), "parent", "root")
	s := open(t, root)
	put := func() error { return s.Put(t.Context(), "a/k", strings.NewReader("x")) }
	if err := put(); !errors.Is(err, backend.ErrNoRoot) {
		t.Errorf("Put with no parent = %v", err)
	}
	must(t, os.Mkdir(filepath.Dir(root), 0o700))
	wantNoRoot(t, s, root)
	must(t, put())
	must(t, os.RemoveAll(root))
	if err := put(); !errors.Is(err, backend.ErrNoRoot) {
		t.Errorf("Put after the root vanished = %v", err)
	}
	wantNoRoot(t, s, root)
}

func TestDeleteRemovesLeftoversAndEmptyDirectories(t *testing.T) {
	root := t.TempDir()
	s := open(t, root)
	keys := []string{"a/b/k", "a/b/k.data"}
	done := make(chan error, len(keys))
	var feeds []*io.PipeWriter
	for _, key := range keys {
		r, w := io.Pipe()
		go func() { done <- s.Put(t.Context(), key, r) }()
		_, err := w.Write([]byte("half"))
		must(t, err)
		feeds = append(feeds, w)
	}
	for i, key := range keys {
		var got []string
		for key, err := range s.Unfinished(t.Context(), "a/") {
			must(t, err)
			got = append(got, key)
		}
		if slices.Sort(got); !slices.Equal(got, keys[i:]) {
			t.Errorf("Unfinished = %q, want %q", got, keys[i:])
		}
		must(t, s.Delete(t.Context(), key))
	}
	if left, err := os.ReadDir(root); err != nil || len(left) > 0 {
		t.Errorf("the root holds %v, %v", left, err)
	}
	for _, w := range feeds {
		must(t, w.Close())
		if <-done == nil {
			t.Error("a Put whose file was deleted succeeded")
		}
	}
}

func TestALinkToNowhereIsNotAbsence(t *testing.T) {
	root, disk := t.TempDir(), t.TempDir()
	s := open(t, root)
	must(t, os.Symlink(disk, filepath.Join(root, "a")))
	must(t, s.Put(t.Context(), "a/b/k", strings.NewReader("x")))
	if _, err := s.Stat(t.Context(), "a/b/other"); !errors.Is(err, backend.ErrNotFound) {
		t.Errorf("Stat through a good link = %v, want ErrNotFound", err)
	}
	must(t, os.RemoveAll(disk))
	errs := map[string]error{"Delete": s.Delete(t.Context(), "a/b/k")}
	_, errs["Stat"] = s.Stat(t.Context(), "a/b/k")
	for _, under := range []string{"", "a/", "a/b/"} {
		errs["List "+under] = nil
		for _, err := range s.List(t.Context(), under, true) {
			errs["List "+under] = err
		}
	}
	for op, err := range errs {
		if err == nil || errors.Is(err, backend.ErrNotFound) || !strings.Contains(err.Error(), disk) {
			t.Errorf("%s = %v, want an error that names %s", op, err, disk)
		}
	}
}
