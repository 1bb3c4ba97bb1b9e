package uploader

import (
	"maps"
	"slices"

	"github.com/tierd-io/tierd/metadata"
)

// dueNote returns the first note that the record lacks.
func (p *planner) dueNote() (metadata.Note, bool) {
	note := p.state.NewNote(p.epoch)
	if p.deleted {
		return note, false
	}
	recorded := p.state.Newest(metadata.TopicNote).Topic
	wanted := p.description
	wanted.Retention = p.out.remote.retention()
	switch {
	case len(p.history) > 0 && !slices.Equal(p.history, p.state.History()):
		note.History = p.history
	case recorded == nil || recorded.Partitions != wanted.Partitions || recorded.Retention != wanted.Retention || !maps.Equal(recorded.Configs, wanted.Configs):
		note.Topic = &wanted
	default:
		note.Gap = p.newGap()
	}
	return note, note.Kind() != ""
}

// newGap returns offsets that left the broker uncopied and are not yet on record.
func (p *planner) newGap() *metadata.Range {
	// A topic that left tiering loses nothing. But the end of its emptied log
	// is recorded, since only that can link a later history to its archive.
	if p.rules.notTiered != "" && (!p.decided.Empty() || len(p.layout.Pieces) == 0) {
		return nil
	}
	below := metadata.Range{Start: p.firstStart, End: p.copyable().Start}
	if p.layout.Floor > 0 {
		below.Start = p.layout.Floor
	}
	if len(p.layout.Pieces) > 0 {
		below.Start = min(below.Start, p.layout.Pieces[0].Start)
	}
	// Where objects were destroyed, the copy did not come too late.
	explained := slices.Clone(p.layout.Gaps)
	for _, stray := range p.strays {
		explained = append(explained, stray.Offsets)
	}
	for _, u := range p.unreadable {
		explained = append(explained, u.segment.Offsets)
	}
	for _, misfit := range p.layout.Misfits {
		if misfit.Unproven {
			below.Start = min(below.Start, misfit.Start)
			explained = append(explained, misfit.Range)
		}
	}
	for _, missing := range p.layout.Missing(below) {
		if rest := missing.Without(explained...); len(rest) > 0 {
			return &rest[0]
		}
	}
	return nil
}

// prune drops obsolete notes, and the last notes of a deleted topic's empty archive.
func (p *planner) prune() {
	notes := p.state.Obsolete()
	left := len(p.state.Segments) + len(p.view.Open) + len(p.view.Abandoned) + len(p.view.Deleting) + len(p.strays) + len(p.unreadable)
	// A broker that has not yet heard of a new topic also calls it unknown.
	if p.deleted && left == 0 && p.watched(timer{what: "deleted"}) >= p.abandonAfter {
		notes = p.state.Notes
	}
	if len(notes) > 0 {
		p.do(step{action: prune, notes: notes})
	}
}
