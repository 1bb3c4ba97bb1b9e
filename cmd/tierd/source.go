package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/tierd-io/tierd/backend"
	"github.com/tierd-io/tierd/chunking"
	"github.com/tierd-io/tierd/crypto"
	"github.com/tierd-io/tierd/internal/archive"
	"github.com/tierd-io/tierd/internal/config"
	"github.com/tierd-io/tierd/internal/restore"
	"github.com/tierd-io/tierd/internal/stores"
	"github.com/tierd-io/tierd/internal/usage"
	"github.com/tierd-io/tierd/metadata"
)

// storeAccess is the store and keyring that the settings name.
type storeAccess struct {
	cfg    *config.Config
	log    *zap.Logger
	store  backend.Store
	closer io.Closer
	keys   *crypto.Keyring // nil without keyring.file
}

func (a *app) accessStore(ctx context.Context, required ...string) (*storeAccess, error) {
	s, err := a.accessKeyless(ctx, required...)
	if err != nil || s.cfg.KeyringFile == "" {
		return s, err
	}
	if s.keys, err = crypto.LoadKeyring(s.cfg.KeyringFile); err != nil {
		s.close()
		return nil, usage.Wrap(err)
	}
	return s, nil
}

// accessKeyless leaves the keyring unread, for those who may not read it.
func (a *app) accessKeyless(ctx context.Context, required ...string) (s *storeAccess, err error) {
	s = &storeAccess{}
	if s.cfg, s.log, err = a.load(append(required, "remote.url")...); err != nil {
		return nil, err
	}
	s.store, s.closer, err = stores.Open(ctx, s.cfg, nil, s.log)
	return s, err
}

func (s *storeAccess) close() { _ = s.closer.Close() }

func (s *storeAccess) archive(cluster string) (*archive.Archive, error) {
	codec, err := chunking.ParseCodec(s.cfg.Compression)
	if err != nil {
		return nil, usage.Wrap(err)
	}
	return archive.New(s.store, cluster, archive.Options{
		Keyring: func() *crypto.Keyring { return s.keys }, Encrypt: s.cfg.EncryptionEnabled,
		Compression: codec, ChunkSize: int(s.cfg.ChunkSize), MemoryBytes: s.cfg.Upload.MemoryBytes, Logger: s.log,
	})
}

// notInStore means that the store answered, and holds nothing that the flags choose.
type notInStore struct{ error }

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

// naturalFlag adds a flag for a decimal number of at most bits bits, and sets it to -1.
func naturalFlag(cmd *cobra.Command, value *int64, bits int, name, help string) {
	*value = -1
	cmd.Flags().Func(name, help, func(text string) error {
		n, err := strconv.ParseUint(text, 10, bits)
		if err != nil {
			return fmt.Errorf("give a whole number from 0 to %d", uint64(1)<<bits-1)
		}
		*value = int64(n)
		return nil
	})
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

// topicSource is the chosen partitions of one life of a topic, or all that a cluster has.
type topicSource struct {
	*storeAccess
	flags      *sourceFlags
	arch       *archive.Archive
	partitions []metadata.Partition
}

func (a *app) openTopic(ctx context.Context, f *sourceFlags) (*topicSource, error) {
	if err := f.validate(); err != nil {
		return nil, err
	}
	open := a.accessStore
	if f.keyless {
		open = a.accessKeyless
	}
	access, err := open(ctx)
	if err != nil {
		return nil, err
	}
	t := &topicSource{storeAccess: access, flags: f}
	if t.arch, err = t.chooseCluster(ctx, f.cluster); err == nil {
		err = t.choosePartitions(ctx)
	}
	if err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

func (t *topicSource) close() {
	if t.arch != nil {
		t.arch.Close()
	}
	t.storeAccess.close()
}

// clusters returns the chosen cluster, or with "" all that the store holds.
func (s *storeAccess) clusters(ctx context.Context, chosen string) ([]string, error) {
	clusters, err := archive.Clusters(ctx, s.store)
	switch {
	case err != nil:
		return nil, err
	case len(clusters) == 0:
		return nil, notInStore{errors.New("the store holds no archive; check remote.url")}
	case chosen == "":
		return clusters, nil
	case !slices.Contains(clusters, chosen):
		return nil, usage.Errorf("the store holds no cluster %q; choose one:%s", chosen, clusterChoices(clusters))
	}
	return []string{chosen}, nil
}

func clusterChoices(clusters []string) string {
	return "\n  --cluster-id " + strings.Join(clusters, "\n  --cluster-id ")
}

// chooseCluster opens the archive of the chosen cluster, or of the only one.
func (s *storeAccess) chooseCluster(ctx context.Context, chosen string) (*archive.Archive, error) {
	clusters, err := s.clusters(ctx, chosen)
	if err != nil {
		return nil, err
	}
	if len(clusters) > 1 {
		return nil, usage.Errorf("the store holds several clusters; choose one:%s", clusterChoices(clusters))
	}
	return s.archive(clusters[0])
}

func (t *topicSource) choosePartitions(ctx context.Context) error {
	f := t.flags
	all, err := t.arch.Partitions(ctx, f.topic)
	if err != nil || f.topic == "" {
		t.partitions = all
		return err
	}
	var choices []string
	var life []metadata.Partition
	for _, p := range all {
		choices = append(choices, "\n  --topic-id "+p.TopicID.Base64())
		if f.topicID == nil || *f.topicID == p.TopicID {
			life = append(life, p)
		}
	}
	t.partitions = slices.DeleteFunc(slices.Clone(life), func(p metadata.Partition) bool { return f.partition >= 0 && int64(p.Index) != f.partition })
	switch choices = slices.Compact(choices); {
	case len(all) == 0:
		return notInStore{fmt.Errorf("the archive holds no topic %q; `tierd ls` shows what it holds", f.topic)}
	case len(life) == 0:
		return usage.Errorf("topic %s has not had the ID %s; choose one:%s", f.topic, f.topicID.Base64(), strings.Join(choices, ""))
	case f.topicID == nil && len(choices) > 1:
		return usage.Errorf("the name %s has had several topic IDs, which `tierd ls` describes; choose one:%s", f.topic, strings.Join(choices, ""))
	case len(t.partitions) == 0:
		return notInStore{fmt.Errorf("the archive holds no partition %s-%d; `tierd ls` shows what it holds", f.topic, f.partition)}
	}
	return nil
}

// open returns a partition and the archived offsets that the flags ask for. It
// warns of whatever a read of those leaves out without failing.
func (t *topicSource) open(ctx context.Context, p metadata.Partition) (*restore.Source, metadata.Range, error) {
	src, err := restore.Open(ctx, t.arch, p, int32(t.flags.asOfEpoch))
	if err != nil {
		return nil, metadata.Range{}, err
	}
	f, extent, log := t.flags, src.Extent(), t.log.With(zap.Stringer("partition", p))
	asked := metadata.Range{Start: max(f.from, 0), End: math.MaxInt64}
	if f.to >= 0 && f.to < math.MaxInt64 {
		asked.End = f.to + 1
	}
	switch {
	case extent.Empty():
		log.Warn("the archive holds no current record of this partition")
	case f.from >= 0 && !extent.Contains(f.from) || f.to >= 0 && !extent.Contains(f.to):
		log.Warn("some of the offsets asked for are outside the archive", zap.Stringer("archived", extent))
	}
	for _, gap := range src.Gaps(asked) {
		log.Warn("a recorded gap: these offsets left the broker before they were copied", zap.Stringer("offsets", gap))
	}
	told := map[int32]bool{}
	for _, m := range src.Layout.Misfits {
		if f.asOfEpoch < 0 && !told[m.Epoch] && !m.Intersect(asked).Empty() {
			told[m.Epoch] = true
			log.Warn(fmt.Sprintf("records that the log's history does not hold are left out; read them with --partition %d --as-of-epoch %d", p.Index, m.Epoch), zap.Int64("from_offset", m.Start))
		}
	}
	return src, asked.Intersect(extent), nil
}

// inPartition names p in err, unless err starts with that name.
func inPartition(p metadata.Partition, err error) error {
	if err == nil || strings.HasPrefix(err.Error(), p.String()+":") {
		return err
	}
	return fmt.Errorf("%s: %w", p, err)
}
