package uploader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/tierd-io/tierd/backend"
	"github.com/tierd-io/tierd/internal/archive"
	"github.com/tierd-io/tierd/metadata"
)

// Adoption reads this many manifests at once, and records its progress in
// batches, so that a large archive comes back over several steps.
const (
	adoptWorkers = 8
	adoptBatch   = 512
)

var zeroTime time.Time

// audit compares the store's listing with the catalog. Before is a view from
// before the listing: only what was finished then can be missed in it.
func (w *worker) audit(ctx context.Context, before *metadata.View) error {
	store := w.uploader.archive
	listing, err := store.List(ctx, w.partition)
	if err != nil && !(w.uploader.cfg.DryRun && errors.Is(err, backend.ErrNoRoot)) {
		return err
	}
	var leftovers []*metadata.Segment
	if !w.uploader.cfg.DryRun {
		if leftovers, err = store.Unfinished(ctx, w.partition); err != nil {
			return err
		}
	}
	// An attempt's start is in the log before its first byte is in the store.
	view, err := w.uploader.catalog.Refresh(ctx, w.partition)
	if err != nil {
		return err
	}
	found, whole := compare(listing, leftovers, before, view)
	if err := w.recheck(ctx, view, &found); err != nil {
		return err
	}
	// Segments first: the gateway takes a history as the sign that they are back.
	if err := w.adopt(ctx, whole, &found); err != nil {
		return err
	}
	if err := w.matchNotes(ctx, listing.Notes, view); err != nil {
		return err
	}
	w.findings, w.audited, w.replays = found, w.uploader.now(), before.Replays
	return w.clearNotices(ctx)
}

// compare returns where a listing differs from the catalog, and the segments
// with both objects that the catalog lacks.
func compare(listing archive.Listing, leftovers []*metadata.Segment, before, view *metadata.View) (findings, []*metadata.Segment) {
	found := findings{broken: map[metadata.ID]error{}}
	listed := make(map[metadata.ID]archive.Entry, len(listing.Entries))
	for _, entry := range listing.Entries {
		listed[entry.Segment.ID] = entry
	}
	for _, segment := range among(before.Segments, view.Segments) {
		if entry := listed[segment.ID]; !entry.HasManifest {
			found.broken[segment.ID] = fmt.Errorf("%s: its manifest is %w", segment, archive.ErrMissing)
		} else if !entry.HasData {
			found.broken[segment.ID] = fmt.Errorf("%s: its data object is %w", segment, archive.ErrMissing)
		} else if entry.DataSize != segment.Stored {
			found.broken[segment.ID] = fmt.Errorf("%s: %w: its data object has %d bytes instead of %d", segment, archive.ErrDamaged, entry.DataSize, segment.Stored)
		}
	}
	settled, open := idSet(view.Segments, view.Abandoned, view.Deleting), idSet(view.Open)
	var whole []*metadata.Segment
	for _, entry := range listing.Entries {
		switch id := entry.Segment.ID; {
		case settled[id]:
		case entry.HasManifest && entry.HasData:
			whole = append(whole, entry.Segment)
		case !open[id]:
			found.strays = append(found.strays, entry.Segment)
		}
	}
	for _, segment := range leftovers {
		if _, ok := listed[segment.ID]; !ok && !settled[segment.ID] && !open[segment.ID] {
			found.halves = append(found.halves, segment)
		}
	}
	return found, whole
}

func idSet(lists ...[]*metadata.Segment) map[metadata.ID]bool {
	set := map[metadata.ID]bool{}
	for _, segment := range slices.Concat(lists...) {
		set[segment.ID] = true
	}
	return set
}

// recheck asks after the damage that a trim found and a listing cannot show.
func (w *worker) recheck(ctx context.Context, view *metadata.View, found *findings) error {
	for _, segment := range view.Segments {
		if found.broken[segment.ID] != nil || w.broken[segment.ID] == nil {
			continue
		}
		_, err := w.inspect(ctx, segment)
		if isBroken(err) {
			found.broken[segment.ID] = err
		} else if err != nil && !errors.Is(err, archive.ErrKey) {
			return err
		}
	}
	return nil
}

func (w *worker) adopt(ctx context.Context, named []*metadata.Segment, found *findings) error {
	for batch := range slices.Chunk(named, adoptBatch) {
		var mu sync.Mutex
		var segments []*metadata.Segment
		var group errgroup.Group
		group.SetLimit(adoptWorkers)
		for _, name := range batch {
			w.uploader.fan(&group, func() error {
				manifest, err := w.uploader.archive.Manifest(ctx, w.partition, name)
				mu.Lock()
				defer mu.Unlock()
				switch {
				case err == nil:
					segments = append(segments, manifest.Segment)
				case errors.Is(err, archive.ErrDamaged) || errors.Is(err, archive.ErrVersion):
					found.unreadable = append(found.unreadable, unreadable{name, err})
				case !errors.Is(err, archive.ErrMissing): // else it has just been deleted
					return err
				}
				return nil
			})
		}
		readErr := group.Wait()
		_, err := w.uploader.catalog.Record(ctx, w.partition, metadata.Adopted, segments...)
		if err := cmp.Or(readErr, err); err != nil {
			return fmt.Errorf("adopt segments: %w", err)
		}
		w.log.Info("adopted from the store", zap.Int("segments", len(segments)))
	}
	return nil
}

// matchNotes gives the log the notes that only the store has, and the reverse.
func (w *worker) matchNotes(ctx context.Context, listed []archive.NoteRef, view *metadata.View) error {
	store := w.uploader.archive
	unlisted := map[metadata.ID]metadata.Note{}
	for _, note := range view.Notes {
		unlisted[note.ID] = note
	}
	var unknown []metadata.Note
	for _, ref := range listed {
		if _, known := unlisted[ref.ID]; known {
			delete(unlisted, ref.ID)
			continue
		}
		// One that has vanished was pruned for a newer one, which this listing may lack.
		note, err := store.ReadNote(ctx, w.partition, ref)
		if err != nil {
			return err
		}
		unknown = append(unknown, note)
	}
	// Floors before histories, and the newest first, in case the append is cut short.
	slices.Reverse(metadata.NewState(nil, unknown).Notes)
	slices.SortStableFunc(unknown, func(a, b metadata.Note) int { return min(len(a.History), 1) - min(len(b.History), 1) })
	if _, err := w.uploader.catalog.Note(ctx, w.partition, unknown...); err != nil {
		return err
	}
	for _, note := range view.Obsolete() {
		delete(unlisted, note.ID)
	}
	for _, note := range view.Notes {
		if _, lacking := unlisted[note.ID]; lacking && !w.uploader.cfg.DryRun {
			if err := store.PutNote(ctx, w.partition, note); err != nil {
				return err
			}
		}
	}
	return nil
}

// clearNotices removes the notices of purges whose floors are now in the log.
func (w *worker) clearNotices(ctx context.Context) error {
	notices := w.notices
	w.notices, w.purged = nil, map[metadata.ID]bool{}
	for _, notice := range notices {
		if !w.uploader.cfg.DryRun {
			if err := w.uploader.archive.DeleteNotice(ctx, notice); err != nil {
				return err
			}
		}
		w.purged[notice.ID] = true
	}
	return nil
}
