package archive

import (
	"context"
	"crypto/sha256"

	"github.com/tierd-io/tierd/crypto"
	"github.com/tierd-io/tierd/internal/panics"
	"github.com/tierd-io/tierd/metadata"
)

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
		o.err = panics.Catch(func() (err error) {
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
