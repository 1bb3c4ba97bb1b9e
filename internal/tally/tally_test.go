package tally

import (
	"testing"

	"github.com/tierd-io/tierd/metadata"
)

// segment has 100 bytes for each offset, stored as 10.
func segment(epoch int32, start, end int64) *metadata.Segment {
	return &metadata.Segment{
		ID: metadata.NewID(), Offsets: metadata.Range{Start: start, End: end},
		Epochs: metadata.History{{Number: epoch, Start: start}}, Size: 100 * (end - start), Stored: 10 * (end - start),
	}
}

func TestOf(t *testing.T) {
	history := metadata.History{{Number: 1, Start: 10}, {Number: 2, Start: 40}}
	for name, c := range map[string]struct {
		segments []*metadata.Segment
		note     metadata.Note
		want     Totals
	}{
		"empty": {want: Totals{First: -1, Last: -1}},
		"overlapping": {
			segments: []*metadata.Segment{segment(1, 10, 30), segment(1, 12, 18), segment(1, 20, 40)},
			want:     Totals{First: 10, Last: 39, Bytes: 3000, Segments: 3, StoredBytes: 460},
		},
		"superseded in part and in whole": {
			segments: []*metadata.Segment{segment(1, 30, 50), segment(1, 50, 60), segment(2, 40, 45)},
			want:     Totals{First: 30, Last: 44, Bytes: 1500, Segments: 3, StoredBytes: 350, SupersededOffsets: 20},
		},
		"unproven": {
			segments: []*metadata.Segment{segment(0, 0, 10)},
			want:     Totals{First: -1, Last: -1, Segments: 1, StoredBytes: 100, UnprovenOffsets: 10},
		},
		"a gap that was partly filled": {
			segments: []*metadata.Segment{segment(1, 10, 20), segment(1, 25, 40)},
			note:     metadata.Note{Gap: &metadata.Range{Start: 20, End: 30}},
			want:     Totals{First: 10, Last: 39, Bytes: 2500, Segments: 2, StoredBytes: 250, GapOffsets: 5},
		},
		"under a floor": {
			segments: []*metadata.Segment{segment(1, 10, 20), segment(1, 20, 40)},
			note:     metadata.Note{Floor: &metadata.Floor{Offset: 25, History: history[:1]}},
			want:     Totals{First: 25, Last: 39, Bytes: 1500, Segments: 2, StoredBytes: 300},
		},
	} {
		state := metadata.NewState(c.segments, []metadata.Note{c.note})
		if got := Of(state, state.Layout(history)); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
