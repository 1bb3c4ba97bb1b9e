package uploader

import (
	"context"
	"errors"
	"fmt"

	"github.com/tierd-io/tierd/internal/broker"
	"github.com/tierd-io/tierd/metadata"
)

// cluster is what the uploader asks of Kafka. Every call goes to one broker.
type cluster interface {
	Identify(ctx context.Context, node int32) (string, error)
	Topics(ctx context.Context, node int32, names []string) (map[string]broker.Topic, error)
	Configs(ctx context.Context, node int32, names []string) (map[string]broker.Config, error)
	Offsets(ctx context.Context, node int32, of []broker.Replica) (map[broker.Replica]broker.Offsets, error)
	DeleteRecords(ctx context.Context, node int32, r broker.Replica, before int64) error
	Positions(ctx context.Context, topic string) (map[int32][]broker.Position, error)
}

// sighting is what the broker says of one partition.
type sighting struct {
	// err means that nothing below may be relied on.
	err error
	// gone means that the broker has no topic of this name and ID.
	gone  bool
	leads bool
	epoch int32
	// The rest is known only where the partition is hosted, and decided only where it is led.
	rules       rules
	description metadata.Description
	decided     metadata.Range
}

// ask describes partitions with three requests, however many there are. Hosted
// says which of them have a directory on this broker.
func (u *Uploader) ask(ctx context.Context, hosted map[metadata.Partition]bool) (map[metadata.Partition]sighting, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	topics, err := u.cluster.Topics(ctx, u.node, topicNames(hosted, false))
	if err != nil {
		return nil, err
	}
	configs, err := u.cluster.Configs(ctx, u.node, topicNames(hosted, true))
	if err != nil {
		return nil, err
	}
	sightings := make(map[metadata.Partition]sighting, len(hosted))
	described := map[string]sighting{}
	var led []broker.Replica
	for p, here := range hosted {
		s := u.place(p, topics[p.Topic])
		if s.leads = s.leads && here; s.err == nil && !s.gone && here {
			d, ok := described[p.Topic]
			if !ok {
				d = u.describe(p.Topic, topics[p.Topic], configs[p.Topic])
				described[p.Topic] = d
			}
			s.err, s.rules, s.description = d.err, d.rules, d.description
		}
		if sightings[p] = s; s.err == nil && s.leads {
			led = append(led, replica(p, s.epoch))
		}
	}
	offsets, err := u.cluster.Offsets(ctx, u.node, led)
	if err != nil {
		return nil, err
	}
	for p, s := range sightings {
		if s.err == nil && s.leads {
			s.decided, s.err = decidedOffsets(offsets, replica(p, s.epoch))
			sightings[p] = s
		}
	}
	return sightings, nil
}

func topicNames(hosted map[metadata.Partition]bool, onlyHosted bool) []string {
	var names []string
	seen := map[string]bool{}
	for p, here := range hosted {
		if !seen[p.Topic] && (here || !onlyHosted) {
			names, seen[p.Topic] = append(names, p.Topic), true
		}
	}
	return names
}

func replica(p metadata.Partition, epoch int32) broker.Replica {
	return broker.Replica{Topic: p.Topic, Index: p.Index, Epoch: epoch}
}

// place says who leads a partition. Only a definite answer makes it gone.
func (u *Uploader) place(p metadata.Partition, topic broker.Topic) sighting {
	leadership, known := topic.Partitions[p.Index]
	switch {
	case errors.Is(topic.Err, broker.ErrNoTopic):
		return sighting{gone: true}
	case topic.Err != nil:
		return sighting{err: topic.Err}
	case topic.ID == metadata.ID{}:
		return sighting{err: errors.New("the broker gives no topic ID; tierd needs inter.broker.protocol.version 2.8 or later")}
	case topic.ID != p.TopicID:
		return sighting{gone: true}
	case !known:
		return sighting{err: errors.New("the broker's metadata lacks the partition")}
	}
	return sighting{leads: leadership.Leader == u.node, epoch: leadership.Epoch}
}

func (u *Uploader) describe(name string, topic broker.Topic, config broker.Config) sighting {
	if config.Err != nil {
		return sighting{err: config.Err}
	}
	rules, err := u.cfg.Policy.rulesFor(name, config)
	description := metadata.Description{Partitions: int32(len(topic.Partitions)), Configs: config.Overrides} //nolint:gosec // Kafka's own count
	return sighting{err: err, rules: rules, description: description}
}

func decidedOffsets(offsets map[broker.Replica]broker.Offsets, r broker.Replica) (metadata.Range, error) {
	o, ok := offsets[r]
	if !ok {
		return metadata.Range{}, errors.New("the broker gave no offsets")
	}
	return metadata.Range{Start: o.LogStart, End: o.Stable}, o.Err
}

// errMoved means that a step's premise changed under it. Nothing has gone wrong.
var errMoved = errors.New("the partition's leader, topic or settings have changed")

// stillLeads confirms that the log on disk is the one that s was made from: the
// same topic on the broker and on disk, led here at the same epoch throughout.
func (w *worker) stillLeads(ctx context.Context, s *situation) (sighting, error) {
	u, p := w.uploader, w.partition
	sightings, err := u.ask(ctx, map[metadata.Partition]bool{p: true})
	if err != nil {
		return sighting{}, err
	}
	seen := sightings[p]
	if seen.err != nil {
		return seen, seen.err
	}
	if !seen.leads || seen.epoch != s.epoch {
		return seen, errMoved
	}
	// The offsets were asked for by name, and a topic made again passes at epoch 0.
	if err := w.sameTopicOnDisk(); err != nil {
		return seen, err
	}
	return seen, nil
}

func (w *worker) sameTopicOnDisk() error {
	id, err := w.duty.replica.TopicID()
	if err != nil {
		return fmt.Errorf("read the topic ID: %w", err)
	}
	if id != w.partition.TopicID {
		return errMoved
	}
	return nil
}
