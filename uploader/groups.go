package uploader

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tierd-io/tierd/internal/broker"
)

// groupHold says since when the trim up to a border has been waiting for groups.
type groupHold struct {
	border int64
	since  time.Time
}

// holdSteps is how finely the wait for groups is measured.
const holdSteps = 32

func (w *worker) waitForGroups(ctx context.Context, s *situation, end int64) (int64, error) {
	if s.policy.ConsumerWait <= 0 || w.duty.disk.fuller(s.policy.DiskFullPercent) {
		return end, nil
	}
	positions, err := w.uploader.cluster.Positions(ctx, w.partition.Topic)
	var reason string
	end, w.holds, reason = spareGroups(s, end, positions[w.partition.Index], err, w.holds)
	return end, holdError(reason)
}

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
