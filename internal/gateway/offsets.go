package gateway

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/tierd-io/tierd/internal/archive"
	"github.com/tierd-io/tierd/metadata"
)

// The timestamps with which ListOffsets asks for something other than a time,
// and for which the archive matters.
const (
	earliestOffset   = -2
	largestTimestamp = -3
	latestTiered     = -5
	earliestPending  = -6
)

const (
	unknownOffset = -1
	// lookupsAtOnce bounds the chunks that one request has in memory.
	lookupsAtOnce = 8
)

// lookup corrects one partition of a reply from the archive.
type lookup struct {
	key partitionKey
	// code is the partition's error code in the reply.
	code *int16
	// needed reports whether the broker's log start leaves the answer in doubt.
	needed  func(at located) bool
	correct func(ctx context.Context, at located, layout *metadata.Layout) error
}

// lookUp runs lookups against a catalog that has caught up. There is no error
// that every client retries, so it waits a while before it gives one.
func (c *conn) lookUp(ctx context.Context, lookups []lookup) error {
	keys := make([]partitionKey, len(lookups))
	for i, l := range lookups {
		keys[i] = l.key
	}
	found, err := c.locate(keys)
	if err != nil {
		return err
	}
	since := time.Now()
	ctx, cancel := context.WithTimeout(ctx, c.g.lookup)
	defer cancel()
	var due []lookup
	for _, l := range lookups {
		if at, ok := found[l.key]; !ok {
			*l.code = kerr.LeaderNotAvailable.Code
		} else if l.needed(at) {
			c.g.tiers.prepare(at)
			due = append(due, l)
		}
	}
	var group errgroup.Group
	group.SetLimit(lookupsAtOnce)
	for _, l := range due {
		group.Go(func() error {
			return guard(ctx, func(ctx context.Context) error {
				c.g.runLookup(ctx, l, found[l.key], since)
				return nil
			})
		})
	}
	return group.Wait()
}

func (g *Gateway) runLookup(ctx context.Context, l lookup, at located, since time.Time) {
	try := func(since time.Time) error {
		layout, err := g.tiers.settle(ctx, at, since)
		if err != nil {
			return err
		}
		return l.correct(ctx, at, layout)
	}
	for {
		err := try(since)
		if errors.Is(err, archive.ErrMissing) {
			err = g.retryMissing(ctx, at.Partition, try)
		}
		if err == nil {
			return
		}
		if sleep(ctx, retryAfter); ctx.Err() != nil {
			if *l.code = kerr.LeaderNotAvailable.Code; isDamage(err) {
				*l.code = kerr.InvalidRecord.Code
			}
			g.metrics.lookupsFailed.Inc()
			g.log.Warn("cannot look up an offset in the archive", zap.Stringer("partition", at.Partition), zap.Error(err))
			return
		}
		if isDamage(err) {
			since = time.Now() // the segment may just have been replaced
		}
	}
}

// listOffsets finishes a ListOffsets of v0 to v11. It leaves v0 alone, whose
// clients cannot read record batches.
func (c *conn) listOffsets(ctx context.Context, req *kmsg.ListOffsetsRequest) error {
	resp := &kmsg.ListOffsetsResponse{Version: req.Version}
	if err := c.receive(resp); err != nil {
		return err
	}
	if req.Version == 0 || req.ReplicaID >= 0 {
		return c.reply(resp)
	}
	asked := map[partitionKey]int64{}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			asked[partitionKey{topicKey{name: t.Topic}, p.Partition}] = p.Timestamp
		}
	}
	var lookups []lookup
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			p := &t.Partitions[i]
			key := partitionKey{topicKey{name: t.Topic}, p.Partition}
			if l, ok := c.offsetLookup(key, asked[key], p); ok {
				lookups = append(lookups, l)
			}
		}
	}
	if err := c.lookUp(ctx, lookups); err != nil {
		return err
	}
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			if p := &t.Partitions[i]; p.ErrorCode != 0 {
				p.Offset, p.Timestamp, p.LeaderEpoch = unknownOffset, -1, -1
			}
		}
	}
	return c.reply(resp)
}

// offsetLookup reports false if the broker's answer stands whatever the archive holds.
func (c *conn) offsetLookup(key partitionKey, timestamp int64, p *kmsg.ListOffsetsResponseTopicPartition) (lookup, bool) {
	ofArchive := timestamp == latestTiered || timestamp == earliestPending
	below := timestamp >= 0 || timestamp == largestTimestamp || timestamp == earliestOffset && p.Offset > 0
	return lookup{
		key: key, code: &p.ErrorCode,
		needed: func(at located) bool { return ofArchive || at.start > 0 },
		correct: func(ctx context.Context, at located, layout *metadata.Layout) error {
			found, ok, err := c.g.findOffset(ctx, at, layout, timestamp, p)
			if ok && err == nil {
				p.Offset, p.Timestamp, p.LeaderEpoch = found.Offset, found.Timestamp, found.Epoch
			}
			return err
		},
	}, p.ErrorCode == 0 && (ofArchive || below)
}

// findOffset returns the archive's answer, if it is better than the broker's.
func (g *Gateway) findOffset(
	ctx context.Context, at located, layout *metadata.Layout, timestamp int64, local *kmsg.ListOffsetsResponseTopicPartition,
) (archive.Found, bool, error) {
	trimmed := metadata.Range{Start: layout.Earliest(at.start), End: at.start}
	position := func(offset int64) archive.Found {
		return archive.Found{Offset: offset, Timestamp: -1, Epoch: layout.History.At(offset)}
	}
	switch {
	case timestamp == latestTiered:
		return position(layout.End() - 1), len(layout.Pieces) > 0, nil
	case timestamp == earliestPending:
		return position(max(layout.End(), at.start)), len(layout.Pieces) > 0, nil
	case trimmed.Empty():
		return archive.Found{}, false, nil
	case timestamp == earliestOffset:
		return position(trimmed.Start), true, nil
	}
	release, err := g.archived.take(ctx, chunkBytes)
	if err != nil {
		return archive.Found{}, false, err
	}
	defer release()
	if timestamp == largestTimestamp {
		found, ok, err := g.opts.Archive.LargestTimestamp(ctx, at.Partition, layout, trimmed)
		return found, ok && found.Timestamp >= local.Timestamp, err
	}
	return g.opts.Archive.OffsetForTime(ctx, at.Partition, layout, trimmed, timestamp)
}
