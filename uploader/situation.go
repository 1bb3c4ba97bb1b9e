package uploader

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/tierd-io/tierd/local"
	"github.com/tierd-io/tierd/metadata"
)

// file is a local segment and what it holds.
type file struct {
	local.Segment
	// offsets reach up to the next file, or to the last whole batch.
	offsets      metadata.Range
	size         int64
	maxTimestamp int64
}

func (f file) active() bool { return f.Next < 0 }

// share returns the part of the file's size that r stands for.
func (f file) share(r metadata.Range) int64 {
	return metadata.Piece{Range: r, Segment: &metadata.Segment{Offsets: f.offsets, Size: f.size}}.Size()
}

// brokerTime is the time by which Kafka ages a segment.
func brokerTime(maxTimestamp, fileTime int64) int64 {
	if maxTimestamp < 0 {
		return fileTime
	}
	return maxTimestamp
}

func (f file) brokerTime() int64 { return brokerTime(f.maxTimestamp, f.Modified.UnixMilli()) }

func segmentTime(s *metadata.Segment) int64 { return brokerTime(s.MaxTimestamp, s.FileTime) }

// situation is everything that a plan is made from.
type situation struct {
	now       time.Time
	policy    *Policy
	partition metadata.Partition
	// abandonAfter is how long another sidecar's attempt is left to run.
	abandonAfter time.Duration
	// pause is the least that a record waits in the active segment, so that
	// traffic which is always due does not become an object for each batch.
	pause time.Duration

	// deleted means that the topic is gone, and with it all of the next group.
	deleted bool

	rules       rules
	description metadata.Description // without its retention
	epoch       int32
	// decided runs from the broker's log start to its last stable offset.
	decided metadata.Range
	onDisk
	// firstStart is the log start when this sidecar first saw this epoch.
	firstStart int64
	// oldestUncopied is the timestamp of the first batch past the archive, or -1.
	oldestUncopied int64
	// flushTo is the offset below which everything is due at once.
	flushTo int64
	// trimRestsUntil is the time until which a copy goes before a trim.
	trimRestsUntil time.Time

	view *metadata.View
	// state is the view's, but for what a dry run has pretended.
	state   metadata.State
	history metadata.History
	// layout takes the catalog's word. Sound leaves out the broken segments.
	layout, sound *metadata.Layout
	findings

	// timers say since when each condition that the last plan watched has held.
	timers map[timer]time.Time
}

// findings are where the store differs from the catalog.
type findings struct {
	// broken are finished segments with a missing or damaged object.
	broken map[metadata.ID]error
	// strays have one of their two objects, and the log knows nothing of them.
	strays []*metadata.Segment
	// halves are unfinished uploads that the log knows nothing of.
	halves []*metadata.Segment
	// unreadable are segments that the log lacks and that cannot be adopted.
	unreadable []unreadable
}

type unreadable struct {
	segment *metadata.Segment
	err     error
}

// judge lays the archive out by the history.
func (s *situation) judge() {
	if slices.Equal(s.history, s.view.History()) && len(s.state.Segments) == len(s.view.Segments) && len(s.state.Notes) == len(s.view.Notes) {
		s.layout = s.view.Current()
	} else {
		s.layout = s.state.Layout(s.history)
	}
	s.sound = s.layout
	if len(s.broken) > 0 {
		whole := slices.DeleteFunc(slices.Clone(s.state.Segments), func(seg *metadata.Segment) bool { return s.broken[seg.ID] != nil })
		s.sound = metadata.State{Segments: whole, Notes: s.state.Notes}.Layout(s.history)
	}
}

// copyable returns the decided offsets that are still in a file.
func (s *situation) copyable() metadata.Range {
	r := s.decided
	if len(s.files) > 0 {
		r.Start = max(r.Start, s.files[0].Base)
	}
	return r
}

// fileAt returns the file that holds offset.
func (s *situation) fileAt(offset int64) (file, bool) {
	i := slices.IndexFunc(s.files, func(f file) bool { return f.offsets.Contains(offset) })
	if i < 0 {
		return file{}, false
	}
	return s.files[i], true
}

// borderBelow returns the highest border between files that is at most offset
// and above the log start, or 0.
func (s *situation) borderBelow(offset int64) int64 {
	for _, f := range slices.Backward(s.files) {
		if f.Base <= offset && f.Base > s.decided.Start {
			return f.Base
		}
	}
	return 0
}

// bytesBelow returns the size of the files that lie wholly below offset.
func (s *situation) bytesBelow(offset int64) int64 {
	var size int64
	for _, f := range s.files {
		if f.offsets.End <= offset {
			size += f.size
		}
	}
	return size
}

func (s *situation) localBytes() int64 { return s.bytesBelow(math.MaxInt64) }

// older reports whether a time, in Unix milliseconds, has outlived a limit.
func (s *situation) older(then, limitMs int64) bool {
	return limitMs != unlimited && s.now.UnixMilli()-then > limitMs
}

// selector returns the flags that choose the partition on the command line.
func (s *situation) selector() string {
	return fmt.Sprintf("--topic=%s --topic-id %s --partition %d", s.partition.Topic, s.partition.TopicID, s.partition.Index)
}

func (s *situation) purgeCommand(before int64) string {
	return fmt.Sprintf("tierd purge %s --before-offset %d", s.selector(), before)
}
