package uploader

import (
	"fmt"
	"math"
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
