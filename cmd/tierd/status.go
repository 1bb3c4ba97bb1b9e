package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/tierd-io/tierd/internal/admin"
	"github.com/tierd-io/tierd/uploader"
)

// statusLines bounds each list in the summary, so that it fits on a screen.
const statusLines = 8

func newStatusCommand(a *app) *cobra.Command {
	var cluster, asJSON bool
	var topic string
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what the daemon has archived, what it waits for, and what fills the disk",
		Long: `Status asks the running daemon for each partition's local and remote offsets, its
lag and what it waits for. It ends with the warnings and an account of each log
directory: which topics fill it, and why their data is still there.`,
		Example: `  tierd status -c /etc/tierd/tierd.properties
  tierd status --cluster --topic orders
  tierd status --json`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := a.adminClient()
			if err != nil {
				return err
			}
			if cluster {
				return a.clusterStatus(cmd.Context(), client, topic, asJSON)
			}
			return a.sidecarStatus(cmd.Context(), client, topic, asJSON)
		},
	}
	cmd.Flags().BoolVar(&cluster, "cluster", false, "show every partition's remote range, from the metadata log")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().StringVar(&topic, "topic", "", "list only this topic's partitions")
	return cmd
}

func (a *app) adminClient() (*admin.Client, error) {
	cfg, log, err := a.load()
	if err != nil {
		return nil, err
	}
	return admin.NewClient(cfg.Admin, log)
}

// statusReport is /v1/status with the partitions, and with each disk as /v1/disks has it.
type statusReport struct {
	admin.Status
	Disks      []admin.DiskUse            `json:"disks"`
	Partitions []uploader.PartitionStatus `json:"partitions"`
}

func (a *app) sidecarStatus(ctx context.Context, client *admin.Client, topic string, asJSON bool) error {
	status, err := client.Status(ctx)
	if err != nil {
		return err
	}
	page, err := client.Partitions(ctx, topic)
	if err != nil {
		return err
	}
	disks, err := client.Disks(ctx)
	if err != nil { // The rest is most needed when a disk hangs.
		for _, disk := range status.Disks {
			disks.Disks = append(disks.Disks, admin.DiskUse{Disk: disk, Error: err.Error()})
		}
	}
	if asJSON {
		return a.printJSON(statusReport{status, disks.Disks, page.Partitions})
	}
	if err := a.printPartitions(page.Partitions, topic); err != nil {
		return err
	}
	// The summary comes last, where thousands of partitions cannot scroll it away.
	var out strings.Builder
	writeSummary(&out, &status)
	for _, disk := range disks.Disks {
		writeDiskUse(&out, disk)
	}
	_, err = fmt.Fprint(a.stdout, out.String())
	return err
}

func (a *app) printPartitions(partitions []uploader.PartitionStatus, topic string) error {
	if len(partitions) == 0 {
		_, err := fmt.Fprintf(a.stdout, "The daemon lists no tiered partition of %s.\n", cmp.Or(topic, "any topic"))
		return err
	}
	t := a.newTable("PARTITION", "ROLE", "LOCAL", "ON DISK", "REMOTE", "ARCHIVED", "LAG", "WAITING FOR")
	for _, p := range partitions {
		role, lag, waiting := "follower", "-", cmp.Or(p.WaitingFor, "-")
		if p.Deleted {
			role = "deleted"
		} else if p.Leader {
			role, lag = "leader", statusLag(p.LagBytes, p.LagSeconds)
		}
		if p.WaitingFor == "" && p.NotTiered != "" {
			waiting = "not tiered: " + p.NotTiered
		}
		t.row(p.Partition, role, statusRange(p.LocalStartOffset, p.LocalEndOffset), statusBytes(p.LocalBytes),
			statusRange(p.RemoteStartOffset, p.RemoteEndOffset), statusBytes(p.RemoteBytes), lag, waiting)
	}
	return t.flush()
}

func writeSummary(out *strings.Builder, s *admin.Status) {
	line := func(label, format string, args ...any) {
		fmt.Fprintf(out, "%-9s%s\n", label, strings.Join(strings.Fields(fmt.Sprintf(format, args...)), " "))
	}
	b, broker, state := s.Backlog, "not reached yet", "not ready"
	if s.ClusterID != "" {
		broker = fmt.Sprintf("%d of cluster %s", s.BrokerID, s.ClusterID)
	}
	if s.Ready {
		state = "ready"
	}
	if s.DryRun {
		state += ", dry run"
	}
	if !s.LastScan.IsZero() {
		state += ", last scan " + humanize.Time(s.LastScan)
	}
	out.WriteString("\n")
	line("Daemon", "%s (role %s, version %s)", state, s.Role, s.Version)
	line("Broker", "%s", broker)
	line("Store", "%s", s.Store)
	line("Backlog", "%s to copy; %s, %d led here, %d waiting",
		statusLag(b.LagBytes, b.LagSeconds), english.Plural(b.Partitions, "partition", ""), b.Leading, b.Waiting)
	if b.HeadroomSeconds >= 0 {
		line("Headroom", " %s until the broker's own retention deletes something uncopied", statusSpan(b.HeadroomSeconds))
	}
	if s.WaitingFor != "" {
		line("HELD", "every partition waits for %s", s.WaitingFor)
	}
	for _, w := range s.Warnings {
		line("WARNING", "%s: %s", w.Kind, w.Message)
	}
	for _, w := range s.PartitionWarnings[:min(len(s.PartitionWarnings), statusLines)] {
		line("WARNING", "%s: %s", w.Kind, w.Message)
	}
	if more := b.PartitionWarnings - statusLines; more > 0 {
		line("WARNING", "and %d more, which --json lists with their partitions", more)
	}
}

func writeDiskUse(out *strings.Builder, d admin.DiskUse) {
	growth := "not growing"
	if d.FullInSeconds >= 0 {
		growth = "full in " + statusSpan(d.FullInSeconds) + " at the last hour's rate"
	}
	fmt.Fprintf(out, "\nDisk %s: %s of %s used (%d%%), %s\n",
		d.Path, statusBytes(d.UsedBytes), statusBytes(d.TotalBytes), 100*d.UsedBytes/max(d.TotalBytes, 1), growth)
	if d.Error != "" {
		fmt.Fprintf(out, "  It cannot be measured: %s\n", d.Error)
		return
	}
	var rest int64
	for i, cause := range d.Causes {
		if i >= statusLines {
			rest += cause.Bytes
			continue
		}
		topics := make([]string, len(cause.Topics))
		for i, t := range cause.Topics {
			topics[i] = t.Topic + " " + statusBytes(t.Bytes)
		}
		fmt.Fprintf(out, "%10s  %s\n%10s  %s; largest: %s\n", statusBytes(cause.Bytes), strings.Join(strings.Fields(cause.Reason), " "),
			"", english.Plural(cause.Partitions, "partition", ""), strings.Join(topics, ", "))
	}
	if rest > 0 {
		fmt.Fprintf(out, "%10s  smaller causes, which --json lists\n", statusBytes(rest))
	}
	fmt.Fprintf(out, "%10s  indexes, and whatever else shares the file system\n", statusBytes(d.OtherBytes))
}

func (a *app) clusterStatus(ctx context.Context, client *admin.Client, topic string, asJSON bool) error {
	page, err := client.Cluster(ctx, topic)
	if err != nil {
		return err
	}
	if asJSON {
		return a.printJSON(page)
	}
	t := a.newTable("PARTITION", "TOPIC ID", "REMOTE", "SEGMENTS", "ARCHIVED", "STORED", "TROUBLE")
	for _, p := range page.Partitions {
		t.row(p.Partition, p.TopicID.Base64(), statusRange(p.RemoteStartOffset, p.RemoteEndOffset), p.RemoteSegments,
			statusBytes(p.RemoteBytes), statusBytes(p.StoredBytes), remoteTrouble(p))
	}
	return t.flush()
}

func remoteTrouble(p admin.RemotePartition) string {
	var parts []string
	count := func(offsets int64, what string) {
		if offsets > 0 {
			parts = append(parts, fmt.Sprintf("%d offsets %s", offsets, what))
		}
	}
	count(p.GapOffsets, "in gaps")
	count(p.SupersededOffsets, "superseded")
	count(p.UnprovenOffsets, "unproven")
	return cmp.Or(p.Error, strings.Join(parts, ", "), "-")
}

// statusRange leaves the end open where it is not known, as on a follower.
func statusRange(first, last int64) string {
	switch {
	case first >= 0 && last < 0:
		return fmt.Sprintf("%d..", first)
	case first < 0 || last < first:
		return "-"
	}
	return fmt.Sprintf("%d..%d", first, last)
}

func statusBytes(n int64) string {
	if n < 0 {
		return "-"
	}
	return humanize.IBytes(uint64(n))
}

func statusLag(bytes, seconds int64) string {
	if seconds <= 0 {
		return statusBytes(bytes)
	}
	return statusBytes(bytes) + " (" + statusSpan(seconds) + ")"
}

func statusSpan(seconds int64) string {
	if seconds < 1 {
		return "0 seconds"
	}
	return strings.TrimSpace(humanize.RelTime(time.Unix(0, 0), time.Unix(seconds, 0), "", ""))
}
