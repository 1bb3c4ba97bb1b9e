package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tierd-io/tierd/internal/usage"
	"github.com/tierd-io/tierd/metadata"
)

// sourceFlags choose a part of the store. A number is -1 if it was not given.
type sourceFlags struct {
	cluster, topic       string
	topicID              *metadata.ID
	partition, asOfEpoch int64
	from, to             int64
	// anyTopic lets an empty topic choose all, and keyless leaves the keyring unread.
	anyTopic, keyless bool
}

// register adds the flags of the commands that read one topic's records.
func (f *sourceFlags) register(cmd *cobra.Command) {
	f.registerPartitions(cmd)
	naturalFlag(cmd, &f.from, 63, "from-offset", "the first `OFFSET` (default the first archived)")
	naturalFlag(cmd, &f.to, 63, "to-offset", "the last `OFFSET`, which is included (default the last archived)")
	naturalFlag(cmd, &f.asOfEpoch, 31, "as-of-epoch", "read the log as it was in leader epoch `N`, superseded records too; needs --partition")
}

// registerPartitions adds only the flags that choose partitions.
func (f *sourceFlags) registerPartitions(cmd *cobra.Command) {
	f.from, f.to, f.asOfEpoch = -1, -1, -1
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.topic, "topic", "", "the topic's `NAME`")
	naturalFlag(cmd, &f.partition, 31, "partition", "only partition `N`")
	flags.Func("topic-id", "the topic's `ID`, where its name has had several", func(text string) error {
		id, err := metadata.ParseID(text)
		f.topicID = &id
		return err
	})
	clusterFlag(cmd, &f.cluster)
	if !f.anyTopic {
		_ = cmd.MarkFlagRequired("topic") // fails only for a flag that does not exist
	}
}

func clusterFlag(cmd *cobra.Command, cluster *string) {
	cmd.Flags().StringVar(cluster, "cluster-id", "", "the cluster's `ID`, where the store holds several")
}

// choosing returns the flags that choose p in another command.
func (f *sourceFlags) choosing(p metadata.Partition) string {
	flags := fmt.Sprintf("--topic=%s --topic-id %s --partition %d", p.Topic, p.TopicID, p.Index)
	if f.cluster != "" {
		flags = "--cluster-id=" + f.cluster + " " + flags
	}
	return flags
}

func (f *sourceFlags) validate() error {
	switch {
	case f.topic == "" && !f.anyTopic:
		return usage.Errorf("--topic is empty")
	case f.topic == "" && (f.partition >= 0 || f.topicID != nil):
		return usage.Errorf("--partition and --topic-id need --topic")
	case f.asOfEpoch >= 0 && f.partition < 0:
		return usage.Errorf("--as-of-epoch needs --partition, since each partition has its own epochs")
	case f.to >= 0 && f.to < f.from:
		return usage.Errorf("--to-offset %d is below --from-offset %d", f.to, f.from)
	}
	return nil
}
