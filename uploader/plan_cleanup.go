package uploader

import (
	"fmt"
	"slices"

	"github.com/tierd-io/tierd/metadata"
)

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
