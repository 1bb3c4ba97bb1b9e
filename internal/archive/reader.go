package archive

import (
	"context"
	"crypto/sha256"
	"errors"
	"runtime"
	"sync"
	"time"

	"github.com/maypok86/otter/v2"
	"golang.org/x/sync/semaphore"

	"github.com/tierd-io/tierd/backend"
	"github.com/tierd-io/tierd/crypto"
	"github.com/tierd-io/tierd/internal/throttle"
	"github.com/tierd-io/tierd/metadata"
)

const (
	// manifestMemory holds the manifests of some 200 GiB of stored data.
	manifestMemory = 16 << 20
	// demandMemory bounds the chunks being fetched that were not read ahead.
	demandMemory = 32 << 20

	scanPrefetch = 32 << 20
	scanMemory   = 56 << 20
	maxDecoders  = 8
)

var errClosed = errors.New("the archive is closed")

// reader fetches each chunk once for all who want it. An Archive has one, and
// each Scan its own. A chunk passes through three places:
//
//	ahead  read ahead, and not yet asked for
//	used   asked for lately, as a consumer takes a chunk in several fetches
//	hot    asked for often
//
// Only hot is left to otter. It admits by frequency, and so would turn away the
// very chunks that a sequential reader is about to need.
type reader struct {
	archive *Archive
	// store has the throttle.
	store   backend.Store
	metrics *metrics
	// prefetch is in stored bytes, and decodeAhead in chunks.
	prefetch    int64
	decodeAhead int
	hot         *otter.Cache[chunkKey, []byte]
	disk        *diskCache
	demand      *semaphore.Weighted
	decoding    chan struct{}

	// ctx lasts until close, and governs all work in the background.
	ctx    context.Context
	cancel context.CancelFunc
	work   sync.WaitGroup

	mu        sync.Mutex
	opening   map[segmentKey]*opening
	manifests recent[segmentKey, *openSegment]
	slots     map[chunkKey]*slot
	ahead     shelf
	used      shelf
	// starts has where each first read ended, and runs where each later one did.
	starts, runs recent[position, int64]
	rotated      time.Time
}

func newReader(ctx context.Context, a *Archive, store backend.Store, m *metrics) *reader {
	r := &reader{
		archive: a, store: store, metrics: m,
		demand: semaphore.NewWeighted(demandMemory), decoding: make(chan struct{}, min(runtime.GOMAXPROCS(0), maxDecoders)),
		opening: map[segmentKey]*opening{}, slots: map[chunkKey]*slot{},
	}
	r.starts.limit, r.runs.limit = maxRuns, maxRuns
	r.ctx, r.cancel = context.WithCancel(ctx)
	return r
}

func newSharedReader(a *Archive, opts Options) (r *reader, err error) {
	c, store := opts.Cache, a.store
	if c.FetchBytesPerSecond > 0 {
		store = throttle.Reads(store, c.FetchBytesPerSecond)
	}
	r = newReader(context.Background(), a, store, new(metrics))
	r.prefetch, r.decodeAhead = c.PrefetchBytes, 2
	r.ahead.limit, r.used.limit = c.MemoryBytes/8*3, c.MemoryBytes/4
	if hot := c.MemoryBytes - r.ahead.limit - r.used.limit; hot > 0 {
		r.manifests.limit = manifestMemory
		r.hot, err = otter.New(&otter.Options[chunkKey, []byte]{
			MaximumWeight: uint64(hot),
			Weigher:       func(_ chunkKey, batches []byte) uint32 { return uint32(cap(batches) + entryOverhead) }, //nolint:gosec // a chunk is at most 256 MiB
			Executor:      atOnce,
		})
	}
	if err == nil && c.Dir != "" && c.DiskBytes > 0 {
		r.manifests.limit = manifestMemory
		r.disk, err = openDiskCache(c.Dir, c.DiskBytes, opts.Logger, r.metrics)
	}
	return r, err
}

// atOnce makes otter evict before Set returns, so that its bound holds at all times.
func atOnce(f func()) { f() }

func newScanReader(ctx context.Context, a *Archive) *reader {
	r := newReader(ctx, a, a.reader.store, a.reader.metrics)
	r.prefetch, r.decodeAhead = scanPrefetch, cap(r.decoding)+1
	r.ahead.limit, r.manifests.limit = scanMemory, manifestMemory
	return r
}

func (r *reader) close() {
	r.mu.Lock()
	r.cancel()
	r.mu.Unlock()
	r.work.Wait()
}

// stopped says why no more work may start. The caller holds r.mu.
func (r *reader) stopped(ctx context.Context) error {
	if err := ctx.Err(); err != nil || r.ctx.Err() == nil {
		return err
	}
	return errClosed
}

type segmentKey struct {
	partition metadata.Partition
	id        metadata.ID
}

// openSegment is an authenticated manifest, and the means to read its chunks.
type openSegment struct {
	*Manifest
	partition metadata.Partition
	sealer    *crypto.Sealer
	// tag is a hash of the data object's key.
	tag metadata.ID
}

// opening is a manifest on its way.
type opening struct {
	done chan struct{}
	seg  *openSegment
	err  error
}

func (a *Archive) unlockSegment(ctx context.Context, p metadata.Partition, m *Manifest) (*openSegment, error) {
	sealer, err := m.unlock(ctx, a.cachedKey)
	if err != nil {
		return nil, err
	}
	hash := sha256.Sum256([]byte(a.dataKey(p, m.Segment)))
	return &openSegment{m, p, sealer, metadata.ID(hash[:])}, nil
}

func (r *reader) open(ctx context.Context, p metadata.Partition, s *metadata.Segment) (*openSegment, error) {
	r.mu.Lock()
	if err := r.stopped(ctx); err != nil {
		r.mu.Unlock()
		return nil, err
	}
	seg, pending := r.startOpening(p, s)
	r.mu.Unlock()
	if seg != nil {
		r.metrics.manifestHits.Add(1)
		return seg, seg.describes(s)
	}
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-pending.done:
	}
	if pending.err != nil {
		return nil, pending.err
	}
	return pending.seg, pending.seg.describes(s)
}

// startOpening returns a segment if it is open, and otherwise what to wait for.
// The caller holds r.mu.
func (r *reader) startOpening(p metadata.Partition, s *metadata.Segment) (*openSegment, *opening) {
	key := segmentKey{p, s.ID}
	if seg, ok := r.manifests.get(key); ok {
		return seg, nil
	}
	if o := r.opening[key]; o != nil {
		return nil, o
	}
	o := &opening{done: make(chan struct{})}
	r.opening[key] = o
	r.metrics.manifestMisses.Add(1)
	r.work.Go(func() {
		defer close(o.done)
		o.err = guard(func() (err error) {
			o.seg, err = r.load(p, s)
			return err
		})
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.opening, key)
		if o.err == nil {
			r.manifests.put(key, o.seg, o.seg.weight())
		}
	})
	return nil, o
}

func (r *reader) load(p metadata.Partition, s *metadata.Segment) (*openSegment, error) {
	ctx, cancel := context.WithTimeout(r.ctx, stallLimit)
	defer cancel()
	m, err := r.archive.manifest(ctx, p, s)
	if err == nil {
		err = m.describes(s)
	}
	if err != nil {
		return nil, err
	}
	return r.archive.unlockSegment(ctx, p, m)
}

// weight is about the memory that an open segment takes.
func (s *openSegment) weight() int64 {
	const fixed, perChunk = 2 << 10, 56
	return int64(fixed + len(s.Chunks)*perChunk + len(s.Aborts)*abortEntrySize)
}
