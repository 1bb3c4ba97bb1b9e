package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"time"

	"github.com/tierd-io/tierd/internal/archive"
	"github.com/tierd-io/tierd/internal/batch"
	"github.com/tierd-io/tierd/local"
	"github.com/tierd-io/tierd/metadata"
)

// cleanupTimeout bounds the removal of what a failed copy has left.
const cleanupTimeout = 10 * time.Second

// copyMissing reads a log once as long as it is plain. From the first file with
// a transaction or a fault on, it has to look ahead before it copies.
func (j *job) copyMissing(ctx context.Context) error {
	committed := j.committed()
	if err := j.recordGap(ctx, committed); err != nil {
		return err
	}
	for s, r := range j.missing(committed) {
		if err := j.copyPlain(ctx, s, r); errors.Is(err, errNotPlain) {
			return j.copyDecided(ctx, metadata.Range{Start: r.Start, End: committed.End})
		} else if err != nil {
			return err
		}
	}
	return nil
}

// copyDecided copies what precedes the first open transaction or fault.
func (j *job) copyDecided(ctx context.Context, committed metadata.Range) error {
	// The markers are the truth: a copied directory may lack any .txnindex.
	aborts, stable, errScan := local.ScanTransactions(j.segments, committed)
	if errScan == nil && stable < committed.End {
		// A watermark within a batch holds that batch back too.
		if _, b, err := j.batchAt(stable); err == nil && b.Offsets.End <= committed.End {
			j.Held = fmt.Sprintf("from %d: a transaction is open", stable)
		}
	}
	for s, r := range j.missing(metadata.Range{Start: committed.Start, End: stable}) {
		if err := j.copy(ctx, s, r, aborts); errors.Is(err, archive.ErrSource) {
			return errors.Join(fmt.Errorf("%w; back up a healthy replica of %s to get the rest", err, j.source.Path()), j.salvage(ctx, s, r, aborts))
		} else if err != nil {
			return err
		}
	}
	return errScan
}

// missing yields, file by file, the offsets of span that the archive lacked when the job began.
func (j *job) missing(span metadata.Range) iter.Seq2[local.Segment, metadata.Range] {
	return func(yield func(local.Segment, metadata.Range) bool) {
		for _, s := range j.segments {
			inFile := metadata.Range{Start: max(s.Base, span.Start), End: span.End}
			if s.Next >= 0 {
				inFile.End = min(span.End, s.Next)
			}
			for _, r := range j.layout.Missing(inFile) {
				// An earlier run may have begun at a log start inside a batch, which is copied whole.
				if r.End < inFile.End {
					if b, err := s.BatchAt(r.Last()); err == nil && b.Offsets.Start < r.End {
						r.End = b.Offsets.End
					}
				}
				if !yield(s, r) {
					return
				}
			}
		}
	}
}

func (j *job) copy(ctx context.Context, s local.Segment, r metadata.Range, aborts []metadata.Abort) error {
	in, err := s.Open(r)
	if err != nil {
		return err
	}
	defer in.Close()
	return j.put(ctx, s, r, in, aborts)
}

// copyPlain fails with errNotPlain, and leaves nothing, unless r is sound and
// has no part in a transaction.
func (j *job) copyPlain(ctx context.Context, s local.Segment, r metadata.Range) error {
	in, err := s.Open(r)
	if err != nil {
		return errNotPlain
	}
	defer in.Close()
	if err := j.put(ctx, s, r, &plainReader{src: in}, nil); !errors.Is(err, archive.ErrSource) {
		return err
	}
	return errNotPlain
}

func (j *job) put(ctx context.Context, s local.Segment, r metadata.Range, in io.Reader, aborts []metadata.Abort) error {
	history := j.layout.History
	plan := &metadata.Segment{
		ID: metadata.NewID(), Offsets: r, Epochs: history.Clip(r),
		LeaderEpoch: max(history.At(math.MaxInt64), 0), FileTime: s.Modified.UnixMilli(),
	}
	draft, err := j.archive.PutData(ctx, j.Partition, plan, meteredReader{ctx, in, j.meter})
	if err == nil {
		err = j.confirmSource()
	}
	if err != nil {
		cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
		defer cancel()
		_ = j.archive.Delete(cleanup, j.Partition, plan) // at worst an orphan stays, which verify lists
		return err
	}
	segment, err := j.archive.PutManifest(ctx, draft, aborts)
	if err == nil {
		j.Segments = append(j.Segments, segment)
	}
	return err
}

// salvage copies the batches of r that precede the first damaged one.
func (j *job) salvage(ctx context.Context, s local.Segment, r metadata.Range, aborts []metadata.Abort) error {
	in, err := s.Open(r)
	if err != nil {
		return err
	}
	defer in.Close()
	sound := metadata.Range{Start: r.Start, End: r.Start}
	for ctx.Err() == nil {
		h, err := nextBatch(in)
		if err != nil || h.LeaderEpoch != j.layout.History.At(h.LastOffset()) {
			break
		}
		sound.End = h.LastOffset() + 1
	}
	if sound.Empty() {
		return nil
	}
	return j.copy(ctx, s, sound, aborts)
}

// nextBatch reads one batch and checks its CRC.
func nextBatch(in io.Reader) (batch.Header, error) {
	var raw bytes.Buffer
	if _, err := io.CopyN(&raw, in, batch.HeaderSize); err != nil {
		return batch.Header{}, err
	}
	h, err := batch.ParseHeader(raw.Bytes())
	if err == nil {
		_, err = io.CopyN(&raw, in, int64(h.Size()-batch.HeaderSize))
	}
	if err != nil {
		return h, err
	}
	return batch.Check(raw.Bytes())
}

// confirmSource fails if a running broker has made the topic again since the job began.
func (j *job) confirmSource() error {
	id, err := j.source.TopicID()
	if optional(err) == nil && id != j.Partition.TopicID {
		return errors.New("the topic was deleted while it was being read; run the command again")
	}
	return optional(err)
}
