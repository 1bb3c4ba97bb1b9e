package archive

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"github.com/tierd-io/tierd/backend"
	"github.com/tierd-io/tierd/crypto"
	"github.com/tierd-io/tierd/internal/batch"
	"github.com/tierd-io/tierd/internal/stores/memory"
	"github.com/tierd-io/tierd/metadata"
)

var (
	orders     = metadata.Partition{Topic: "orders", TopicID: metadata.ID{1}, Index: 3}
	firstEpoch = metadata.History{{Number: 0, Start: 0}}
	errStore   = errors.New("the store is down")
)

// perBatch is how many records each batch of a test log has.
const perBatch = 5

func span(start, end int64) metadata.Range { return metadata.Range{Start: start, End: end} }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErr(t testing.TB, err, kind error, words ...string) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("got %v, want %v", err, kind)
	}
	for _, other := range []error{ErrMissing, ErrDamaged, ErrKey, ErrVersion, ErrSource, ErrNotArchived} {
		if errors.Is(err, other) != errors.Is(kind, other) {
			t.Fatalf("%v is also %v", err, other)
		}
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Fatalf("%q does not say %q", err, word)
		}
	}
}

// logOf returns batches for r, the same whenever it is asked. A record's
// timestamp is ten times its offset.
func logOf(h metadata.History, r metadata.Range) (log []byte) {
	for base := r.Start; base < r.End; base += perBatch {
		var records []batch.Record
		for o := base; o < base+perBatch; o++ {
			records = append(records, batch.Record{Offset: o, Timestamp: 10 * o, Value: fmt.Appendf(nil, `{"customer":"confidential","order":%d}`, o)})
		}
		log = batch.Append(log, batch.Header{BaseOffset: base, LeaderEpoch: h.At(base), ProducerID: -1}, records)
	}
	return log
}

// noiseOf returns a batch of one record for each offset of r, which does not compress.
func noiseOf(r metadata.Range, size int) (log []byte) {
	value, random := make([]byte, size), rand.NewChaCha8([32]byte{byte(r.Start)})
	for o := r.Start; o < r.End; o++ {
		_, _ = random.Read(value)
		log = batch.Append(log, batch.Header{BaseOffset: o, ProducerID: -1}, []batch.Record{{Offset: o, Value: value}})
	}
	return log
}

// spyStore counts requests, and lets a test fail or hold them.
type spyStore struct {
	backend.Store
	mu     sync.Mutex
	counts map[string]int
	before func(ctx context.Context, op, key string) error
}

func (s *spyStore) intercept(f func(ctx context.Context, op, key string) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.before, s.counts = f, map[string]int{}
}

// count returns the requests since intercept: of one kind, such as "get.data", or with "" all.
func (s *spyStore) count(kind string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counts[kind]
}

func (s *spyStore) see(ctx context.Context, op, key string) error {
	s.mu.Lock()
	s.counts[""]++
	s.counts[op+key[max(strings.LastIndexByte(key, '.'), 0):]]++
	before := s.before
	s.mu.Unlock()
	if before == nil {
		return nil
	}
	return before(ctx, op, key)
}

func (s *spyStore) Put(ctx context.Context, key string, src io.Reader) error {
	if err := s.see(ctx, "put", key); err != nil {
		return err
	}
	return s.Store.Put(ctx, key, src)
}

func (s *spyStore) GetRange(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	if err := s.see(ctx, "get", key); err != nil {
		return nil, err
	}
	return s.Store.GetRange(ctx, key, offset, length)
}

func (s *spyStore) Delete(ctx context.Context, key string) error {
	if err := s.see(ctx, "delete", key); err != nil {
		return err
	}
	return s.Store.Delete(ctx, key)
}

func (s *spyStore) List(ctx context.Context, dir string, recursive bool) iter.Seq2[backend.Object, error] {
	if err := s.see(ctx, "list", dir); err != nil {
		return func(yield func(backend.Object, error) bool) { yield(backend.Object{}, err) }
	}
	return s.Store.List(ctx, dir, recursive)
}

// fixture is an archive in memory.
type fixture struct {
	*Archive
	t        testing.TB
	ctx      context.Context
	spy      *spyStore
	ring     *crypto.Keyring
	segments []*metadata.Segment
}

func newFixture(t testing.TB, opts Options) *fixture {
	f := &fixture{t: t, ctx: t.Context(), spy: &spyStore{Store: memory.New(), counts: map[string]int{}}, ring: crypto.NewKeyring()}
	opts.Keyring = func() *crypto.Keyring { return f.ring }
	f.Archive = f.open(opts)
	return f
}

// open returns another Archive on the same store.
func (f *fixture) open(opts Options) *Archive {
	a := must(New(f.spy, "c1", opts))
	f.t.Cleanup(a.Close)
	return a
}

func (f *fixture) with(ring *crypto.Keyring) *Archive {
	return f.open(Options{Encrypt: true, Keyring: func() *crypto.Keyring { return ring }})
}

func planOf(h metadata.History, r metadata.Range) *metadata.Segment {
	return &metadata.Segment{ID: metadata.NewID(), Offsets: r, LeaderEpoch: h[len(h)-1].Number, Epochs: h.Clip(r), FileTime: 7}
}

func (f *fixture) putLog(h metadata.History, r metadata.Range, log []byte, aborts ...metadata.Abort) *metadata.Segment {
	f.t.Helper()
	draft, err := f.PutData(f.ctx, orders, planOf(h, r), bytes.NewReader(log))
	check(f.t, err)
	s, err := f.PutManifest(f.ctx, draft, aborts)
	check(f.t, err)
	f.segments = append(f.segments, s)
	return s
}

func (f *fixture) put(start, end int64) *metadata.Segment {
	f.t.Helper()
	return f.putLog(firstEpoch, span(start, end), logOf(firstEpoch, span(start, end)))
}

func (f *fixture) layout() *metadata.Layout {
	return metadata.NewState(f.segments, nil).Layout(firstEpoch)
}

func (f *fixture) object(key string) []byte {
	return must(io.ReadAll(must(f.spy.Store.GetRange(f.ctx, key, 0, -1))))
}

func (f *fixture) replace(key string, content []byte) {
	check(f.t, f.spy.Store.Put(f.ctx, key, bytes.NewReader(content)))
}

func (f *fixture) keysBelow(dir string) []string {
	return must(listKeys(f.ctx, f.spy.Store, dir, true))
}

// collect returns the batches up to the first error.
func collect(chunks iter.Seq2[Chunk, error]) (log []byte, _ error) {
	for c, err := range chunks {
		if err != nil {
			return log, err
		}
		log = append(log, c.Batches...)
	}
	return log, nil
}

// reads goes through r as the gateway does.
func reads(ctx context.Context, a *Archive, layout *metadata.Layout, r metadata.Range) iter.Seq2[Chunk, error] {
	return func(yield func(Chunk, error) bool) {
		for offset := r.Start; offset < r.End; {
			c, err := a.Read(ctx, orders, layout, offset)
			if !yield(c, err) || err != nil {
				return
			}
			offset = c.Offsets.End
		}
	}
}

func wantLog(t testing.TB, chunks iter.Seq2[Chunk, error], want []byte) {
	t.Helper()
	got, err := collect(chunks)
	if check(t, err); !bytes.Equal(got, want) {
		t.Fatalf("read %d bytes that differ from the %d written", len(got), len(want))
	}
}

// rechecksum returns an envelope changed by edit, with a checksum that is right.
func rechecksum(raw []byte, edit func([]byte) []byte) []byte {
	return finishEnvelope(edit(bytes.Clone(raw[:len(raw)-checksumSize])))
}

var defaultCache = CacheOptions{MemoryBytes: 128 << 20, PrefetchBytes: 32 << 20}

// readSegment yields all of a segment, whatever a history makes of it, checking
// everything and trusting no cache. Of s it uses only what a name says. An error
// ends the sequence.
func (a *Archive) readSegment(ctx context.Context, p metadata.Partition, s *metadata.Segment) iter.Seq2[Chunk, error] {
	return func(yield func(Chunk, error) bool) {
		m, err := a.Manifest(ctx, p, s)
		if err == nil {
			_, err = a.Confirm(ctx, p, m.Segment)
		}
		if err != nil {
			yield(Chunk{}, err)
			return
		}
		whole := &metadata.Layout{Pieces: []metadata.Piece{{Range: s.Offsets, Segment: m.Segment}}}
		a.Scan(ctx, p, whole, s.Offsets)(yield)
	}
}
