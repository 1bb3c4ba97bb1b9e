package main

import (
	"fmt"
	"math"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tierd-io/tierd/internal/sizing"
	"github.com/tierd-io/tierd/internal/units"
	"github.com/tierd-io/tierd/internal/usage"
)

func newPlanCommand(a *app) *cobra.Command {
	in := sizing.Defaults()
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "plan --throughput BYTES_PER_S",
		Short: "Size a broker's disk with and without tiering",
		Long: `Size a broker's disk with and without tiering, and show the arithmetic.

Sizes take units (50MB, 1GiB), and so do times (90s, 12h, 7d); -1 turns a limit off.
With a limit by time and one by size, the first to bite wins.`,
		Example: `  tierd plan --throughput 50MB --retention-ms 30d --partitions 60 --replicas 3 --brokers 6
  tierd plan --throughput 100MB/d --segment-bytes 1GB --segment-ms -1
  tierd plan --throughput 1GB --consumer-speed 50MB --json`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// A limit by size that is given alone is the only limit.
			given := cmd.Flags().Changed
			if given("retention-bytes") && !given("retention-ms") {
				in.Total.Ms = sizing.None
			}
			if given("local-retention-bytes") && !given("local-retention-ms") {
				in.Local.Ms = sizing.None
			}
			plan, err := sizing.Compute(in)
			if err != nil {
				return usage.Wrap(err)
			}
			if asJSON {
				return a.printJSON(plan)
			}
			return a.printPlan(plan)
		},
	}
	addPlanFlags(cmd.Flags(), &in)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	_ = cmd.MarkFlagRequired("throughput") // fails only for a flag that does not exist
	return cmd
}

func addPlanFlags(f *pflag.FlagSet, in *sizing.Input) {
	f.SortFlags = false
	rate := func(field *float64, name, help string) {
		f.Func(name, help, func(s string) (err error) {
			*field, err = units.Rate(s)
			return err
		})
	}
	amount := func(field *int64, parse func(string) (int64, error), least int64, name, help string) {
		f.Func(name, help, func(s string) (err error) {
			const most = 1 << 60 // so that sums cannot overflow; it stands for Java's Long.MAX_VALUE too
			if *field, err = parse(s); err == nil && *field < least {
				err = fmt.Errorf("the least value is %d", least)
			}
			*field = min(*field, most)
			return err
		})
	}
	number := func(s string) (int64, error) {
		n, err := strconv.ParseInt(s, 10, 32)
		if err != nil {
			return 0, fmt.Errorf("give a whole number from 1 to %d", math.MaxInt32)
		}
		return n, nil
	}

	rate(&in.Throughput, "throughput", "`RATE` into all partitions together, in bytes a second or as 100MB/d")
	amount(&in.Total.Ms, units.Millis, -1, "retention-ms", "`TIME` for which records are kept in all (default 7d, or none with --retention-bytes)")
	amount(&in.Total.Bytes, units.Bytes, -1, "retention-bytes", "`SIZE` of a partition that is kept in all")
	amount(&in.Local.Ms, units.Millis, -1, "local-retention-ms", "`TIME` on the broker with tiering (default 1h, or none with --local-retention-bytes)")
	amount(&in.Local.Bytes, units.Bytes, -1, "local-retention-bytes", "`SIZE` of a partition on the broker with tiering")
	amount(&in.Partitions, number, 1, "partitions", "`N` partitions (default 1, or as many as the speeds need)")
	amount(&in.Replicas, number, 1, "replicas", "`N` replicas of each partition (default 1)")
	amount(&in.Brokers, number, 1, "brokers", "`N` brokers (default as many as replicas)")
	rate(&in.ProducerSpeed, "producer-speed", "`RATE` at which one partition can be written")
	rate(&in.ConsumerSpeed, "consumer-speed", "`RATE` at which one partition's consumer reads")
	amount(&in.SegmentBytes, units.Bytes, 1, "segment-bytes", "`SIZE` at which a segment rolls (default 1GiB)")
	amount(&in.SegmentMs, units.Millis, -1, "segment-ms", "`TIME` after which a segment rolls (default 7d)")
	amount(&in.IndexBytes, units.Bytes, 0, "index-bytes", "`SIZE` of a segment's indexes (default 10MiB)")
	amount(&in.CheckMs, units.Millis, 0, "check-interval-ms", "`TIME` between the broker's retention checks (default 5m)")
	amount(&in.DeleteDelayMs, units.Millis, 0, "delete-delay-ms", "`TIME` before the broker removes a deleted file (default 1m)")
	amount(&in.OffsetsRetentionMs, units.Millis, 0, "offsets-retention-ms", "`TIME` for which an idle group's offsets are kept (default 7d)")
	amount(&in.OutageMs, units.Millis, 0, "outage-ms", "`TIME` that tierd or the store may be down without the disk filling (default 0)")
	f.Float64Var(&in.Compression, "compression-ratio", in.Compression, "original size over stored size, as `N`")
}

func (a *app) printPlan(plan *sizing.Plan) error {
	for _, part := range []struct {
		title string
		steps []sizing.Step
	}{
		{"Layout", plan.Layout},
		{"\nWithout tiering", plan.Steps},
		{"\nWith tiering", plan.Tiered.Steps},
		{"\nIn the store", plan.Remote.Steps},
	} {
		fmt.Fprintln(a.stdout, part.title)
		t := a.newTable()
		for _, s := range part.steps {
			t.row("", s.Name, s.Result, s.Formula)
		}
		if err := t.flush(); err != nil {
			return err
		}
	}
	for _, w := range plan.Warnings {
		fmt.Fprintf(a.stdout, "\nWarning: %s.\n", w)
	}
	return nil
}
