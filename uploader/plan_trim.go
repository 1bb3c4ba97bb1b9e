package uploader

import (
	"fmt"
	"slices"
	"time"

	"github.com/tierd-io/tierd/internal/broker"
	"github.com/tierd-io/tierd/metadata"
)

// maxTrimPieces bounds the store requests behind one trim.
const maxTrimPieces = 64

// trim plans to move the log start to the highest border that is both due and archived.
func (p *planner) trim() {
	due := p.dueBorder()
	if due == 0 {
		return
	}
	safe := metadata.Range{Start: p.decided.Start, End: due}
	if missing := p.sound.Missing(safe); len(missing) > 0 {
		safe.End = p.borderBelow(missing[0].Start)
		if missing[0].Start < p.copyable().Start {
			p.out.waiting = append(p.out.waiting, fmt.Sprintf(
				"offsets %s, which are neither archived nor on this broker's disk; make another replica the leader, or delete them with kafka-delete-records.sh", missing[0]))
		}
	}
	if pieces := p.sound.Within(safe); len(pieces) > maxTrimPieces {
		if border := p.borderBelow(pieces[maxTrimPieces].Start); border > 0 {
			safe.End = border
		}
	}
	if !safe.Empty() {
		p.do(step{action: trim, offsets: safe, due: due})
	}
}

// dueBorder returns the end of the last file that local retention removes, or 0.
// Like the broker it goes oldest first and stops at the first survivor.
func (p *planner) dueBorder() int64 {
	limit := p.rules.local.retention()
	excess := p.localBytes() - limit.Bytes
	var border int64
	for _, f := range p.files {
		// One decided batch stays, to anchor the lineage.
		if f.active() || f.Next >= p.decided.End {
			break
		}
		written := f.brokerTime()
		if written > p.now.UnixMilli() {
			written = f.Modified.UnixMilli()
		}
		if !p.older(written, limit.Ms) && (limit.Bytes == unlimited || f.size > excess) {
			break
		}
		border, excess = f.Next, excess-f.size
	}
	return border
}

// groupHold says since when the trim up to a border has been waiting for groups.
type groupHold struct {
	border int64
	since  time.Time
}

// holdSteps is how finely the wait for groups is measured.
const holdSteps = 32

// spareGroups lowers a due trim to the slowest group that still reads the local
// log, but not below what has waited long enough. An error in asking counts as
// a group at the log start. It returns the new end, the holds, and their reason.
func spareGroups(s *situation, due int64, positions []broker.Position, askErr error, holds []groupHold) (int64, []groupHold, string) {
	slowest := broker.Position{Offset: due}
	for _, position := range positions {
		if position.Offset >= s.decided.Start && position.Offset < slowest.Offset {
			slowest = position
		}
	}
	who := fmt.Sprintf("group %q, which is at offset %d", slowest.Group, slowest.Offset)
	if askErr != nil {
		slowest.Offset, who = s.decided.Start, fmt.Sprintf("the groups' positions (%v)", askErr)
	}
	if slowest.Offset == due {
		return due, nil, ""
	}
	wait := s.policy.ConsumerWait
	holds = slices.DeleteFunc(slices.Clone(holds), func(h groupHold) bool { return s.borderBelow(h.border) == 0 })
	if n := len(holds); n == 0 || holds[n-1].border < due && s.now.Sub(holds[n-1].since) >= wait/holdSteps {
		holds = append(holds, groupHold{due, s.now})
	}
	end := slowest.Offset
	for _, h := range holds {
		if s.now.Sub(h.since) >= wait {
			end = max(end, min(h.border, due))
		}
	}
	return s.borderBelow(end), holds, fmt.Sprintf("%s; the trim goes ahead in %s (trim.consumer.wait.ms), or when the disk is %d%% full",
		who, (wait - s.now.Sub(holds[0].since)).Round(time.Second), s.policy.DiskFullPercent)
}
