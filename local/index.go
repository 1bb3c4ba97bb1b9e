package local

import (
	"encoding/binary"
	"math"
	"sort"

	"github.com/tierd-io/tierd/internal/batch"
)

// An .index entry is an int32 offset, relative to the segment's base, and an
// int32 position. A .timeindex entry is the largest int64 timestamp so far and
// the relative offset that has it.
const (
	indexEntrySize     = 8
	timeIndexEntrySize = 12
)

// index is an .index or .timeindex file without its zero padding. Its entries
// are hints: one that is unreadable or that the log does not confirm is unused.
type index struct {
	file      *file
	entrySize int
	count     int
}

func (w *walker) openIndex(suffix string, entrySize int) *index {
	f, err := w.log.dir.open(w.segment.file(suffix))
	if err != nil {
		return &index{}
	}
	x := &index{file: f, entrySize: entrySize}
	x.count = sort.Search(int(f.size)/entrySize, func(i int) bool { return allZero(x.entry(i)) })
	return x
}

func (x *index) entry(i int) []byte {
	raw := make([]byte, x.entrySize)
	if x.file.read(raw, int64(i*x.entrySize)) != nil {
		clear(raw)
	}
	return raw
}

func (x *index) close() {
	if x != nil && x.file != nil {
		x.file.close()
	}
}

func (w *walker) indexCount() int {
	if w.offsets == nil {
		w.offsets = w.openIndex(indexSuffix, indexEntrySize)
	}
	return w.offsets.count
}

func (w *walker) indexEntry(i int) (offset, pos int64) {
	raw := w.offsets.entry(i)
	return w.segment.Base + int64(binary.BigEndian.Uint32(raw)), int64(binary.BigEndian.Uint32(raw[4:]))
}

// indexed returns the header at an entry's position, if the batches from there
// lead to the entry's offset. A follower may index several batches as one.
func (w *walker) indexed(i int) (first batch.Header, at place, ok bool) {
	if i < 0 || i >= w.indexCount() {
		return first, at, false
	}
	offset, pos := w.indexEntry(i)
	if pos >= w.log.size {
		return first, at, false
	}
	defer func(was place) { w.place = was }(w.place)
	w.place = place{pos: pos, next: w.segment.Base}
	first, err := w.step()
	last := first
	for err == nil && last.LastOffset() < offset {
		last, err = w.step()
	}
	return first, place{pos: pos, next: first.BaseOffset}, err == nil && last.BaseOffset <= offset
}

// skip moves forward to the position of entry i, or else of the one before it,
// if that is confirmed and its batch is acceptable.
func (w *walker) skip(i int, acceptable func(batch.Header) bool) {
	for _, i := range []int{i, i - 1} {
		if h, at, ok := w.indexed(i); ok && at.pos > w.pos && acceptable(h) {
			w.place = at
			return
		}
	}
}

// skipToward moves forward, but not beyond the batch that holds or follows offset.
func (w *walker) skipToward(offset int64) {
	if offset <= w.next {
		return
	}
	i := sort.Search(w.indexCount(), func(i int) bool {
		indexed, _ := w.indexEntry(i)
		return indexed >= offset
	})
	w.skip(min(i, w.indexCount()-1), func(h batch.Header) bool { return h.BaseOffset <= offset })
}

// skipWhile moves forward over batches that satisfy same, which must hold for
// the start of the file and never again once it has failed.
func (w *walker) skipWhile(same func(batch.Header) bool) {
	w.skip(sort.Search(w.indexCount(), func(i int) bool {
		h, _, ok := w.indexed(i)
		return !ok || !same(h)
	})-1, same)
}

// skipIndexedTimes moves forward over the batches that the time index has seen
// and returns their largest timestamp, or -1.
func (w *walker) skipIndexedTimes() int64 {
	if w.log.size <= windowSize {
		return -1
	}
	// The broker writes the offset index first, so it is read first.
	start := w.place
	w.skipToward(math.MaxInt64)
	end := w.place
	lastIndexed, endErr := w.step()
	w.place = start

	times := w.openIndex(timeIndexSuffix, timeIndexEntrySize)
	defer times.close()
	if times.count == 0 {
		return -1
	}
	raw := times.entry(times.count - 1)
	largest, offset := int64(binary.BigEndian.Uint64(raw)), w.segment.Base+int64(binary.BigEndian.Uint32(raw[8:]))
	if !w.stepTo(offset, largest) {
		w.place = start
		return -1
	}
	// A later batch with a later time shows that the time index lags.
	if end.pos > w.pos && endErr == nil && lastIndexed.MaxTimestamp <= largest {
		w.place = end
	}
	return largest
}

// stepTo moves over the batch that holds offset and reports whether it has that timestamp.
func (w *walker) stepTo(offset, timestamp int64) bool {
	if offset < w.next {
		w.place = place{next: w.segment.Base}
	}
	w.skipToward(offset)
	h, err := w.step()
	for err == nil && h.LastOffset() < offset {
		h, err = w.step()
	}
	return err == nil && h.MaxTimestamp == timestamp
}

// indexedBeyondEnd finds the sign of a closed file that was cut between two batches.
func (w *walker) indexedBeyondEnd() (offset int64, ok bool) {
	if w.indexCount() == 0 {
		return 0, false
	}
	offset, pos := w.indexEntry(w.indexCount() - 1)
	return offset, pos >= w.log.size && offset >= w.next && offset < w.segment.Next
}
