package uploader

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/tierd-io/tierd/metadata"
)

// timer names a condition whose duration matters. Timers live in one process
// and start again with each leader epoch, so they never compare two clocks and
// err only toward keeping data.
type timer struct {
	what    string
	segment metadata.ID
	value   int64
}

// decision is what to do about a situation, and what to say of it.
type decision struct {
	// steps do not depend on each other: if one fails, the next may still run.
	steps    []step
	waiting  []string
	warnings []Warning
	timers   map[timer]time.Time
	// soon asks for another look before the next scan.
	soon bool
	// remote is the retention in force.
	remote limits
	// lagBytes is due to be copied, and has been for lag.
	lagBytes int64
	lag      time.Duration
	// headroom is the time until the broker deletes something uncopied, or -1.
	headroom time.Duration
}

// planner carries a plan in the making.
type planner struct {
	*situation
	out decision
}

// plan decides what a partition needs. It reads only its argument and changes nothing.
func plan(s *situation) decision {
	p := &planner{s, decision{timers: map[timer]time.Time{}, headroom: -1}}
	p.retentionInForce()
	p.cleanUp()
	p.expire()
	if !s.deleted && s.rules.notTiered == "" {
		if p.now.Before(p.trimRestsUntil) {
			p.copy()
			p.trim()
		} else {
			p.trim()
			p.copy()
		}
		p.watchBroker()
	}
	p.prune()
	p.reportLosses()
	// What the other steps rely on is recorded before any of them runs.
	if note, due := p.dueNote(); due {
		p.out.steps = []step{{action: record, notes: []metadata.Note{note}}}
	}
	if reason := p.distrust(); reason != "" {
		p.out.steps, p.out.waiting = nil, []string{reason}
	}
	return p.out
}

func (p *planner) do(s step) { p.out.steps = append(p.out.steps, s) }

// warn adds a warning, unless there are enough already to show what is wrong.
func (p *planner) warn(kind WarningKind, message string) {
	const most = 8
	if n := len(p.out.warnings); n >= most && p.out.warnings[n-most].Kind == kind {
		return
	}
	p.out.warnings = append(p.out.warnings, Warning{kind, p.partition.String() + ": " + message})
}

// watched returns how long the condition has held in every plan.
func (p *planner) watched(t timer) time.Duration {
	since, ok := p.timers[t]
	if !ok {
		since = p.now
	}
	p.out.timers[t] = since
	return p.now.Sub(since)
}

// distrust says why this sidecar must not act on what it sees, if it must not.
func (p *planner) distrust() string {
	if p.deleted {
		return ""
	}
	if n := len(p.state.Notes); n > 0 && p.state.Notes[n-1].LeaderEpoch > p.epoch {
		return fmt.Sprintf("the broker to learn of leader epoch %d; it still leads at epoch %d", p.state.Notes[n-1].LeaderEpoch, p.epoch)
	}
	if n := len(p.history); n > 0 && p.history[n-1].Number > p.epoch {
		return fmt.Sprintf("a fresh look: the log has leader epoch %d, and the broker answered for epoch %d", p.history[n-1].Number, p.epoch)
	}
	return p.shrunk()
}

// shrunk holds a partition whose log was seen to end below its own archive with
// no new epoch to tell the two apart. The hold outlasts the log's regrowth,
// whose records would pass for archived or expired ones.
func (p *planner) shrunk() string {
	seen := timer{what: "shrunk", value: int64(p.history.At(math.MaxInt64))}
	if _, before := p.timers[seen]; !before && p.layout.End() <= p.files[len(p.files)-1].offsets.End {
		return ""
	}
	p.watched(seen)
	reason := fmt.Sprintf("the log was cut below offset %d, where its archive ends: %v", p.layout.End(), errDiverged)
	p.warn(WarnSuperseded, reason)
	return "an operator: " + reason
}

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

// cleanUp deals with attempts that did not finish and segments that are replaced.
func (p *planner) cleanUp() {
	unsettled := slices.Clone(p.halves)
	for _, open := range p.view.Open {
		if waited := p.watched(timer{what: "open", segment: open.ID}); open.LeaderEpoch < p.epoch || waited >= p.abandonAfter {
			unsettled = append(unsettled, open)
		}
	}
	for _, stray := range p.strays {
		if lost := p.lostOf(stray.Offsets); len(lost) > 0 {
			p.warn(WarnDamaged, fmt.Sprintf("offsets %s are lost: %s has only one of its two objects; put the other back, or accept the loss with `%s`",
				lost[0], stray, p.purgeCommand(lost[0].End)))
		} else {
			unsettled = append(unsettled, stray)
		}
	}
	if len(unsettled) > 0 {
		p.do(step{action: settle, segments: unsettled})
	}
	if len(p.broken) > 0 {
		p.mend()
	}
}

// lostOf returns the offsets of r that neither the broker, the archive nor a gap accounts for.
func (p *planner) lostOf(r metadata.Range) []metadata.Range {
	if !p.deleted {
		r.End = min(r.End, p.copyable().Start)
	}
	var lost []metadata.Range
	for _, missing := range p.sound.Missing(r) {
		lost = append(lost, missing.Without(p.sound.Gaps...)...)
	}
	return lost
}

// mend removes a broken segment once others hold all its offsets. Until then it
// stays, so that a reader gets an error and not a skip.
func (p *planner) mend() {
	dead, misfit := idSet(p.layout.Dead), map[metadata.ID]bool{}
	for _, m := range p.layout.Misfits {
		misfit[m.Segment.ID] = true
	}
	var replaced, remaining []*metadata.Segment
	for _, segment := range p.state.Segments {
		switch {
		case p.broken[segment.ID] == nil || dead[segment.ID]:
		case !misfit[segment.ID] && len(p.sound.Missing(segment.Offsets)) == 0:
			replaced = append(replaced, segment)
		default:
			remaining = append(remaining, segment)
		}
	}
	if len(replaced) > 0 {
		p.do(step{action: replace, segments: replaced[:1]})
	}
	if len(remaining) == 0 {
		return
	}
	first := remaining[0]
	way := "what the broker still has of it is copied again"
	if lost := p.lostOf(first.Offsets); len(lost) > 0 {
		way = fmt.Sprintf("offsets %s are lost; put the object back, or accept the loss with `%s`", lost[0], p.purgeCommand(lost[0].End))
	}
	if more := len(remaining) - 1; more > 0 {
		way += fmt.Sprintf("; `tierd verify` names %d more such segments", more)
	}
	p.warn(WarnDamaged, fmt.Sprintf("%v; %s", p.broken[first.ID], way))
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
