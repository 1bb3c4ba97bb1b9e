package uploader

import (
	"fmt"
	"slices"
	"time"

	"github.com/tierd-io/tierd/metadata"
)

// maxRemovals bounds one step, so that a mass expiry takes turns with copies.
const maxRemovals = 100

// retentionInForce lets a longer retention count at once, and a shorter one
// only after it has been seen for the whole change delay.
func (p *planner) retentionInForce() {
	recorded := p.state.Newest(metadata.TopicNote).Topic
	switch {
	case recorded == nil && p.deleted:
		p.out.remote = noLimits("no retention was recorded")
	case recorded == nil:
		p.out.remote = p.rules.remote
	case p.deleted || p.rules.frozen:
		const origin = "recorded while the topic was tiered"
		p.out.remote = limits{Limit{recorded.Retention.Ms, origin}, Limit{recorded.Retention.Bytes, origin}}
	default:
		p.out.remote = limits{p.delayed("ms", p.rules.remote.ms, recorded.Retention.Ms), p.delayed("bytes", p.rules.remote.bytes, recorded.Retention.Bytes)}
	}
}

func (p *planner) delayed(unit string, wanted Limit, recorded int64) Limit {
	if !shorter(wanted.Value, recorded) {
		return wanted
	}
	left := p.policy.ChangeDelay - p.watched(timer{what: unit, value: wanted.Value})
	if left <= 0 {
		return wanted
	}
	p.warn(WarnRetention, fmt.Sprintf("%s shortens the archive's retention from %d to %d %s; that takes effect in %s (remote.retention.change.delay.ms) unless it is put back",
		wanted.Origin, recorded, wanted.Value, unit, left.Round(time.Minute)))
	return Limit{recorded, "recorded; a shorter one is pending"}
}

// expire raises the floor over what retention removes, and deletes what lies under floors.
func (p *planner) expire() {
	doomed := slices.Concat(p.view.Spent, p.view.Abandoned, p.view.Deleting, p.layout.Dead, p.expiredMisfits())
	if len(doomed) > 0 {
		p.do(step{action: remove, segments: doomed[:min(len(doomed), maxRemovals)]})
	}
	if floor := p.dueFloor(); floor > 0 {
		note := p.state.NewNote(p.epoch)
		note.Floor = metadata.NewFloor(p.history, floor)
		p.do(step{action: expire, notes: []metadata.Note{note}})
	}
}

// dueFloor returns the end of the last piece that the total retention removes, or 0.
func (p *planner) dueFloor() int64 {
	limit := p.out.remote.retention()
	var excess int64
	if limit.Bytes != unlimited {
		excess = p.totalBytes() - limit.Bytes
	}
	var floor int64
	for _, piece := range p.layout.Pieces {
		if !p.older(segmentTime(piece.Segment), limit.Ms) && (limit.Bytes == unlimited || piece.Size() > excess) {
			if p.older(piece.Segment.FileTime, limit.Ms) && piece.Segment.MaxTimestamp > p.now.UnixMilli() {
				p.warn(WarnRetention, fmt.Sprintf("%s has timestamps in the future, so as in Kafka neither it nor anything after it expires by time; `%s` removes it",
					piece.Segment, p.purgeCommand(piece.End)))
			}
			break
		}
		floor, excess = piece.End, excess-piece.Size()
	}
	return floor
}

// totalBytes counts each offset once: archived, or local and not yet copied.
func (p *planner) totalBytes() int64 {
	var total int64
	for _, piece := range p.layout.Pieces {
		total += piece.Size()
	}
	for _, f := range p.files {
		for _, missing := range p.layout.Missing(metadata.Range{Start: max(f.Base, p.decided.Start), End: f.offsets.End}) {
			total += f.share(missing)
		}
	}
	return total
}

// expiredMisfits returns the segments with nothing good in them that are past
// time retention, and of which the alarm has stood for the change delay.
func (p *planner) expiredMisfits() []*metadata.Segment {
	if len(p.layout.Misfits) == 0 {
		return nil
	}
	keep := map[metadata.ID]bool{}
	for _, piece := range slices.Concat(p.layout.Pieces, p.layout.Spares) {
		keep[piece.Segment.ID] = true
	}
	var expired []*metadata.Segment
	for _, misfit := range p.layout.Misfits {
		segment := misfit.Segment
		alarmed := p.watched(timer{what: "misfit", segment: segment.ID})
		if !keep[segment.ID] && alarmed >= p.policy.ChangeDelay && p.older(segmentTime(segment), p.out.remote.ms.Value) {
			expired, keep[segment.ID] = append(expired, segment), true
		}
	}
	return expired
}
