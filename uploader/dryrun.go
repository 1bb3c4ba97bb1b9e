package uploader

import (
	"slices"

	"go.uber.org/zap"

	"github.com/tierd-io/tierd/metadata"
)

// pretend plays a plan out on a copy of the situation, and logs what a real
// run would do, unless that is what it logged last time.
func (w *worker) pretend(real *situation, d decision) *Forecast {
	s := *real
	var forecast Forecast
	var said []string
	for {
		i := slices.IndexFunc(d.steps, func(next step) bool {
			return slices.Contains([]action{record, expire, trim, copying}, next.action)
		})
		if i < 0 {
			break
		}
		next := d.steps[i]
		said = append(said, next.String())
		s.pretend(next, &forecast)
		d = plan(&s)
	}
	for _, line := range said {
		if !slices.Contains(w.forecast, line) {
			w.log.Info("dry run: would "+line, zap.Bool("dry_run", true))
		}
	}
	w.forecast = said
	return &forecast
}

// pretend changes the situation as a step that succeeded would.
func (s *situation) pretend(next step, forecast *Forecast) {
	segments, notes := slices.Clone(s.state.Segments), slices.Concat(s.state.Notes, next.notes)
	switch next.action {
	case copying:
		size := next.file.share(next.offsets)
		segments = append(segments, &metadata.Segment{
			Offsets: next.offsets, Epochs: s.history.Clip(next.offsets), Size: size,
			MaxTimestamp: next.file.maxTimestamp, FileTime: next.file.Modified.UnixMilli(),
		})
		forecast.CopyBytes += size
		if len(s.history) == 0 {
			s.rules.notTiered = "its log has no leader epochs"
		}
	case trim:
		forecast.TrimBefore = next.offsets.End
		forecast.TrimBytes += s.bytesBelow(next.offsets.End)
		s.decided.Start = next.offsets.End
		s.files = s.files[slices.IndexFunc(s.files, func(f file) bool { return f.Base == next.offsets.End }):]
	case expire:
		forecast.ExpireBefore = next.notes[0].Floor.Offset
	default:
	}
	s.state = metadata.NewState(segments, notes)
	s.judge()
}
