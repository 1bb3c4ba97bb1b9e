// Package logtest checks an implementation of [metadata.Log] against its contract.
package logtest

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/tierd-io/tierd/metadata"
)

// Run checks the log that open returns. Each call of open gives an empty log.
func Run(t *testing.T, open func(t *testing.T) metadata.Log) {
	t.Helper()
	for name, check := range map[string]func(*testing.T, metadata.Log){
		"Order":     order,
		"Cancel":    cancelled,
		"Writers":   writers,
		"Catalogs":  catalogs,
		"Tombstone": tombstone,
	} {
		t.Run(name, func(t *testing.T) { check(t, open(t)) })
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func records(keys ...string) []metadata.Record {
	var all []metadata.Record
	for _, key := range keys {
		all = append(all, metadata.Record{Key: []byte(key), Value: []byte("value of " + key)})
	}
	return all
}

func read(t *testing.T, r metadata.Reader) []string {
	t.Helper()
	var keys []string
	must(t, r.CatchUp(t.Context(), func(record metadata.Record) {
		key := string(record.Key)
		if record.Value == nil {
			key = "-" + key
		} else if string(record.Value) != "value of "+key {
			t.Errorf("record %s has the value %q", key, record.Value)
		}
		keys = append(keys, key)
	}))
	return keys
}

func expect(t *testing.T, r metadata.Reader, want ...string) {
	t.Helper()
	if got := read(t, r); !slices.Equal(got, want) {
		t.Fatalf("read %q, want %q", got, want)
	}
}

func order(t *testing.T, log metadata.Log) {
	const last = metadata.Shards - 1
	reader := log.Follow(0)
	expect(t, reader)
	must(t, log.Append(t.Context(), 0, records("a", "b")))
	must(t, log.Append(t.Context(), last, records("elsewhere")))
	expect(t, reader, "a", "b")
	must(t, log.Append(t.Context(), 0, records("c")))
	expect(t, reader, "c")
	expect(t, reader)
	expect(t, log.Follow(0), "a", "b", "c")
	expect(t, log.Follow(last), "elsewhere")
}

func tombstone(t *testing.T, log metadata.Log) {
	reader := log.Follow(3)
	must(t, log.Append(t.Context(), 3, records("a")))
	expect(t, reader, "a")
	must(t, log.Append(t.Context(), 3, []metadata.Record{{Key: []byte("a")}}))
	expect(t, reader, "-a")
}

func cancelled(t *testing.T, log metadata.Log) {
	must(t, log.Append(t.Context(), 1, records("a")))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	reader := log.Follow(1)
	if reader.CatchUp(ctx, func(metadata.Record) {}) == nil {
		t.Error("a cancelled read claims to have caught up")
	}
	expect(t, reader, "a")
	if log.Append(ctx, 1, records("b")) == nil {
		t.Error("a cancelled append claims to have landed")
	}
}

func writers(t *testing.T, log metadata.Log) {
	const writers, each = 4, 10
	var group errgroup.Group
	for w := range writers {
		group.Go(func() error {
			for i := range each {
				if err := log.Append(t.Context(), 2, records(fmt.Sprint(w, "/", i))); err != nil {
					return err
				}
			}
			return nil
		})
	}
	must(t, group.Wait())
	seen := read(t, log.Follow(2))
	if distinct := len(slices.Compact(slices.Sorted(slices.Values(seen)))); len(seen) != writers*each || distinct != len(seen) {
		t.Fatalf("read %d records, %d of them distinct, want %d", len(seen), distinct, writers*each)
	}
	expect(t, log.Follow(2), seen...)
}

// catalogs has two sidecars race to finish and to abandon one attempt.
func catalogs(t *testing.T, log metadata.Log) {
	ctx := t.Context()
	p := metadata.Partition{Topic: "orders", TopicID: metadata.NewID(), Index: 3}
	segment := &metadata.Segment{ID: metadata.NewID(), Offsets: metadata.Range{End: 10}, Epochs: metadata.History{{}}}
	one, other := metadata.NewCatalog(log), metadata.NewCatalog(log)
	_, err := one.Record(ctx, p, metadata.CopyStarted, segment)
	must(t, err)
	view, err := other.Record(ctx, p, metadata.Abandoned, segment)
	must(t, err)
	late, err := one.Record(ctx, p, metadata.CopyFinished, segment)
	must(t, err)
	if len(view.Abandoned) != 1 || len(late.Abandoned) != 1 || len(late.Segments) != 0 {
		t.Fatalf("the attempt was abandoned first, yet the catalogs hold %+v and %+v", view, late)
	}
	must(t, one.Forget(ctx, late, segment.ID))
	view, err = metadata.NewCatalog(log).Refresh(ctx, p)
	must(t, err)
	if !view.Empty() {
		t.Fatalf("after its tombstones a new catalog holds %+v", view)
	}
}
