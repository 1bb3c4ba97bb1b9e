package backup

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/tierd-io/tierd/internal/archive"
	"github.com/tierd-io/tierd/internal/batch"
	"github.com/tierd-io/tierd/local"
	"github.com/tierd-io/tierd/metadata"
)

// cleanupTimeout bounds the removal of what a failed copy has left.
const cleanupTimeout = 10 * time.Second

// job backs up one partition directory.
type job struct {
	Result
	source             local.Partition
	watermarks, starts local.Checkpoint
	archive            *archive.Archive
	meter              meter
	log                *zap.Logger

	segments []local.Segment
	// onDisk includes offsets that are deleted or not yet committed.
	onDisk metadata.Range
	state  metadata.State
	layout *metadata.Layout
	// spoiled were archived in objects that are now missing or damaged.
	spoiled []metadata.Range
}

func (j *job) run(ctx context.Context) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	if j.Partition.TopicID, err = j.source.TopicID(); optional(err) != nil {
		return err
	}
	if j.segments, err = j.source.Segments(); err != nil || len(j.segments) == 0 {
		return err
	}
	// Damage stops the copy where it lies, and is reported after what precedes it is safe.
	tail, errTail := j.segments[len(j.segments)-1].Summary()
	if rest := j.segments[len(j.segments)-1].Size - tail.Size; errTail == nil && rest > 0 {
		j.Held = fmt.Sprintf("from %d: the last %d bytes hold no whole batch", tail.Offsets.End, rest)
	}
	history, errHistory := j.source.History(j.segments)
	j.onDisk = metadata.Range{Start: j.segments[0].Base, End: tail.Offsets.End}
	if len(history) == 0 || j.onDisk.Empty() {
		return cmp.Or(errHistory, errTail)
	}
	if err := j.reconcile(ctx, history); err != nil {
		return err
	}
	return cmp.Or(j.copyMissing(ctx), errHistory, errTail)
}

// committed returns the offsets that consumers could read at the last checkpoints.
func (j *job) committed() metadata.Range {
	r := j.onDisk
	if start, ok := j.starts.Offset(j.source); ok {
		r.Start = max(r.Start, start)
	}
	watermark, ok := j.watermarks.Offset(j.source)
	if ok && watermark < r.End {
		r.End, j.Held = watermark, fmt.Sprintf("from %d: above the checkpointed high watermark", watermark)
	} else if watermark > r.End {
		j.log.Warn("the log ends below its high watermark, so the directory lacks committed records",
			zap.Int64("log_end", r.End), zap.Int64("high_watermark", watermark))
	}
	return r
}

func (j *job) copyMissing(ctx context.Context) error {
	committed := j.committed()
	if err := j.recordGap(ctx, committed.Start); err != nil {
		return err
	}
	missing := j.layout.Missing(committed)
	if len(missing) == 0 {
		return nil
	}
	// The markers are the truth: a copied directory may lack any .txnindex.
	aborts, stable, errScan := local.ScanTransactions(j.segments, metadata.Range{Start: missing[0].Start, End: committed.End})
	if errScan == nil && stable < committed.End {
		// A watermark within a batch holds that batch back too.
		if _, b, err := j.batchAt(stable); err == nil && b.Offsets.End <= committed.End {
			j.Held = fmt.Sprintf("from %d: a transaction is open", stable)
		}
	}
	for _, s := range j.segments {
		decided := metadata.Range{Start: max(s.Base, committed.Start), End: stable}
		if s.Next >= 0 {
			decided.End = min(stable, s.Next)
		}
		for _, r := range j.layout.Missing(decided) {
			// An earlier run may have begun at a log start inside a batch, which is copied whole.
			if r.End < decided.End {
				if b, err := s.BatchAt(r.Last()); err == nil && b.Offsets.Start < r.End {
					r.End = b.Offsets.End
				}
			}
			if err := j.copy(ctx, s, r, aborts); errors.Is(err, archive.ErrSource) {
				return errors.Join(fmt.Errorf("%w; back up a healthy replica of %s to get the rest", err, j.source.Path()), j.salvage(ctx, s, r, aborts))
			} else if err != nil {
				return err
			}
		}
	}
	return errScan
}

func (j *job) copy(ctx context.Context, s local.Segment, r metadata.Range, aborts []metadata.Abort) error {
	in, err := s.Open(r)
	if err != nil {
		return err
	}
	defer in.Close()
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

// recordGap explains the offsets that left the broker between two backups.
func (j *job) recordGap(ctx context.Context, logStart int64) error {
	if len(j.layout.Pieces) == 0 {
		return nil
	}
	for _, gap := range (metadata.Range{Start: j.layout.End(), End: logStart}).Without(slices.Concat(j.layout.Gaps, j.spoiled)...) {
		j.log.Warn("offsets left the log before they were archived; archive more often than retention deletes", zap.Stringer("offsets", gap))
		note := j.state.NewNote(j.layout.History.At(math.MaxInt64))
		note.Gap = &gap
		if err := j.putNote(ctx, note); err != nil {
			return err
		}
	}
	return nil
}

func (j *job) putNote(ctx context.Context, note metadata.Note) error {
	j.state.Notes = append(j.state.Notes, note)
	return j.archive.PutNote(ctx, j.Partition, note)
}

// meterStep is the most that is read at once.
const meterStep = 1 << 20

type meter struct {
	progress func(int64)
	limit    *rate.Limiter
}

type meteredReader struct {
	ctx context.Context
	src io.Reader
	meter
}

func (m meteredReader) Read(p []byte) (int, error) {
	n, err := m.src.Read(p[:min(len(p), meterStep)])
	m.progress(int64(n))
	return n, cmp.Or(m.limit.WaitN(m.ctx, n), err)
}
