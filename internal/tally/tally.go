// Package tally totals a partition's archive, so that every report gives the same figures.
package tally

import "github.com/tierd-io/tierd/metadata"

// Totals describe one partition's archive.
type Totals struct {
	// First and Last are good offsets, or -1 if there is none.
	First, Last int64
	// Bytes is the size of the good batches, each offset once. A segment that
	// is only partly good counts in proportion to its offsets.
	Bytes int64
	// Segments and StoredBytes are all that the store holds, good or not.
	Segments    int
	StoredBytes int64

	GapOffsets, SupersededOffsets, UnprovenOffsets int64
}

// Of totals an archive as its layout judges it. It allocates nothing.
func Of(state metadata.State, layout *metadata.Layout) Totals {
	t := Totals{First: -1, Last: -1, Segments: len(state.Segments)}
	if len(layout.Pieces) > 0 {
		t.First, t.Last = layout.Pieces[0].Start, layout.End()-1
	}
	for _, piece := range layout.Pieces {
		t.Bytes += piece.Size()
	}
	for _, segment := range state.Segments {
		t.StoredBytes += segment.Stored
	}
	for _, gap := range layout.Gaps {
		t.GapOffsets += gap.End - gap.Start
	}
	for _, misfit := range layout.Misfits {
		if misfit.Unproven {
			t.UnprovenOffsets += misfit.End - misfit.Start
		} else {
			t.SupersededOffsets += misfit.End - misfit.Start
		}
	}
	return t
}
