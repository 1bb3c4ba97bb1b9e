package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/tierd-io/tierd/internal/restore"
	"github.com/tierd-io/tierd/internal/usage"
	"github.com/tierd-io/tierd/metadata"
)

func newRestoreCommand(a *app) *cobra.Command {
	var from sourceFlags
	var to restore.Target
	cmd := &cobra.Command{
		Use:   "restore --topic NAME --to DIR",
		Short: "Write archived partitions as log directories",
		Long: `Write DIR/NAME-P/ for each partition, with the broker's own batches, byte for byte.
Offsets choose whole batches. Nothing is overwritten.

With --as-topic the directories are made ready for a new topic on a broker: create that topic with
one replica and unlimited retention, restore with its ID, stop the broker, put the directories in
place of the empty ones, and start it.`,
		Example: `  tierd restore -c tierd.properties --topic orders --to /tmp/restored
  tierd restore -c tierd.properties --topic orders --to /tmp/restored --as-topic orders --as-topic-id kR3s1X7bTn2cVq9mLw0aYg`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := checkTarget(to, cmd.Flags().Changed("as-topic")); err != nil {
				return err
			}
			return a.restore(cmd.Context(), &from, to)
		},
	}
	from.register(cmd)
	cmd.Flags().StringVar(&to.Parent, "to", "", "the `DIR` in which to make the partition directories")
	cmd.Flags().StringVar(&to.Topic, "as-topic", "", "the `NAME` of the new topic")
	cmd.Flags().Func("as-topic-id", "the new topic's `ID`, as kafka-topics.sh --describe shows it", func(text string) error {
		return to.TopicID.UnmarshalText([]byte(text))
	})
	cmd.MarkFlagsRequiredTogether("as-topic", "as-topic-id")
	// These fail only for a flag that does not exist.
	_ = cmd.MarkFlagRequired("to")
	_ = cmd.MarkFlagDirname("to")
	return cmd
}

func checkTarget(to restore.Target, asTopic bool) error {
	switch {
	case to.Parent == "":
		return usage.Errorf("--to is empty")
	case asTopic && (!regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`).MatchString(to.Topic) || to.Topic == "." || to.Topic == ".."):
		return usage.Errorf("--as-topic %q is not a topic name: use up to 249 letters, digits, dots, hyphens and underscores", to.Topic)
	case asTopic && to.TopicID == metadata.ID{}:
		return usage.Errorf("--as-topic-id is zero, which no topic has; take the ID from kafka-topics.sh --describe")
	}
	return nil
}

func (a *app) restore(ctx context.Context, from *sourceFlags, to restore.Target) error {
	topic, err := a.openTopic(ctx, from)
	if err != nil {
		return err
	}
	defer topic.close()
	for _, p := range topic.partitions {
		if err := to.Vacant(p); err != nil {
			return err
		}
	}
	var faults []error
	var rows [][]any
	for _, p := range topic.partitions {
		written, err := a.restorePartition(ctx, topic, p, to)
		switch {
		case errors.Is(err, restore.ErrEmpty) && len(topic.partitions) > 1:
			topic.log.Warn(fmt.Sprintf("%v, so it gets no directory", err))
		case err != nil:
			faults = append(faults, inPartition(p, err))
		default:
			rows = append(rows, []any{to.Path(p), written.Offsets, humanize.IBytes(uint64(written.Size)), written.Markers})
		}
		if ctx.Err() != nil {
			faults = append(faults, errors.New("stopped before the end"))
			break
		}
	}
	if len(rows) == 0 {
		return cmp.Or(errors.Join(faults...), restore.ErrEmpty)
	}
	t := a.newTable("DIRECTORY", "OFFSETS", "SIZE", "MARKERS ADDED")
	for _, row := range rows {
		t.row(row...)
	}
	return errors.Join(append(faults, t.flush())...)
}

func (a *app) restorePartition(ctx context.Context, topic *topicSource, p metadata.Partition, to restore.Target) (restore.Written, error) {
	src, r, err := topic.open(ctx, p)
	if err != nil {
		return restore.Written{}, err
	}
	bar := a.newProgress(p.String(), src.Size(r))
	defer bar.done()
	return restore.Write(ctx, src, r, to, bar.add)
}
