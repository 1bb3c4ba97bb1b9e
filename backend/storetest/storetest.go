// Package storetest checks a [backend.Store] against its contract.
package storetest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tierd-io/tierd/backend"
)

const mib = 1 << 20

// Run runs the suite. Each subtest calls open for an empty store whose root exists.
func Run(t *testing.T, open func(t *testing.T) backend.Store) {
	for _, c := range []struct {
		name string
		test func(suite)
	}{
		{"Sizes", suite.sizes},
		{"Ranges", suite.ranges},
		{"RangePastEnd", suite.rangePastEnd},
		{"Missing", suite.missing},
		{"Names", suite.names},
		{"BadKeys", suite.badKeys},
		{"List", suite.listing},
		{"Delete", suite.deletion},
		{"SourceError", suite.sourceError},
		{"UnfinishedPut", suite.unfinishedPut},
		{"Cancelled", suite.cancelled},
		{"SameKeyAtOnce", suite.sameKeyAtOnce},
		{"PutBesideDelete", suite.putBesideDelete},
	} {
		t.Run(c.name, func(t *testing.T) { c.test(suite{t, open(t)}) })
	}
}

type suite struct {
	*testing.T
	store backend.Store
}

// large is more than any store here sends in one request.
const large = 19*mib + 5

func random(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size), byte(size >> 16)}).Read(data)
	return data
}

// pieces is a source like the chunk pipeline: it cannot seek, and writes from
// one buffer that it reuses.
type pieces struct{ io.Reader }

func (p pieces) WriteTo(w io.Writer) (int64, error) {
	return io.CopyBuffer(struct{ io.Writer }{w}, struct{ io.Reader }{p.Reader}, make([]byte, mib+13))
}

// hook is an empty source that runs when it is reached.
type hook func() error

func (h hook) Read([]byte) (int, error) { return 0, h() }

func (s suite) put(key string, data []byte) {
	s.Helper()
	if err := s.store.Put(s.Context(), key, bytes.NewReader(data)); err != nil {
		s.Fatalf("Put(%q): %v", key, err)
	}
}

func (s suite) read(ctx context.Context, key string, offset, length int) ([]byte, error) {
	r, err := s.store.GetRange(ctx, key, int64(offset), int64(length))
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(r)
	return data, errors.Join(err, r.Close())
}

func (s suite) wantRange(key string, offset, length int, want []byte) {
	s.Helper()
	if got, err := s.read(s.Context(), key, offset, length); err != nil || !bytes.Equal(got, want) {
		s.Errorf("GetRange(%q, %d, %d) gave %d bytes and %v, want the %d stored there", key, offset, length, len(got), err, len(want))
	}
}

func (s suite) wantObject(key string, want []byte) {
	s.Helper()
	s.wantRange(key, 0, -1, want)
	obj, err := s.store.Stat(s.Context(), key)
	if err != nil || obj.Key != key || obj.Size != int64(len(want)) || obj.Modified.IsZero() {
		s.Errorf("Stat(%q) = %+v, %v, want %d bytes and a time", key, obj, err, len(want))
	}
}

func (s suite) wantAbsent(key string) {
	s.Helper()
	if _, err := s.store.Stat(s.Context(), key); !errors.Is(err, backend.ErrNotFound) {
		s.Errorf("Stat(%q) = %v, want ErrNotFound", key, err)
	}
	for _, length := range []int{-1, 0, 1} {
		if _, err := s.read(s.Context(), key, 0, length); !errors.Is(err, backend.ErrNotFound) {
			s.Errorf("GetRange(%q, 0, %d) = %v, want ErrNotFound", key, length, err)
		}
	}
}

func (s suite) wantList(dir string, recursive bool, want ...string) {
	s.Helper()
	var got []string
	for obj, err := range s.store.List(s.Context(), dir, recursive) {
		if err != nil {
			s.Errorf("List(%q, %t): %v", dir, recursive, err)
		}
		got = append(got, obj.Key)
	}
	slices.Sort(got)
	if !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		s.Errorf("List(%q, %t) = %q, want %q", dir, recursive, got, want)
	}
}

func (s suite) wantNoLeftovers() {
	s.Helper()
	if sweeper, ok := s.store.(backend.Sweeper); ok {
		for key, err := range sweeper.Unfinished(s.Context(), "") {
			s.Errorf("Unfinished yields %q, %v, want nothing", key, err)
		}
	}
}
