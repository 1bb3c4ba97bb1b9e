package metadata

import (
	"cmp"
	"slices"
	"sync"
)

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
		list, marks := &v.Spent, l.appendMarks(make([]mark, 0, usualMarks), e)
		switch stateAfter(marks) {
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
		*list, v.marks[id] = append(*list, &e.segment), slices.Clone(marks)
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
