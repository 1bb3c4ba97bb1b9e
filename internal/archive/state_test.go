package archive

import (
	"context"
	"iter"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/tierd-io/tierd/backend"
	"github.com/tierd-io/tierd/backend/dir"
	"github.com/tierd-io/tierd/metadata"
)

func TestStateSetsFaultsApart(t *testing.T) {
	f := newFixture(t, Options{Encrypt: true})
	note := f.describe(firstEpoch)
	good, bare, broken, orphan := f.put(0, 10), f.put(10, 20), f.put(20, 30), f.put(30, 40)
	check(t, f.spy.Delete(f.ctx, f.dataKey(orders, bare)))
	check(t, f.spy.Delete(f.ctx, f.manifestKey(orders, orphan)))
	f.replace(f.manifestKey(orders, broken), []byte("junk"))
	foreign := []string{f.dataKey(orders, good) + ".bak", f.partitionDir(orders) + "0-9-0-" + good.ID.String() + ".data", f.partitionDir(orders) + "notes/README"}
	for _, key := range foreign {
		f.replace(key, nil)
	}
	stored := must(f.open(Options{}).State(f.ctx, orders))
	l := stored.Listing
	if !reflect.DeepEqual(stored.State, metadata.State{Segments: []*metadata.Segment{good, bare}, Notes: []metadata.Note{note}}) ||
		len(l.Entries) != 4 || l.Entries[1].HasData || l.Entries[3].HasManifest || len(l.Foreign) != len(foreign) ||
		len(stored.Unreadable) != 1 || stored.Unreadable[0].Segment.ID != broken.ID {
		t.Fatalf("%+v", stored)
	}
	wantErr(t, stored.Unreadable[0].Err, ErrDamaged, "orders-3", "20..29")

	f.spy.intercept(func(_ context.Context, _, key string) error {
		if key == f.manifestKey(orders, good) {
			return errStore
		}
		return nil
	})
	_, err := f.State(f.ctx, orders)
	wantErr(t, err, errStore)
}

func TestStateBesideExpiry(t *testing.T) {
	const requests = 8
	for step := range requests {
		f := newFixture(t, Options{})
		f.describe(firstEpoch)
		low := metadata.Note{ID: metadata.NewID(), Counter: 1, Floor: metadata.NewFloor(firstEpoch, 10)}
		high := metadata.Note{ID: metadata.NewID(), Counter: 2, Floor: metadata.NewFloor(firstEpoch, 20)}
		check(t, f.PutNote(f.ctx, orders, low))
		expiring, _ := f.put(10, 20), f.put(20, 30)
		other := must(New(f.spy.Store, "c1", Options{}))
		f.spy.intercept(func(context.Context, string, string) error {
			if f.spy.count("") > step {
				check(t, other.PutNote(f.ctx, orders, high))
				check(t, other.Delete(f.ctx, orders, expiring))
				check(t, other.DeleteNote(f.ctx, orders, low))
			}
			return nil
		})
		stored := must(f.State(f.ctx, orders))
		layout := stored.Layout(stored.History())
		if missing := layout.Missing(span(0, 30)); len(missing) > 0 || len(stored.Unreadable) > 0 {
			t.Fatalf("step %d: floor %d, missing %v, unreadable %v", step, layout.Floor, missing, stored.Unreadable)
		}
	}
}

func TestRoots(t *testing.T) {
	absent := must(New(must(dir.Open(filepath.Join(t.TempDir(), "new"))), "c1", Options{}))
	_, err := absent.Root(t.Context())
	wantErr(t, err, ErrNoRoot)
	wantErr(t, err, backend.ErrNoRoot)

	tiered, backup := Root{metadata.ID{1}, Tiered}, Root{metadata.ID{2}, Backup}
	for _, c := range []struct {
		first, second Root
		agree         bool
	}{
		{tiered, tiered, true},
		{backup, Root{metadata.ID{3}, Backup}, true},
		{tiered, Root{metadata.ID{3}, Tiered}, false},
		{tiered, backup, false},
		{backup, Root{metadata.ID{3}, Tiered}, false},
	} {
		f := newFixture(t, Options{})
		_, err := f.Root(f.ctx)
		wantErr(t, err, ErrNoRoot)
		check(t, f.CreateRoot(f.ctx, c.first))
		createErr := f.CreateRoot(f.ctx, c.second)
		if root := must(f.Root(f.ctx)); root != c.first || f.spy.count("put.root") != 1 {
			t.Fatalf("%v replaced %v", root, c.first)
		}
		check(t, putRecord(f.ctx, f.Archive, f.rootKey(c.second.ID), kindRoot, c.second)) // as in a race
		root, err := f.Root(f.ctx)
		if !c.agree {
			wantErr(t, createErr, ErrRootConflict)
			wantErr(t, err, ErrRootConflict, c.first.ID.String(), c.second.ID.String())
		} else if createErr != nil || err != nil || root != c.first {
			t.Fatalf("%v: %v, %v, %v", c, createErr, root, err)
		}
	}
}

func TestClustersPartitionsAndNotices(t *testing.T) {
	f := newFixture(t, Options{})
	partitions := []metadata.Partition{{Topic: "notes", Index: 2}, {Topic: "notes", Index: 10}, orders}
	var notices []Notice
	for _, p := range partitions {
		check(t, f.PutNote(f.ctx, p, metadata.Note{History: firstEpoch}))
		notices = append(notices, Notice{p, metadata.NewID()})
		check(t, f.PutNotice(f.ctx, notices[len(notices)-1]))
	}
	check(t, must(New(f.spy, "a b/c", Options{})).CreateRoot(f.ctx, Root{Kind: Backup}))
	for _, key := range []string{"README", "photos/2026/may/1.jpg", "c1/orders/junk/3/x", "c1/@purges/junk"} {
		f.replace(key, nil)
	}
	if got := must(Clusters(f.ctx, f.spy)); !slices.Equal(got, []string{"a b/c", "c1"}) {
		t.Errorf("clusters %q", got)
	}
	for topic, want := range map[string][]metadata.Partition{"": partitions, "orders": partitions[2:], "order": nil, "../c1": nil} {
		if got := must(f.Partitions(f.ctx, topic)); !slices.Equal(got, want) {
			t.Errorf("topic %q has %v", topic, got)
		}
	}
	check(t, f.DeleteNotice(f.ctx, notices[0]))
	f.spy.intercept(nil)
	if got := must(f.Notices(f.ctx)); !slices.Equal(got, notices[1:]) || f.spy.count("") != 1 {
		t.Errorf("notices %v in %d requests", got, f.spy.count(""))
	}
}

type sweptStore struct {
	backend.Store
	keys []string
}

func (s sweptStore) Unfinished(context.Context, string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for i := 0; i < len(s.keys) && yield(s.keys[i], nil); i++ {
		}
	}
}

func TestUnfinished(t *testing.T) {
	f := newFixture(t, Options{})
	s := &metadata.Segment{ID: metadata.NewID(), Offsets: span(5, 9), LeaderEpoch: 2}
	a := must(New(sweptStore{f.spy, []string{f.dataKey(orders, s), f.manifestKey(orders, s), f.partitionDir(orders) + "junk"}}, "c1", Options{}))
	if got := must(a.Unfinished(f.ctx, orders)); !reflect.DeepEqual(got, []*metadata.Segment{s}) {
		t.Fatalf("got %v", got)
	}
}
