package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"math"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/tierd-io/tierd/internal/batch"
	"github.com/tierd-io/tierd/internal/usage"
	"github.com/tierd-io/tierd/metadata"
)

type catFlags struct {
	sourceFlags
	fromTime, toTime, count int64
	format, isolation       string
}

func newCatCommand(a *app) *cobra.Command {
	f := &catFlags{fromTime: math.MinInt64, toTime: math.MaxInt64}
	cmd := &cobra.Command{
		Use:   "cat --topic NAME",
		Short: "Print archived records",
		Long: `Print a topic's archived records, one partition after another, from the store alone.

In JSON, a key or value is a string if it is UTF-8, null if it is null, and otherwise {"base64": "..."}.
A time is Unix milliseconds, a date (UTC), or RFC 3339 such as 2026-01-31T12:00:00Z.`,
		Example: `  tierd cat -c tierd.properties --topic orders --partition 0 --from-offset 1200 --count 10
  tierd cat -c tierd.properties --topic orders --from-time 2026-01-31 --format value`,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.cat(cmd.Context(), f) },
	}
	f.register(cmd)
	cmd.Flags().Func("from-time", "start each partition at its first record at or after `TIME`", timeFlag(&f.fromTime))
	cmd.Flags().Func("to-time", "end each partition before its first record after `TIME`", timeFlag(&f.toTime))
	naturalFlag(cmd, &f.count, 63, "count", "print at most `N` records in all")
	choiceFlag(cmd, &f.format, "format", "json", "value")
	choiceFlag(cmd, &f.isolation, "isolation", "read_committed", "read_uncommitted")
	cmd.MarkFlagsMutuallyExclusive("from-offset", "from-time")
	cmd.MarkFlagsMutuallyExclusive("to-offset", "to-time")
	return cmd
}

func (a *app) cat(ctx context.Context, f *catFlags) error {
	if f.toTime < f.fromTime {
		return usage.Errorf("--to-time is before --from-time")
	}
	topic, err := a.openTopic(ctx, &f.sourceFlags)
	if err != nil {
		return err
	}
	defer topic.close()
	out := &recordPrinter{catFlags: f, left: f.count, out: bufio.NewWriterSize(a.stdout, 256<<10)}
	out.json = json.NewEncoder(out.out)
	out.json.SetEscapeHTML(false)
	// A bar would be drawn into the records on a terminal, or into a pager's.
	if isRegularFile(a.stdout) {
		out.bar = a.newProgress("cat", 0)
		defer out.bar.done()
	}
	var faults []error
	for _, p := range topic.partitions {
		if out.left == 0 {
			break
		}
		err := out.partition(ctx, topic, p)
		if err := errors.Join(out.out.Flush(), ctx.Err()); err != nil {
			return errors.Join(append(faults, err)...)
		}
		faults = append(faults, inPartition(p, err))
	}
	return errors.Join(faults...)
}

type recordPrinter struct {
	*catFlags
	// left is how many more records to print; negative for all.
	left int64
	// started is set from a partition's first record at or after fromTime.
	started bool
	out     *bufio.Writer
	json    *json.Encoder
	bar     progress
}

func (c *recordPrinter) partition(ctx context.Context, topic *topicSource, p metadata.Partition) error {
	src, r, err := topic.open(ctx, p)
	if c.started = c.fromTime == math.MinInt64; err == nil && !c.started {
		r.Start, err = src.Seek(ctx, r, c.fromTime)
	}
	if err != nil {
		return err
	}
	for b, err := range src.Batches(ctx, r) {
		if err != nil {
			return err
		}
		c.bar.add(int64(len(b.Bytes)))
		if b.Control() || b.Aborted && c.isolation == "read_committed" {
			continue
		}
		// A segment's first batch can begin with records that had been deleted.
		if more, err := c.batch(p.Index, b.Batch, r.Intersect(b.Piece.Range)); !more {
			return err
		}
	}
	return nil
}

// batch prints the records within r, and reports whether to go on.
func (c *recordPrinter) batch(partition int32, b batch.Batch, r metadata.Range) (bool, error) {
	for record, err := range b.Records() {
		if err != nil {
			return false, err
		}
		if !r.Contains(record.Offset) || !c.started && record.Timestamp < c.fromTime {
			continue
		}
		if record.Timestamp > c.toTime {
			return false, nil
		}
		c.started, c.left = true, c.left-1
		if err := c.print(partition, record); err != nil || c.left == 0 {
			return false, err
		}
	}
	return true, nil
}

// In these, each field of type any is a result of jsonBytes.
type (
	jsonRecord struct {
		Partition int32        `json:"partition"`
		Offset    int64        `json:"offset"`
		Timestamp int64        `json:"timestamp"`
		Key       any          `json:"key"`
		Value     any          `json:"value"`
		Headers   []jsonHeader `json:"headers"`
	}
	jsonHeader struct {
		Key   any `json:"key"`
		Value any `json:"value"`
	}
	jsonBinary struct {
		Base64 []byte `json:"base64"`
	}
)

// jsonBytes keeps null, text and binary data apart, since a JSON string holds only Unicode.
func jsonBytes(b []byte) any {
	switch {
	case b == nil:
		return nil
	case utf8.Valid(b):
		return string(b)
	}
	return jsonBinary{b}
}

func (c *recordPrinter) print(partition int32, r batch.Record) error {
	if c.format == "value" {
		_, _ = c.out.Write(r.Value) // the next call returns its error
		return c.out.WriteByte('\n')
	}
	headers := make([]jsonHeader, len(r.Headers))
	for i, h := range r.Headers {
		headers[i] = jsonHeader{jsonBytes(h.Key), jsonBytes(h.Value)}
	}
	return c.json.Encode(&jsonRecord{partition, r.Offset, r.Timestamp, jsonBytes(r.Key), jsonBytes(r.Value), headers})
}
