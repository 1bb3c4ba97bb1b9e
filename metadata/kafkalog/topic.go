package kafkalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd-io/tierd/internal/hedge"
	"github.com/tierd-io/tierd/metadata"
)

const recheckSettings = time.Minute

// place is where a shard is at one moment.
type place struct {
	approval
	partition, leader, epoch int32
}

// approval says that the settings of one life of the topic were found safe.
type approval struct {
	id         metadata.ID
	tombstones time.Duration // delete.retention.ms
	checked    time.Time
}

// locate finds a shard's leader. It asks every time, since only Metadata tells
// a topic that was made again from its predecessor.
func (l *Log) locate(ctx context.Context, shard int) (place, error) {
	if shard < 0 || shard >= metadata.Shards {
		return place{}, lasting("there are only %d shards", metadata.Shards)
	}
	topic, _, err := l.describe(ctx)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		topic, err = l.create(ctx)
	}
	if err != nil {
		return place{}, err
	}
	ok, err := l.approve(ctx, topic)
	if err != nil {
		return place{}, err
	}
	i := slices.IndexFunc(topic.Partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return int(p.Partition) == shard })
	if i < 0 {
		return place{}, errLeftOut
	}
	p := topic.Partitions[i]
	if p.Leader < 0 {
		return place{}, l.refusal(kerr.LeaderNotAvailable.Code, "")
	}
	return place{ok, p.Partition, p.Leader, p.LeaderEpoch}, nil
}

// describe asks any broker about the topic, and counts the live brokers.
func (l *Log) describe(ctx context.Context) (topic kmsg.MetadataResponseTopic, brokers int, err error) {
	resp, err := hedge.Do(ctx, func(ctx context.Context) (*kmsg.MetadataResponse, error) {
		req := kmsg.NewPtrMetadataRequest()
		req.AllowAutoTopicCreation = false
		req.Topics = []kmsg.MetadataRequestTopic{{Topic: &l.cfg.Topic}}
		return req.RequestWith(ctx, l.cl)
	})
	switch {
	case err != nil:
		return topic, 0, fmt.Errorf("no broker answers; check bootstrap.servers and the security settings: %w", err)
	case len(resp.Brokers) == 0:
		return topic, 0, errors.New("the broker is still starting")
	case len(resp.Topics) != 1:
		return topic, 0, errLeftOut
	}
	return resp.Topics[0], len(resp.Brokers), l.refusal(resp.Topics[0].ErrorCode, "READ")
}

func (l *Log) approve(ctx context.Context, topic kmsg.MetadataResponseTopic) (approval, error) {
	if last := l.approved.Load(); last != nil && last.id == topic.TopicID && time.Since(last.checked) < recheckSettings {
		return *last, nil
	}
	settings, err := l.settings(ctx)
	if err != nil {
		return approval{}, err
	}
	tombstones, err := vet(topic, settings)
	if err != nil {
		return approval{}, err
	}
	ok := approval{topic.TopicID, tombstones, time.Now()}
	l.approved.Store(&ok)
	return ok, nil
}

// vet refuses a topic that could lose events, and returns how long it keeps tombstones.
func vet(topic kmsg.MetadataResponseTopic, settings map[string]string) (time.Duration, error) {
	const longest = 100 * 365 * 24 * time.Hour // Kafka allows more than a Duration holds
	millis, err := strconv.ParseInt(settings["delete.retention.ms"], 10, 64)
	switch policy := settings["cleanup.policy"]; {
	case topic.TopicID == metadata.ID{}:
		return 0, lasting("it has no topic ID; Kafka and its inter.broker.protocol.version must be 2.8 or later")
	case len(topic.Partitions) < metadata.Shards:
		return 0, lasting("it has %d partitions and needs %d; name another metadata.topic or, if this one is tierd's, delete it and tierd makes it again", len(topic.Partitions), metadata.Shards)
	case policy != "compact":
		return 0, lasting("its cleanup.policy is %q, and only compact keeps every event; set that with kafka-configs.sh, or name another metadata.topic", policy)
	case err != nil:
		return 0, lasting("its delete.retention.ms cannot be read: %w", err)
	}
	return time.Duration(min(millis, longest.Milliseconds())) * time.Millisecond, nil
}

func (l *Log) settings(ctx context.Context) (map[string]string, error) {
	return l.describeConfigs(ctx, kmsg.ConfigResourceTypeTopic, l.cfg.Topic)
}

func (l *Log) describeConfigs(ctx context.Context, kind kmsg.ConfigResourceType, name string, keys ...string) (map[string]string, error) {
	resp, err := hedge.Do(ctx, func(ctx context.Context) (*kmsg.DescribeConfigsResponse, error) {
		req := kmsg.NewPtrDescribeConfigsRequest()
		req.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: name, ConfigNames: keys}}
		return req.RequestWith(ctx, l.cl)
	})
	if err != nil {
		return nil, fmt.Errorf("reading its settings: %w", err)
	}
	if len(resp.Resources) != 1 {
		return nil, errLeftOut
	}
	values := map[string]string{}
	for _, entry := range resp.Resources[0].Configs {
		if entry.Value != nil {
			values[entry.Name] = *entry.Value
		}
	}
	return values, l.refusal(resp.Resources[0].ErrorCode, "DESCRIBE_CONFIGS")
}

// Warnings lists what is unsafe about the topic, each with its remedy. It does
// not create the topic, and has nothing to say of a missing one.
func (l *Log) Warnings(ctx context.Context) []string {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	topic, brokers, err := l.describe(ctx)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return nil
	}
	var settings map[string]string
	if err == nil {
		settings, err = l.settings(ctx)
	}
	var found []string
	if err != nil {
		found = []string{"it could not be checked: " + err.Error()}
	} else {
		found = warnings(topic, settings, brokers)
	}
	for i, warning := range found {
		found[i] = "metadata topic " + l.cfg.Topic + ": " + warning
	}
	return found
}

func warnings(topic kmsg.MetadataResponseTopic, settings map[string]string, brokers int) (found []string) {
	tombstones, err := vet(topic, settings)
	if err != nil {
		return []string{err.Error()}
	}
	replicas := wantedReplicas
	for _, p := range topic.Partitions {
		replicas = min(replicas, len(p.Replicas))
	}
	if want := min(brokers, wantedReplicas); replicas < want {
		found = append(found, fmt.Sprintf("its replication factor is %d in a cluster of %d brokers, so one broker that is down can stop all tiering; raise it to %d with kafka-reassign-partitions.sh", replicas, brokers, want))
	}
	if replicas == wantedReplicas && settings["min.insync.replicas"] == "1" {
		found = append(found, "min.insync.replicas is 1, so one failed disk can lose events; set it to 2")
	}
	if settings["unclean.leader.election.enable"] == "true" {
		found = append(found, "an unclean election can lose events; set unclean.leader.election.enable=false")
	}
	if tombstones < time.Hour {
		found = append(found, fmt.Sprintf("a sidecar that pauses for %v must read it all again; set delete.retention.ms to a day", tombstones))
	}
	return found
}
