package uploader

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/tierd-io/tierd/local"
	"github.com/tierd-io/tierd/metadata"
)

// onDisk is what a look read of the leader's directory.
type onDisk struct {
	files  []file
	epochs metadata.History
	// modified is the directory's time from before the rest was read.
	modified time.Time
}

// readLog adds the leader's files and history to a situation. It runs after
// the broker was asked, so the files hold at least every decided offset. A
// glance is a look from which no step is taken.
func (w *worker) readLog(ctx context.Context, s *situation, glance bool) error {
	release, err := w.duty.disk.reads.takeWithin(ctx, stepTimeout)
	if err != nil {
		return fmt.Errorf("wait for %s: %w", w.duty.disk.dir.Path, err)
	}
	defer release()
	if s.modified, err = w.duty.replica.Modified(); err != nil {
		return err
	}
	if glance && w.restedSinceLastLook(s) {
		s.onDisk = w.last.onDisk
	} else if err := w.readFiles(s); err != nil {
		return err
	}
	if s.history = s.state.Continue(s.epochs); len(s.epochs) == 0 {
		s.history = s.state.History()
	}
	s.judge()
	s.oldestUncopied = w.oldestUncopied(s)
	return nil
}

// restedSinceLastLook makes an idle partition cheap, however many files it has.
// A change that file times are too coarse to show waits, at most, for the next
// record that is decided or the next audit.
func (w *worker) restedSinceLastLook(s *situation) bool {
	last := w.last
	if last == nil || len(last.files) == 0 || last.decided != s.decided || !last.modified.Equal(s.modified) {
		return false
	}
	active := last.files[len(last.files)-1]
	return active.Partition.Dir.Path == w.duty.replica.Dir.Path && active.Unchanged()
}

func (w *worker) readFiles(s *situation) error {
	segments, err := w.duty.replica.Segments()
	if err != nil {
		return err
	}
	if len(segments) == 0 {
		return fmt.Errorf("%s holds no segment", w.duty.replica.Path())
	}
	if s.epochs, err = w.duty.replica.History(segments); err != nil {
		return err
	}
	s.files = w.summarize(segments, s.decided)
	// A history of another topic of this name must never be recorded.
	return w.sameTopicOnDisk()
}

// summarize describes the files above the log start, reading only those that
// have changed since the last look.
func (w *worker) summarize(segments []local.Segment, decided metadata.Range) []file {
	var known []file
	if w.last != nil {
		known = w.last.files
	}
	files := make([]file, 0, len(segments))
	for _, segment := range segments {
		if segment.Next >= 0 && segment.Next <= decided.Start {
			continue // trimmed, and waiting for the broker to delete it
		}
		for len(known) > 0 && known[0].Base < segment.Base {
			known = known[1:]
		}
		if len(known) > 0 && unchanged(known[0], segment, decided) {
			f := known[0]
			f.Segment = segment
			files = append(files, f)
		} else {
			files = append(files, summarizeFile(segment, decided))
		}
	}
	return files
}

func unchanged(f file, now local.Segment, decided metadata.Range) bool {
	// A preallocated file grows without a change of size, and a file's time is coarse.
	return f.Base == now.Base && f.Next == now.Next && f.Size == now.Size && f.Modified.Equal(now.Modified) &&
		(!f.active() || decided.End <= f.offsets.End)
}

// summarizeFile leaves damage for a copy to report. Meanwhile it guesses on the
// side of keeping the file.
func summarizeFile(segment local.Segment, decided metadata.Range) file {
	summary, err := segment.Summary()
	f := file{segment, metadata.Range{Start: segment.Base, End: segment.Next}, summary.Size, summary.MaxTimestamp}
	if f.active() {
		f.offsets.End = max(segment.Base, summary.Offsets.End, decided.End)
	} else if err != nil {
		f.size = segment.Size
	}
	if err != nil {
		f.maxTimestamp = max(f.maxTimestamp, segment.Modified.UnixMilli())
	}
	return f
}

// oldestUncopied returns the timestamp of the first decided batch past the archive, or -1.
func (w *worker) oldestUncopied(s *situation) int64 {
	offset := max(s.layout.End(), s.copyable().Start)
	if offset >= s.decided.End {
		return -1
	}
	if last := w.last; last != nil && last.oldestUncopied >= 0 && offset == max(last.layout.End(), last.copyable().Start) {
		return last.oldestUncopied
	}
	if batch, found, err := s.batchAt(offset); found && err == nil {
		return batch.MaxTimestamp
	}
	return -1
}

// batchAt returns the local batch that holds offset, or follows it in the same file.
func (s *situation) batchAt(offset int64) (local.BatchInfo, bool, error) {
	f, ok := s.fileAt(offset)
	if !ok {
		return local.BatchInfo{}, false, nil
	}
	batch, err := f.BatchAt(offset)
	if errors.Is(err, io.EOF) {
		return batch, false, nil
	}
	return batch, err == nil, err
}
