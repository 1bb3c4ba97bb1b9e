package metadata

import (
	"fmt"
	"slices"
)

// mark is what a ledger keeps of one record: its event above its nonce.
type mark uint64

// usualMarks are those of a segment's whole life. Room for so many stays on the stack.
const usualMarks = 4

func (m mark) event() Event  { return Event(m >> nonceBits) } //nolint:gosec // eight bits remain
func (m mark) nonce() uint64 { return uint64(m) & (1<<nonceBits - 1) }

// stateAfter depends on a segment's marks alone, so following the log and
// replaying it after compaction agree.
func stateAfter(marks []mark) Event {
	var state Event
	for _, m := range marks {
		state = state.then(m.event())
	}
	return state
}

// entry is a segment and the first of its marks, or zeros. Two are all that a
// finished segment has, and they make it one allocation of 128 bytes.
type entry struct {
	segment Segment
	marks   [2]mark
}

// memo is a record about anything but a segment.
type memo struct {
	subject ID
	mark    mark
	payload payload
	err     error
}

// ledger is what the log says of one partition.
type ledger struct {
	segments map[ID]*entry
	// moreMarks are those that do not fit in their entry.
	moreMarks map[ID][]mark
	memos     []memo
	view      *View // nil after a change
}

// appendMarks appends those of a segment's records that have no tombstone, oldest first.
func (l *ledger) appendMarks(dst []mark, e *entry) []mark {
	for _, m := range e.marks {
		if m != 0 {
			dst = append(dst, m)
		}
	}
	return append(dst, l.moreMarks[e.segment.ID]...)
}

// put files e with its marks. With none, the segment is forgotten.
func (l *ledger) put(e *entry, marks []mark) {
	id := e.segment.ID
	e.marks = [2]mark{}
	delete(l.moreMarks, id)
	if more := marks[copy(e.marks[:], marks):]; len(more) > 0 {
		l.moreMarks[id] = slices.Clone(more)
	}
	if l.segments[id] = e; len(marks) == 0 {
		delete(l.segments, id)
	}
}

func newLedger() *ledger { return &ledger{segments: map[ID]*entry{}, moreMarks: map[ID][]mark{}} }

func (l *ledger) empty() bool { return len(l.segments) == 0 && len(l.memos) == 0 }

func (l *ledger) apply(key recordKey, value []byte) {
	l.view = nil
	l.drop(key)
	if value == nil {
		return
	}
	event, p, err := decodePayload(value, key.subject)
	m := mark(uint64(event)<<nonceBits | key.nonce)
	if event == unreadable || event >= noted {
		if err != nil {
			err = fmt.Errorf("%s: metadata record %s cannot be read: %w", key.partition, key.bytes(), err)
		}
		l.memos = append(l.memos, memo{key.subject, m, p, err})
		return
	}
	e, marks := l.segments[key.subject], make([]mark, 0, usualMarks)
	if e != nil {
		marks = l.appendMarks(marks, e)
	}
	// Views point at the old description, so it must not change in place.
	if e == nil || event == CopyFinished || event == Adopted {
		e = &entry{segment: *p.Segment}
	}
	l.put(e, append(marks, m))
}

func (l *ledger) drop(key recordKey) {
	l.memos = slices.DeleteFunc(l.memos, func(m memo) bool { return m.subject == key.subject && m.mark.nonce() == key.nonce })
	if e := l.segments[key.subject]; e != nil {
		marks := l.appendMarks(make([]mark, 0, usualMarks), e)
		l.put(e, slices.DeleteFunc(marks, func(m mark) bool { return m.nonce() == key.nonce }))
	}
}
