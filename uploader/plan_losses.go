package uploader

import (
	"fmt"
	"maps"
	"slices"

	"github.com/tierd-io/tierd/metadata"
)

// reportLosses raises the alarms that stand as long as their cause does.
func (p *planner) reportLosses() {
	if n := len(p.layout.Gaps); n > 0 && p.rules.notTiered == "" {
		p.warn(WarnGap, fmt.Sprintf("offsets %s left the broker before they were copied (%d gaps in all); consumers reach only what follows, and `tierd cat` the rest",
			p.layout.Gaps[n-1], n))
	}
	for _, u := range p.unreadable {
		p.warn(WarnDamaged, fmt.Sprintf("the store holds a segment that cannot be taken in: %v", u.err))
	}
	p.reportMisfits(false, WarnSuperseded, "were lost by the cluster, which used their offsets again")
	p.reportMisfits(true, WarnUnproven, "cannot be linked to the broker's log")
}

// reportMisfits raises one alarm for each lost branch, with the epoch that brings all of it back.
func (p *planner) reportMisfits(unproven bool, kind WarningKind, what string) {
	spans := map[int32]metadata.Range{}
	for _, m := range p.layout.Misfits {
		if m.Unproven == unproven {
			spans[m.Epoch] = widen(spans[m.Epoch], m.Range)
		}
	}
	for _, epoch := range slices.Backward(slices.Sorted(maps.Keys(spans))) {
		span, ok := spans[epoch]
		if !ok {
			continue
		}
		branch := p.state.AsOf(epoch)
		for earlier, r := range spans {
			if earlier < epoch && branch.Span(earlier).Intersect(r) == r {
				span = widen(span, r)
				delete(spans, earlier)
			}
		}
		p.warn(kind, fmt.Sprintf("archived offsets %s %s; they are kept but not served. `tierd cat %s --as-of-epoch %d` reads them, and restore takes the same flags",
			span, what, p.selector(), epoch))
	}
}

func widen(r, other metadata.Range) metadata.Range {
	if r.Empty() {
		return other
	}
	return metadata.Range{Start: min(r.Start, other.Start), End: max(r.End, other.End)}
}
