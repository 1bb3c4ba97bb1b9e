package local

import (
	"errors"
	"io/fs"
	"math"
	"slices"

	"github.com/tierd-io/tierd/internal/batch"
	"github.com/tierd-io/tierd/metadata"
)

// History returns the leader epochs in the partition's epoch file, continued
// downward by the batches in segments as far as those can be read.
//
// If the file is absent or empty, all of it comes from the batches. Damage
// among them then gives an error, and the history up to the damage.
func (p Partition) History(segments []Segment) (metadata.History, error) {
	history, err := parseFile(p.Dir, p.file("leader-epoch-checkpoint"), parseEpochs)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if len(history) == 0 {
		return scanEpochs(segments, metadata.Epoch{Number: math.MaxInt32, Start: math.MaxInt64})
	}
	for i := range segments {
		older, err := scanEpochs(segments[i:], history[0])
		switch {
		case errors.Is(err, ErrDamaged) || errors.Is(err, fs.ErrNotExist):
			// These batches lie below the log start, where an operator may have put them for their damage.
			continue
		case err != nil:
			return nil, err
		case len(older) > 0 && older[len(older)-1].Number == history[0].Number:
			history = history[1:]
		}
		return slices.Concat(older, history), nil
	}
	return history, nil
}

// scanEpochs returns the epochs of the batches, up to the first batch of the
// known epoch or at its start.
func scanEpochs(segments []Segment, known metadata.Epoch) (history metadata.History, err error) {
	for _, s := range segments {
		if s.Base >= known.Start || len(history) > 0 && history[len(history)-1].Number == known.Number {
			break
		}
		if history, err = s.appendEpochs(history, known); err != nil {
			break
		}
	}
	return history, err
}

func (s Segment) appendEpochs(history metadata.History, known metadata.Epoch) (metadata.History, error) {
	w, err := s.walk()
	if err != nil {
		return history, err
	}
	defer w.close()
	for first := true; ; first = false {
		h, err := w.step()
		if err != nil || h.BaseOffset >= known.Start {
			return history, ignoreEOF(err)
		}
		switch last := len(history) - 1; {
		case h.LeaderEpoch > known.Number || last >= 0 && h.LeaderEpoch < history[last].Number:
			return history, w.damaged("the leader epoch %d of batch %d..%d is out of order", h.LeaderEpoch, h.BaseOffset, h.LastOffset())
		case last < 0 || h.LeaderEpoch > history[last].Number:
			history = append(history, metadata.Epoch{Number: h.LeaderEpoch, Start: h.BaseOffset})
		case !first:
			continue
		}
		if h.LeaderEpoch == known.Number {
			return history, nil
		}
		w.skipWhile(func(later batch.Header) bool { return later.LeaderEpoch == h.LeaderEpoch })
	}
}
