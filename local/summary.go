package local

import (
	"errors"
	"io"

	"github.com/tierd-io/tierd/metadata"
)

// Summary describes the whole batches in a segment.
type Summary struct {
	// Offsets is empty, at the segment's base, if there is no batch.
	Offsets metadata.Range
	// Size leaves out a torn or zero tail.
	Size int64
	// MaxTimestamp is in Unix milliseconds, or -1 if no batch has one.
	MaxTimestamp int64
}

// Summary reads the segment's two ends, or every batch header if its indexes
// are missing or wrong. It does not look for damage in what it skips. Where it
// meets some, it returns the error and the summary of what comes before.
func (s Segment) Summary() (Summary, error) {
	sum := Summary{Offsets: metadata.Range{Start: s.Base, End: s.Base}, MaxTimestamp: -1}
	w, err := s.walk()
	if err != nil {
		return sum, err
	}
	defer w.close()
	h, err := w.step()
	if err == nil {
		sum.Offsets.Start = h.BaseOffset
		sum.MaxTimestamp = w.skipIndexedTimes()
	}
	for ; err == nil; h, err = w.step() {
		sum.Offsets.End, sum.Size = w.next, w.pos
		sum.MaxTimestamp = max(sum.MaxTimestamp, h.MaxTimestamp)
	}
	return sum, ignoreEOF(err)
}

// BatchInfo describes one batch.
type BatchInfo struct {
	Offsets      metadata.Range
	CRC          uint32
	MaxTimestamp int64
}

// BatchAt returns the batch that holds offset, or else the next one in this
// file, or else [io.EOF].
func (s Segment) BatchAt(offset int64) (BatchInfo, error) {
	w, err := s.walk()
	if err != nil {
		return BatchInfo{}, err
	}
	defer w.close()
	w.skipToward(offset)
	for {
		h, err := w.step()
		if err != nil {
			return BatchInfo{}, err
		}
		if h.LastOffset() >= offset {
			return BatchInfo{metadata.Range{Start: h.BaseOffset, End: w.next}, h.CRC, h.MaxTimestamp}, nil
		}
	}
}

func ignoreEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
