package metadata

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
)

// mark is what a ledger keeps of one record: its event above its nonce.
type mark uint64

func (m mark) event() Event  { return Event(m >> nonceBits) } //nolint:gosec // eight bits remain
func (m mark) nonce() uint64 { return uint64(m) & (1<<nonceBits - 1) }

// entry is a segment and its records that have no tombstone, oldest first. Its
// state depends on those alone, so following the log and replaying it after
// compaction agree.
type entry struct {
	segment Segment
	marks   []mark
}

func (e *entry) state() Event {
	var state Event
	for _, m := range e.marks {
		state = state.then(m.event())
	}
	return state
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
	memos    []memo
	view     *View // nil after a change
}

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
	e := l.segments[key.subject]
	switch {
	case e == nil:
		e = &entry{segment: *p.Segment}
	case event == CopyFinished || event == Adopted:
		// Views point at the old description, so it must not change in place.
		e = &entry{segment: *p.Segment, marks: e.marks}
	}
	e.marks = append(e.marks, m)
	if l.segments == nil {
		l.segments = map[ID]*entry{}
	}
	l.segments[key.subject] = e
}

func (l *ledger) drop(key recordKey) {
	l.memos = slices.DeleteFunc(l.memos, func(m memo) bool { return m.subject == key.subject && m.mark.nonce() == key.nonce })
	if e := l.segments[key.subject]; e != nil {
		e.marks = slices.DeleteFunc(e.marks, func(m mark) bool { return m.nonce() == key.nonce })
		if len(e.marks) == 0 {
			delete(l.segments, key.subject)
		}
	}
}

// View is what the log said of a partition at one moment. It never changes.
type View struct {
	Partition Partition
	State
	// Open are attempts that have neither finished nor been abandoned.
	Open []*Segment
	// Abandoned and Deleting may still have objects in the store.
	Abandoned, Deleting []*Segment
	// Spent have nothing left to remove but their records.
	Spent []*Segment
	// Replays counts the times that the log had to be read again from its
	// start. When it changes, the log may have lost what the store still has.
	Replays int

	root   Root
	marks  map[ID][]mark // of everything but finished segments
	layout func() *Layout
}

// Empty reports whether the log holds nothing on the partition.
func (v *View) Empty() bool { return len(v.Segments) == 0 && len(v.marks) == 0 }

// Current returns the layout under the history in force.
func (v *View) Current() *Layout { return v.layout() }

func (l *ledger) snapshot(p Partition, replays int) (*View, error) {
	if l.view != nil {
		return l.view, nil
	}
	v := &View{Partition: p, Replays: replays, marks: map[ID][]mark{}}
	finished := make([]*Segment, 0, len(l.segments))
	for id, e := range l.segments {
		list := &v.Spent
		switch e.state() {
		case CopyFinished, Adopted:
			finished = append(finished, &e.segment)
			continue
		case CopyStarted:
			list = &v.Open
		case Abandoned:
			list = &v.Abandoned
		case DeleteStarted:
			list = &v.Deleting
		default:
		}
		*list, v.marks[id] = append(*list, &e.segment), slices.Clone(e.marks)
	}
	for _, list := range [][]*Segment{v.Open, v.Abandoned, v.Deleting, v.Spent} {
		slices.SortFunc(list, compareSegments)
	}
	notes, err := v.addMemos(l.memos)
	if err != nil {
		return nil, err
	}
	v.State = NewState(finished, notes)
	v.layout = sync.OnceValue(func() *Layout { return v.Layout(v.History()) })
	l.view = v
	return v, nil
}

func (v *View) addMemos(memos []memo) ([]Note, error) {
	var notes []Note
	var proposed, confirmed Root
	for _, m := range memos {
		switch m.mark.event() {
		case noted:
			if v.marks[m.subject] == nil {
				notes = append(notes, *m.payload.Note)
			}
		case archiveProposed:
			proposed = cmp.Or(proposed, *m.payload.Root)
		case archiveConfirmed:
			confirmed = cmp.Or(confirmed, Root{m.payload.Root.ID, m.payload.Root.Proposer, true})
		default:
			return nil, m.err
		}
		v.marks[m.subject] = append(v.marks[m.subject], m.mark)
	}
	v.root = cmp.Or(confirmed, proposed)
	return notes, nil
}
