package uploader

import (
	"fmt"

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
