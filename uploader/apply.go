package uploader

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.uber.org/zap"

	"github.com/tierd-io/tierd/internal/archive"
	"github.com/tierd-io/tierd/metadata"
)

// holdError is a reason to wait that is no fault.
type holdError string

func (e holdError) Error() string { return string(e) }

func (w *worker) apply(ctx context.Context, s *situation, next step) error {
	if next.action == copying {
		return w.copy(ctx, s, next)
	}
	w.doing("other partitions, before it can " + next.String())
	release, err := w.uploader.steps.take(ctx)
	if err != nil {
		return err
	}
	defer release()
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	context.AfterFunc(ctx, release) // a read from a hung disk outlasts any deadline
	w.doing("the store and the broker, to " + next.String())
	switch next.action {
	case audit:
		return w.audit(ctx, s.view)
	case record, expire:
		return w.record(ctx, s, next)
	case settle:
		return w.settle(ctx, next.segments)
	case remove:
		return w.remove(ctx, s.view, next.segments)
	case replace:
		return w.replace(ctx, s, next.segments[0])
	case prune:
		return w.prune(ctx, s.view, next.notes)
	default:
		return w.trim(ctx, s, next)
	}
}

// failure counts a failed step and words it as what the partition waits for.
func (w *worker) failure(failed step, err error) error {
	if hold := holdError(""); errors.As(err, &hold) {
		return hold
	}
	if !errors.Is(err, errMoved) {
		w.uploader.metrics.errors.WithLabelValues(string(failed.action)).Inc()
	}
	return fmt.Errorf("another try to %s: %w", failed, err)
}

// record writes a note to the store first, so that the store alone is enough.
func (w *worker) record(ctx context.Context, s *situation, next step) error {
	note := next.notes[0]
	// The disk was read after the broker answered, and may by then have been a follower's.
	if !s.deleted {
		if _, err := w.stillLeads(ctx, s); err != nil {
			return err
		}
	}
	if err := w.uploader.archive.PutNote(ctx, w.partition, note); err != nil {
		// It may have landed, and a floor in the store holds.
		w.audited = zeroTime
		return err
	}
	if _, err := w.uploader.catalog.Note(ctx, w.partition, note); err != nil {
		w.audited = zeroTime
		return err
	}
	w.log.Debug("done", zap.Stringer("step", next))
	return nil
}

// settle ends attempts that nobody is running: a whole one is adopted, and any
// other abandoned. Objects go only after the abandonment has won in the log.
func (w *worker) settle(ctx context.Context, attempts []*metadata.Segment) error {
	for _, attempt := range attempts {
		event := metadata.Adopted
		segment, err := w.wholeSegment(ctx, attempt)
		if isBroken(err) {
			event, segment = metadata.Abandoned, attempt
		} else if err != nil {
			return err
		}
		view, err := w.uploader.catalog.Record(ctx, w.partition, event, segment)
		if err != nil {
			return err
		}
		isIt := sameID(attempt)
		w.strays, w.halves = slices.DeleteFunc(slices.Clone(w.strays), isIt), slices.DeleteFunc(slices.Clone(w.halves), isIt)
		w.log.Info("settled an unfinished attempt", zap.Stringer("offsets", attempt.Offsets), zap.Stringer("event", event))
		if slices.ContainsFunc(view.Abandoned, isIt) {
			if err := w.remove(ctx, view, []*metadata.Segment{attempt}); err != nil {
				return err
			}
		}
	}
	return nil
}

// wholeSegment returns the description of a segment that is not broken. One
// that this sidecar lacks the key to gets the benefit of the doubt.
func (w *worker) wholeSegment(ctx context.Context, named *metadata.Segment) (*metadata.Segment, error) {
	manifest, err := w.uploader.archive.Manifest(ctx, w.partition, named)
	if err != nil {
		return nil, err
	}
	if _, err := w.uploader.archive.Confirm(ctx, w.partition, manifest.Segment); !errors.Is(err, archive.ErrKey) {
		return manifest.Segment, err
	}
	return manifest.Segment, nil
}

// remove deletes the objects and then the records of segments in any state but open.
func (w *worker) remove(ctx context.Context, view *metadata.View, segments []*metadata.Segment) error {
	catalog := w.uploader.catalog
	in := func(list []*metadata.Segment) []*metadata.Segment { return among(segments, list) }
	var err error
	if finished := in(view.Segments); len(finished) > 0 {
		if view, err = catalog.Record(ctx, w.partition, metadata.DeleteStarted, finished...); err != nil {
			return err
		}
	}
	deleting := in(view.Deleting)
	for _, segment := range slices.Concat(in(view.Abandoned), deleting) {
		if err := w.uploader.archive.Delete(ctx, w.partition, segment); err != nil {
			return err
		}
	}
	if len(deleting) > 0 {
		if view, err = catalog.Record(ctx, w.partition, metadata.DeleteFinished, deleting...); err != nil {
			return err
		}
		w.uploader.metrics.expired(w.partition.Topic, deleting)
		w.log.Info("removed from the archive", zap.Int("segments", len(deleting)), zap.Stringer("first", deleting[0].Offsets))
	}
	var ids []metadata.ID
	for _, segment := range slices.Concat(in(view.Abandoned), in(view.Spent)) {
		ids = append(ids, segment.ID)
	}
	return catalog.Forget(ctx, view, ids...)
}

func sameID(segment *metadata.Segment) func(*metadata.Segment) bool {
	return func(other *metadata.Segment) bool { return other.ID == segment.ID }
}

// among returns the members of list that have the ID of one of the chosen.
func among(chosen, list []*metadata.Segment) []*metadata.Segment {
	ids := idSet(chosen)
	var found []*metadata.Segment
	for _, s := range list {
		if ids[s.ID] {
			found = append(found, s)
		}
	}
	return found
}

// replace removes a broken segment, having just seen that it is still broken
// and that those which hold its offsets are not.
func (w *worker) replace(ctx context.Context, s *situation, segment *metadata.Segment) error {
	for _, piece := range s.sound.Within(segment.Offsets) {
		if _, err := w.confirm(ctx, piece.Segment); err != nil {
			return err
		}
	}
	if _, err := w.confirm(ctx, segment); !isBroken(err) {
		return err
	}
	return w.remove(ctx, s.view, []*metadata.Segment{segment})
}

func (w *worker) prune(ctx context.Context, view *metadata.View, notes []metadata.Note) error {
	var ids []metadata.ID
	for _, note := range notes {
		if err := w.uploader.archive.DeleteNote(ctx, w.partition, note); err != nil {
			return err
		}
		ids = append(ids, note.ID)
	}
	return w.uploader.catalog.Forget(ctx, view, ids...)
}
