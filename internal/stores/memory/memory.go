// Package memory keeps objects in memory, for tests. Like another program's
// store, it is written against the exported contract alone.
package memory

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tierd-io/tierd/backend"
)

// Store is a [backend.Store] in memory. The zero value is an empty store.
type Store struct {
	mu      sync.RWMutex
	objects map[string]object
}

type object struct {
	backend.Object
	data []byte
}

// New returns an empty store.
func New() *Store { return &Store{} }

// Put implements [backend.Store], short of surviving a power cut.
func (s *Store) Put(ctx context.Context, key string, src io.Reader) error {
	if err := checkKey(ctx, key); err != nil {
		return err
	}
	var buf bytes.Buffer
	size, err := io.Copy(&buf, src)
	if err == nil {
		err = ctx.Err()
	}
	if err != nil {
		return fmt.Errorf("store %s: %w", key, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.objects == nil {
		s.objects = map[string]object{}
	}
	s.objects[key] = object{backend.Object{Key: key, Size: size, Modified: time.Now()}, buf.Bytes()}
	return nil
}

func (s *Store) get(ctx context.Context, key string) (object, error) {
	if err := checkKey(ctx, key); err != nil {
		return object{}, err
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	obj, ok := s.objects[key]
	if !ok {
		return object{}, fmt.Errorf("%s: %w", key, backend.ErrNotFound)
	}
	return obj, nil
}

// GetRange implements [backend.Store].
func (s *Store) GetRange(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	obj, err := s.get(ctx, key)
	if err != nil {
		return nil, err
	}
	switch {
	case offset < 0:
		return nil, fmt.Errorf("%s: %w: negative offset %d", key, fs.ErrInvalid, offset)
	case offset > obj.Size || length > obj.Size-offset:
		return nil, fmt.Errorf("%s has only %d bytes: %w", key, obj.Size, io.ErrUnexpectedEOF)
	case length < 0:
		length = obj.Size - offset
	}
	return io.NopCloser(bytes.NewReader(obj.data[offset : offset+length])), nil
}

// Stat implements [backend.Store].
func (s *Store) Stat(ctx context.Context, key string) (backend.Object, error) {
	obj, err := s.get(ctx, key)
	return obj.Object, err
}

// List implements [backend.Store]. It yields a snapshot, in key order.
func (s *Store) List(ctx context.Context, dir string, recursive bool) iter.Seq2[backend.Object, error] {
	return func(yield func(backend.Object, error) bool) {
		if err := checkDir(ctx, dir); err != nil {
			yield(backend.Object{}, err)
			return
		}
		found := s.below(dir, recursive)
		for _, key := range slices.Sorted(maps.Keys(found)) {
			if !yield(found[key], nil) {
				return
			}
		}
	}
}

func (s *Store) below(dir string, recursive bool) map[string]backend.Object {
	s.mu.RLock()
	defer s.mu.RUnlock()
	found := map[string]backend.Object{}
	for key, obj := range s.objects {
		rest, ok := strings.CutPrefix(key, dir)
		if !ok {
			continue
		}
		if i := strings.IndexByte(rest, '/'); i >= 0 && !recursive {
			obj.Object = backend.Object{Key: key[:len(dir)+i+1]}
		}
		found[obj.Key] = obj.Object
	}
	return found
}

// Delete implements [backend.Store].
func (s *Store) Delete(ctx context.Context, key string) error {
	if err := checkKey(ctx, key); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.objects, key)
	return nil
}

func checkKey(ctx context.Context, key string) error {
	if key == "." || !fs.ValidPath(key) {
		return fmt.Errorf("%w: key %q", fs.ErrInvalid, key)
	}
	return ctx.Err()
}

func checkDir(ctx context.Context, dir string) error {
	if dir != "" && !strings.HasSuffix(dir, "/") {
		return fmt.Errorf("%w: directory %q", fs.ErrInvalid, dir)
	}
	return checkKey(ctx, dir+"name")
}
