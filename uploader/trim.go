package uploader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"go.uber.org/zap"

	"github.com/tierd-io/tierd/internal/archive"
	"github.com/tierd-io/tierd/metadata"
)

var errDiverged = errors.New("the broker has used offsets again under the same leader epoch, as one with a wiped disk does under ZooKeeper; " +
	"nothing is copied or trimmed until the topic is created anew, and `tierd cat` still reads the archived records")

// trim deletes offsets from the broker, as far as groups allow and the store proves safe.
func (w *worker) trim(ctx context.Context, s *situation, next step) error {
	defer w.restAfterTrim(w.uploader.now())
	due := next.offsets
	allowed, held := w.waitForGroups(ctx, s, next.due)
	if due.End = min(due.End, allowed); due.Empty() {
		return held
	}
	// Under the floor there is no segment to compare with, so a later one stands in.
	if due.Start < s.layout.Floor {
		if err := w.continuesArchive(ctx, s, s.decided.End); err != nil {
			return err
		}
	}
	safe, doubt := w.proveSafe(ctx, s, due)
	if due.End = s.borderBelow(safe); due.Empty() || errors.Is(doubt, errDiverged) {
		return cmp.Or(doubt, errMoved)
	}
	if err := w.proveHistory(ctx, s); err != nil {
		return err
	}
	// A directory whose mount has gone since the last scan takes writes all the same.
	if err := w.uploader.sameStore(ctx); err != nil {
		return err
	}
	return cmp.Or(w.deleteRecords(ctx, s, due), doubt)
}

// restAfterTrim lets copies go first for a while. A trim waits for the followers,
// often until it times out, and one after each copy would set a backlog's pace.
func (w *worker) restAfterTrim(began time.Time) {
	const factor, longest = 9, time.Minute
	now := w.uploader.now()
	w.trimRestsUntil = now.Add(min(factor*now.Sub(began), longest))
}

// proveSafe returns the offset up to which r has just been seen in the store
// and matches the local log, and what stopped it short of r's end.
func (w *worker) proveSafe(ctx context.Context, s *situation, r metadata.Range) (int64, error) {
	for _, piece := range s.sound.Within(r) {
		manifest, err := w.confirm(ctx, piece.Segment)
		if err == nil {
			if err = w.sameBatch(ctx, s, manifest, min(piece.End, r.End)-1); errors.Is(err, archive.ErrDamaged) {
				w.noteHealth(piece.Segment, rotten{err})
			}
		}
		if err != nil {
			return piece.Start, err
		}
	}
	return r.End, nil
}

// continuesArchive compares the last archived batch below an offset with the
// local one. What cannot be compared passes: proveSafe has the last word on that.
func (w *worker) continuesArchive(ctx context.Context, s *situation, below int64) error {
	pieces := s.sound.Within(metadata.Range{Start: s.copyable().Start, End: below})
	if len(pieces) == 0 {
		return nil
	}
	piece := pieces[len(pieces)-1]
	manifest, err := w.uploader.archive.Manifest(ctx, w.partition, piece.Segment)
	if err == nil {
		err = w.sameBatch(ctx, s, manifest, min(piece.End, below)-1)
	}
	if errors.Is(err, errDiverged) {
		return err
	}
	return nil
}

// sameBatch compares the archived and the local batch that hold an offset.
// Where compaction left a hole, neither does.
func (w *worker) sameBatch(ctx context.Context, s *situation, manifest *archive.Manifest, offset int64) error {
	here, found, err := s.batchAt(offset)
	if err != nil {
		return err
	}
	offsets, crc, err := w.uploader.archive.BatchCRC(ctx, w.partition, manifest, offset)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	// Replicas are compacted apart, so the archive may hold what this one lacks.
	if !found || !here.Offsets.Contains(offset) {
		return nil
	}
	if err != nil || offsets != here.Offsets || crc != here.CRC {
		if !offsets.Contains(offset) && manifest.Segment.LeaderEpoch != s.epoch {
			return nil // another replica's hole
		}
		return fmt.Errorf("the batch at offset %d differs from the archived one: %w", offset, errDiverged)
	}
	return nil
}

// proveHistory sees the history in the store, since a trim makes the broker forget epochs.
func (w *worker) proveHistory(ctx context.Context, s *situation) error {
	store, note := w.uploader.archive, s.state.Newest(metadata.HistoryNote)
	_, err := store.ReadNote(ctx, w.partition, store.RefOf(w.partition, note))
	if isBroken(err) {
		// Objects are written once, so a new note says it again.
		again := s.state.NewNote(s.epoch)
		again.History = note.History
		return w.record(ctx, s, step{action: record, notes: []metadata.Note{again}})
	}
	return err
}

// deleteRecords makes the one call that cannot be fenced, between two checks.
func (w *worker) deleteRecords(ctx context.Context, s *situation, r metadata.Range) error {
	u := w.uploader
	before, err := w.stillLeads(ctx, s)
	if err != nil {
		return err
	}
	if before.rules.local != s.rules.local || before.decided.Start < r.Start || before.decided.End <= r.End {
		return errMoved
	}
	w.trimmedTo = max(w.trimmedTo, r.End)
	callErr := u.cluster.DeleteRecords(ctx, u.node, replica(w.partition, s.epoch), r.End)
	after, err := w.stillLeads(ctx, s)
	if errors.Is(err, errMoved) {
		w.log.Warn("the leader or the topic changed during a trim; if the topic was just created anew, check its first offset",
			zap.Int64("before_offset", r.End), zap.Bool("topic_gone", after.gone))
	}
	// The call often times out though it worked, so the log start is the judge.
	if err != nil || after.decided.Start < r.End {
		return cmp.Or(err, callErr, fmt.Errorf("the log start stayed at %d", after.decided.Start))
	}
	freed := s.bytesBelow(r.End)
	u.metrics.trimmed(w.partition.Topic, freed)
	w.log.Info("trimmed", zap.Stringer("offsets", r), zap.Int64("bytes", freed), zap.NamedError("reply", callErr))
	return nil
}
