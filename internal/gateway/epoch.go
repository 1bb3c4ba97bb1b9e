package gateway

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd-io/tierd/metadata"
)

// offsetForEpoch finishes an OffsetForLeaderEpoch of v0 to v4. A trim makes the
// broker forget epochs, and it then says that each ended at its log start. That
// would confirm a position which an election has discarded.
func (c *conn) offsetForEpoch(ctx context.Context, req *kmsg.OffsetForLeaderEpochRequest) error {
	resp := &kmsg.OffsetForLeaderEpochResponse{Version: req.Version}
	if err := c.receive(resp); err != nil {
		return err
	}
	if req.ReplicaID >= 0 {
		return c.reply(resp)
	}
	asked := map[partitionKey]kmsg.OffsetForLeaderEpochRequestTopicPartition{}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			asked[partitionKey{topicKey{name: t.Topic}, p.Partition}] = p
		}
	}
	var lookups []lookup
	for _, t := range resp.Topics {
		for i, p := range t.Partitions {
			key := partitionKey{topicKey{name: t.Topic}, p.Partition}
			if question, ok := asked[key]; ok && p.ErrorCode == 0 && p.EndOffset > 0 {
				lookups = append(lookups, c.epochLookup(key, question, &t.Partitions[i]))
			}
		}
	}
	if err := c.lookUp(ctx, lookups); err != nil {
		return err
	}
	return c.reply(resp)
}

func (c *conn) epochLookup(key partitionKey, asked kmsg.OffsetForLeaderEpochRequestTopicPartition, p *kmsg.OffsetForLeaderEpochResponseTopicPartition) lookup {
	return lookup{
		key: key, code: &p.ErrorCode,
		needed: func(at located) bool {
			if p.EndOffset <= at.start {
				return true
			}
			// The broker still has this part of the log, and knows it better than a
			// history from before the last election. But after a crash its epochs can
			// start above its log, so a history that knows the leader is heard.
			view, err := c.g.opts.Catalog.View(at.Partition)
			if err != nil || asked.CurrentLeaderEpoch < 0 {
				return false
			}
			_, end, ok := endOfEpoch(view.History(), asked.LeaderEpoch)
			return ok && end < p.EndOffset && view.History()[len(view.History())-1].Number >= asked.CurrentLeaderEpoch
		},
		correct: func(_ context.Context, _ located, layout *metadata.Layout) error {
			if epoch, end, ok := endOfEpoch(layout.History, asked.LeaderEpoch); ok && end <= p.EndOffset {
				p.LeaderEpoch, p.EndOffset = epoch, end
			}
			return nil
		},
	}
}

// endOfEpoch answers as a broker with the whole history would: the newest epoch
// up to the one asked for, and the offset at which the next one starts.
func endOfEpoch(h metadata.History, asked int32) (epoch int32, end int64, ok bool) {
	switch next := slices.IndexFunc(h, func(e metadata.Epoch) bool { return e.Number > asked }); next {
	case -1:
		return 0, 0, false
	case 0:
		return asked, h[0].Start, true
	default:
		return h[next-1].Number, h[next].Start, true
	}
}
