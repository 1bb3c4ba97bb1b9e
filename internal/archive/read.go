package archive

import (
	"context"
	"fmt"
	"io"
	"iter"
	"math"

	"github.com/tierd-io/tierd/internal/batch"
	"github.com/tierd-io/tierd/metadata"
)

// Chunk is what one read gives.
type Chunk struct {
	Piece metadata.Piece
	// Offsets are the good offsets that the read accounts for, never none. The
	// next read starts at their end.
	Offsets metadata.Range
	// Batches are whole batches, from the one that holds or follows
	// Offsets.Start. They are read-only, and empty where compaction left a hole.
	Batches []byte
	// Aborts are those that touch Offsets.
	Aborts []metadata.Abort
}

// query asks for the first chunk of some offsets.
type query struct {
	partition metadata.Partition
	layout    *metadata.Layout
	offsets   metadata.Range
	// since passes over chunks that have only older timestamps.
	since int64
}

const anyTime = math.MinInt64

// Read returns up to a chunk of batches from offset on, through the cache. It
// tries each piece that holds offset, and fails with [ErrNotArchived] if there
// is none. What it asks of the store goes on when ctx ends, for the next Read.
func (a *Archive) Read(ctx context.Context, p metadata.Partition, layout *metadata.Layout, offset int64) (Chunk, error) {
	return a.reader.read(ctx, query{p, layout, metadata.Range{Start: offset, End: math.MaxInt64}, anyTime})
}

// Scan yields the offsets of r that are not under the floor, in order, reading
// ahead in memory of its own and not through the cache. The first and last batch
// may reach beyond r. On coming to offsets that no piece holds it fails with
// [ErrNotArchived]. An error ends the sequence.
func (a *Archive) Scan(ctx context.Context, p metadata.Partition, layout *metadata.Layout, r metadata.Range) iter.Seq2[Chunk, error] {
	return func(yield func(Chunk, error) bool) {
		reader := newScanReader(ctx, a)
		defer reader.close()
		rest := metadata.Range{Start: max(r.Start, layout.Floor), End: r.End}
		for !rest.Empty() {
			chunk, err := reader.read(ctx, query{p, layout, rest, anyTime})
			if !yield(chunk, err) || err != nil {
				return
			}
			rest.Start = chunk.Offsets.End
		}
	}
}

// BatchCRC returns the offsets and CRC of the batch that holds or follows
// offset, or [io.EOF] if the segment has none. For any but the first and last
// batch it reads one chunk from the store.
func (a *Archive) BatchCRC(ctx context.Context, p metadata.Partition, m *Manifest, offset int64) (metadata.Range, uint32, error) {
	n := m.find(offset)
	switch {
	case n == len(m.Chunks):
		return metadata.Range{}, 0, io.EOF
	case offset < m.First.Offsets.End:
		return m.First.Offsets, m.First.CRC, nil
	case offset >= m.Last.Offsets.Start:
		return m.Last.Offsets, m.Last.CRC, nil
	}
	reader := newScanReader(ctx, a)
	defer reader.close()
	seg, err := a.unlockSegment(ctx, p, m)
	if err != nil {
		return metadata.Range{}, 0, about(p, m.Segment, err)
	}
	batches, err := reader.chunk(ctx, seg, n)
	if err != nil {
		return metadata.Range{}, 0, about(p, m.Segment, err)
	}
	for b := range batch.All(batches) {
		if b.LastOffset() >= offset {
			return metadata.Range{Start: b.BaseOffset, End: b.LastOffset() + 1}, b.CRC, nil
		}
	}
	return metadata.Range{}, 0, io.EOF
}

// read tries each piece in turn. Of their failures it prefers one that may pass.
func (r *reader) read(ctx context.Context, q query) (_ Chunk, failure error) {
	for _, piece := range q.layout.Holding(q.offsets.Start) {
		chunk, err := r.readPiece(ctx, q, piece)
		if err == nil {
			return chunk, nil
		}
		if failure == nil || unreadable(failure) && !unreadable(err) {
			failure = about(q.partition, piece.Segment, err)
		}
		if ctx.Err() != nil {
			break
		}
	}
	if failure == nil {
		failure = notArchived(q)
	}
	return Chunk{}, failure
}

func notArchived(q query) error {
	missing := q.offsets
	if later := q.layout.Within(missing); len(later) > 0 {
		missing.End = later[0].Start
	}
	if missing.End == math.MaxInt64 {
		return fmt.Errorf("%s: offsets from %d on: %w", q.partition, missing.Start, ErrNotArchived)
	}
	return fmt.Errorf("%s: offsets %s: %w", q.partition, missing, ErrNotArchived)
}

func (r *reader) readPiece(ctx context.Context, q query, piece metadata.Piece) (Chunk, error) {
	out := Chunk{Piece: piece, Offsets: piece.Intersect(q.offsets)}
	if piece.Segment.MaxTimestamp < q.since {
		return out, nil
	}
	seg, err := r.open(ctx, q.partition, piece.Segment)
	if err != nil {
		return Chunk{}, err
	}
	n := seg.find(out.Offsets.Start)
	for n < len(seg.Chunks) && seg.Chunks[n].MaxTimestamp < q.since {
		n++
	}
	if n == len(seg.Chunks) || seg.Chunks[n].First >= out.Offsets.End {
		return out, nil
	}
	if n+1 < len(seg.Chunks) && seg.Chunks[n+1].First < out.Offsets.End {
		out.Offsets.End = seg.Chunks[n].Last + 1
	}
	if q.since == anyTime {
		r.follow(q, piece, out.Offsets.End)
	}
	batches, err := r.chunk(ctx, seg, n)
	if err != nil {
		return Chunk{}, err
	}
	out.Aborts = seg.abortsIn(out.Offsets)
	return out.holding(batches, seg.Chunks[n].Last)
}

// holding returns c with those of a chunk's checked batches that touch its
// offsets. The batches end at the offset last.
func (c Chunk) holding(batches []byte, last int64) (Chunk, error) {
	var from, to int
	for b := range batch.All(batches) {
		if b.LastOffset() >= c.Offsets.Start && last < c.Offsets.End {
			to = len(batches) // all the rest is wanted
			break
		}
		if b.BaseOffset >= c.Offsets.End {
			break
		}
		if b.LastOffset() >= c.Piece.End {
			// It can be neither served nor skipped, so a read ends before it, and the next fails.
			if c.Offsets.End = b.BaseOffset; c.Offsets.Empty() {
				return Chunk{}, damaged("batch %d..%d is only partly in the log's history; read it with --as-of-epoch %d", b.BaseOffset, b.LastOffset(), b.LeaderEpoch)
			}
			break
		}
		if to += len(b.Bytes); b.LastOffset() < c.Offsets.Start {
			from = to
		}
	}
	c.Batches = batches[from:to:to]
	return c, nil
}
