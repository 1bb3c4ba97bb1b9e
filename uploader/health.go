package uploader

import (
	"context"
	"errors"
	"maps"

	"github.com/tierd-io/tierd/internal/archive"
	"github.com/tierd-io/tierd/metadata"
)

func isBroken(err error) bool {
	return errors.Is(err, archive.ErrMissing) || errors.Is(err, archive.ErrDamaged)
}

// rotten is damage inside a data object, which seeing the object cannot disprove.
type rotten struct{ error }

func (r rotten) Unwrap() error { return r.error }

// inspect sees a finished segment in the store.
func (w *worker) inspect(ctx context.Context, segment *metadata.Segment) (*archive.Manifest, error) {
	if rot, ok := errors.AsType[rotten](w.broken[segment.ID]); ok {
		return nil, rot
	}
	return w.uploader.archive.Confirm(ctx, w.partition, segment)
}

// confirm inspects a segment, and remembers whether it is broken.
func (w *worker) confirm(ctx context.Context, segment *metadata.Segment) (*archive.Manifest, error) {
	manifest, err := w.inspect(ctx, segment)
	w.noteHealth(segment, err)
	return manifest, err
}

func (w *worker) noteHealth(segment *metadata.Segment, err error) {
	was := w.broken[segment.ID] != nil
	switch {
	case isBroken(err) && !was:
		w.broken = maps.Clone(w.broken)
		if w.broken == nil {
			w.broken = map[metadata.ID]error{}
		}
		w.broken[segment.ID] = err
		w.audited = zeroTime // a purge may have put it under a floor
	case err == nil && was:
		w.broken = maps.Clone(w.broken)
		delete(w.broken, segment.ID)
	}
}
