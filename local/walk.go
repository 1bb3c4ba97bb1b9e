package local

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"github.com/tierd-io/tierd/internal/batch"
)

const (
	// windowSize is how much is read at once among small batches, and how far a
	// zero tail is checked: a preallocated one is too long to read.
	windowSize = 64 << 10
	smallBatch = 4 << 10
	// longWalk is the number of steps after which reading ahead pays.
	longWalk = 128
)

// place is a border between two batches.
type place struct {
	pos int64
	// next is the lowest offset that a batch at pos may have.
	next int64
	// behind is the size of the batch that ends at pos, if it was seen.
	behind int
	// steps counts the batches since the last jump.
	steps int
}

// walker steps through the batch headers of a .log file. No CRC covers a
// batch's length or base offset, and damage to them can pass for a hole left by
// compaction or for a torn tail. So it believes neither without more evidence.
type walker struct {
	place
	segment Segment
	log     *file
	offsets *index // opened on first use
	// streaming is set once a long read has been prepared for.
	streaming bool

	window    []byte
	windowPos int64
	buffer    []byte
}

func (s Segment) walk() (*walker, error) {
	log, err := s.Partition.Dir.open(s.file(logSuffix))
	if err != nil {
		return nil, err
	}
	if !s.active() && log.size < s.Size {
		log.close()
		return nil, log.dir.explain(log.name, errShrunk)
	}
	return &walker{place: place{next: s.Base}, segment: s, log: log}, nil
}

func (w *walker) close() {
	w.offsets.close()
	w.log.close()
}

// peek returns the header's worth of bytes at pos, or fewer at the end of the file.
func (w *walker) peek(pos int64) ([]byte, error) {
	want := min(batch.HeaderSize, w.log.size-pos)
	if from := pos - w.windowPos; from >= 0 && from+want <= int64(len(w.window)) {
		return w.window[from : from+want], nil
	}
	n := want
	if w.behind > 0 && w.behind < smallBatch {
		n = min(windowSize, w.log.size-pos)
	}
	w.buffer, w.window = slices.Grow(w.buffer[:0], int(n))[:n], nil
	if err := w.log.read(w.buffer, pos); err != nil {
		return nil, err
	}
	w.window, w.windowPos = w.buffer, pos
	return w.window[:want], nil
}

// step moves over one whole batch, or returns [io.EOF] after the last.
func (w *walker) step() (batch.Header, error) {
	raw, err := w.peek(w.pos)
	if err != nil {
		return batch.Header{}, err
	}
	h, err := batch.ParseHeader(raw)
	if err != nil {
		return h, w.judgeEnd(err)
	}
	if err := w.judge(h); err != nil {
		return h, err
	}
	w.place = place{w.pos + int64(h.Size()), h.LastOffset() + 1, h.Size(), w.steps + 1}
	if w.steps == longWalk {
		w.readAhead()
	}
	return h, nil
}

// readAhead prepares for a long read, except in a preallocated file: there it
// would load, and then drop, pages that the broker is about to write.
func (w *walker) readAhead() {
	if w.log.pages == nil || w.streaming {
		return
	}
	w.streaming = true
	if w.segment.active() {
		if tail, err := w.log.slice(max(w.log.size-batch.HeaderSize, 0), batch.HeaderSize); err != nil || allZero(tail) {
			return
		}
	}
	w.log.pages.readAhead()
}

func (w *walker) judge(h batch.Header) error {
	s, end := w.segment, w.pos+int64(h.Size())
	switch {
	case h.BaseOffset < w.next:
		return w.damaged("batch %d..%d is out of order", h.BaseOffset, h.LastOffset())
	case !s.active() && h.LastOffset() >= s.Next:
		return w.damaged("batch %d..%d reaches into the next file, which starts at %d", h.BaseOffset, h.LastOffset(), s.Next)
	case end > w.log.size && s.active():
		return w.judgeTorn(h)
	case end > w.log.size:
		return w.damaged("batch %d..%d needs %d bytes but the file has %d more", h.BaseOffset, h.LastOffset(), h.Size(), w.log.size-w.pos)
	}
	if h.BaseOffset > w.next {
		if err := w.judgeHole(h); err != nil {
			return err
		}
	}
	if s.active() && end < w.log.size {
		return w.judgeLast(h)
	}
	return nil
}

// judgeHole accepts missing offsets before h if the batch behind is sound, so
// that it hides no others, and the batch after h agrees with h's offsets.
func (w *walker) judgeHole(h batch.Header) error {
	raw, err := w.peek(w.pos + int64(h.Size()))
	if err != nil {
		return err
	}
	if after, err := batch.ParseHeader(raw); err == nil && after.BaseOffset <= h.LastOffset() {
		return w.damaged("batch %d..%d is followed by offset %d", h.BaseOffset, h.LastOffset(), after.BaseOffset)
	}
	return w.checkBehind()
}

func (w *walker) checkBehind() error {
	if w.behind == 0 {
		return nil
	}
	raw, err := w.log.slice(w.pos-int64(w.behind), w.behind)
	if err != nil {
		return err
	}
	if _, err := batch.Check(raw); err != nil {
		return w.damaged("%w", err)
	}
	return nil
}

// judgeLast checks the CRC of an active segment's batch that no header follows:
// in a preallocated file, a half-written batch has its full length.
func (w *walker) judgeLast(h batch.Header) error {
	after, err := w.peek(w.pos + int64(h.Size()))
	padded := allZero(after)
	if err != nil || len(after) == batch.HeaderSize && !padded {
		return err
	}
	raw, err := w.log.slice(w.pos, h.Size())
	if err != nil {
		return err
	}
	fresh, err := batch.Check(raw)
	switch {
	case err == nil && fresh == h:
		return nil
	case padded:
		return w.judgeTorn(h)
	}
	return w.damaged("batch %d..%d does not match its CRC", h.BaseOffset, h.LastOffset())
}

// judgeTorn takes an incomplete batch for the end of the log, unless its CRC
// fits at another length.
func (w *walker) judgeTorn(h batch.Header) error {
	raw, err := w.log.slice(w.pos, h.Size()+windowSize)
	if err != nil {
		return err
	}
	if size, ok := trueSize(h, raw); ok && size != h.Size() {
		return w.damaged("batch %d..%d claims %d bytes but has %d", h.BaseOffset, h.LastOffset(), h.Size(), size)
	}
	return io.EOF
}

// trueSize tries the CRC wherever the next offset appears in raw, and around
// the last of its bytes that are not zero.
func trueSize(h batch.Header, raw []byte) (int, bool) {
	const trailingZeros = 16 // a marker ends in 7
	next := binary.BigEndian.AppendUint64(nil, uint64(h.LastOffset()+1))
	written := len(bytes.TrimRight(raw, "\x00"))
	table, sum, summed := crc32.MakeTable(crc32.Castagnoli), uint32(0), batch.CRCStart
	for size := batch.HeaderSize; size <= min(written+trailingZeros, len(raw)); size++ {
		if size >= written || bytes.HasPrefix(raw[size:], next) {
			sum, summed = crc32.Update(sum, table, raw[summed:size]), size
			if sum == h.CRC {
				return size, true
			}
		}
	}
	return 0, false
}

// judgeEnd decides whether the log may end where no header can be read.
func (w *walker) judgeEnd(cause error) error {
	s := w.segment
	switch {
	case s.active():
		return w.judgeTail(cause)
	case w.next == s.Next && w.pos == w.log.size:
		return io.EOF
	case w.next == s.Next:
		return cmp.Or(w.checkBehind(), io.EOF)
	case w.pos < w.log.size:
		return w.damaged("%w", cause)
	}
	if err := w.checkBehind(); err != nil {
		return err
	}
	if offset, ok := w.indexedBeyondEnd(); ok {
		return w.damaged("the file ends there, but its index has offset %d", offset)
	}
	// A listing can miss a file that is made meanwhile, and a truncation removes later files first.
	entries, err := s.Partition.list()
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(s.Partition.names(entries), func(now Segment) bool { return now.Base == s.Base && now.Next == s.Next }) {
		return w.fault("the file that follows no longer starts at %d", s.Next)
	}
	return io.EOF
}

// judgeTail accepts part of a header and then zeros, or a header that the broker has just completed.
func (w *walker) judgeTail(cause error) error {
	tail, err := w.log.slice(w.pos, windowSize)
	if err != nil {
		return err
	}
	written := len(bytes.TrimRight(tail, "\x00"))
	_, err = batch.ParseHeader(tail)
	if err == nil || written <= batch.CRCStart || written < batch.HeaderSize && !errors.Is(err, batch.ErrOldFormat) {
		return io.EOF
	}
	return w.damaged("%w", cause)
}

func allZero(b []byte) bool { return len(bytes.TrimLeft(b, "\x00")) == 0 }

func (w *walker) fault(format string, args ...any) error {
	return fmt.Errorf("%s at byte %d, where offset %d is due: %w", w.log.dir.path(w.log.name), w.pos, w.next, fmt.Errorf(format, args...))
}

func (w *walker) damaged(format string, args ...any) error {
	return fmt.Errorf("%s is %w at byte %d, where offset %d is due: %w", w.log.dir.path(w.log.name), ErrDamaged, w.pos, w.next, fmt.Errorf(format, args...))
}
