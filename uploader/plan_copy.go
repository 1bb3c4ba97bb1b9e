package uploader

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tierd-io/tierd/metadata"
)

// overtakeShare is how much of the broker's retention uncopied data may use up
// before a warning. It lies above the half at which an idle segment is copied.
const overtakeShare = 0.6

// copy plans the oldest copy that is due, and measures the backlog.
func (p *planner) copy() {
	planned := false
	for _, f := range p.files {
		for _, missing := range p.sound.Missing(f.offsets.Intersect(p.copyable())) {
			overdue, due := p.overdue(f, missing)
			if !due {
				continue
			}
			if !planned {
				p.do(step{action: copying, offsets: missing, file: f})
				planned = true
			}
			p.out.lagBytes += f.share(missing)
			p.out.lag = max(p.out.lag, overdue)
		}
		if !f.active() && f.Next > p.decided.End {
			p.heldByStableOffset(f)
		}
	}
}

// overdue says whether the missing offsets of a file are due, and since when.
func (p *planner) overdue(f file, missing metadata.Range) (time.Duration, bool) {
	idle := p.now.Sub(f.Modified)
	if !f.active() && f.Next <= p.decided.End || missing.End < p.layout.End() || missing.Start < p.flushTo || p.sound != p.layout && missing.Start < p.layout.End() {
		return max(idle, 0), true
	}
	waited := max(p.watched(timer{what: "uncopied", value: missing.Start}), idle)
	if p.oldestUncopied >= 0 {
		// A batch came after the last copy, whatever its timestamp claims.
		arrived := p.oldestUncopied
		if n := len(p.layout.Pieces); n > 0 {
			arrived = max(arrived, p.layout.Pieces[n-1].Segment.FileTime)
		}
		waited = max(waited, p.now.Sub(time.UnixMilli(arrived)))
	}
	limit := p.policy.MaxDelay
	if ms := p.rules.broker.Ms; ms != unlimited {
		limit = time.Duration(min(limit.Milliseconds(), ms/2)) * time.Millisecond
		// The broker deletes an idle active segment without ever closing it.
		if p.older(f.brokerTime(), ms/2) {
			limit = 0
		}
	}
	limit = max(limit, p.pause)
	return waited - limit, waited >= limit
}

func (p *planner) heldByStableOffset(f file) {
	undecided := metadata.Range{Start: max(f.Base, p.decided.End), End: f.Next}
	p.out.lagBytes += f.share(undecided)
	p.out.lag = max(p.out.lag, p.now.Sub(f.Modified))
	if f.Base > p.decided.End {
		return
	}
	// Just after a roll the followers are a moment behind.
	p.out.soon = p.watched(timer{what: "undecided", value: f.Base}) < soonFor
	p.out.waiting = append(p.out.waiting, fmt.Sprintf(
		"the last stable offset to pass %d; it is at %d, held by an open transaction (see kafka-transactions.sh find-hanging) or by replicas that lag",
		f.Next, p.decided.End))
}

// watchBroker warns before the broker's own retention deletes uncopied data.
func (p *planner) watchBroker() {
	after := p.localBytes()
	for _, f := range p.files {
		after -= f.size
		missing := p.sound.Missing(f.offsets.Intersect(metadata.Range{Start: p.decided.Start, End: f.offsets.End}))
		if len(missing) == 0 {
			continue
		}
		used, setting := p.retentionUsed(f, after)
		if used >= overtakeShare {
			when := "soon"
			if p.out.headroom > 0 {
				when = humanize.RelTime(p.now, p.now.Add(p.out.headroom), "from now", "")
			}
			p.warn(WarnOvertake, fmt.Sprintf("the broker's %s will delete offsets %s %s, and they are not archived; mend what the partition waits for, or raise %[1]s",
				setting, missing[0], when))
		}
		return
	}
}

// retentionUsed returns how far a file, which later bytes follow, has come
// toward deletion by the broker and under which setting. It sets the headroom.
func (p *planner) retentionUsed(f file, later int64) (used float64, setting string) {
	nearer := func(seconds float64) {
		const never = 100 * 365 * 24 * 3600
		if left := time.Duration(max(min(seconds, never), 0) * float64(time.Second)); p.out.headroom < 0 || left < p.out.headroom {
			p.out.headroom = left
		}
	}
	if ms := p.rules.broker.Ms; ms != unlimited {
		age := float64(p.now.UnixMilli() - f.brokerTime())
		used, setting = age/float64(max(ms, 1)), "retention.ms"
		nearer((float64(ms) - age) / 1000)
	}
	if limit := p.rules.broker.Bytes; limit != unlimited && later > 0 {
		if share := float64(later) / float64(max(limit, 1)); share > used {
			used, setting = share, "retention.bytes"
		}
		// All the later bytes were written since the file was.
		nearer(p.now.Sub(f.Modified).Seconds() * float64(limit-later) / float64(later))
	}
	return used, setting
}
