package archive

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tierd-io/tierd/backend"
	"github.com/tierd-io/tierd/metadata"
)

func (s *scene) purge(before int64) error {
	plan, err := s.PlanPurge(s.ctx, orders, before)
	if err != nil {
		return err
	}
	return s.Purge(s.ctx, plan)
}

// left spells the floor in force and the segments that have an object, as in "100: 100..199".
func (s *scene) left() string {
	stored := s.stored()
	var ranges []metadata.Range
	for _, e := range stored.Listing.Entries {
		ranges = append(ranges, e.Segment.Offsets)
	}
	return fmt.Sprintf("%d: %s", stored.Layout(stored.History()).Floor, JoinRanges(ranges))
}

func (s *scene) elect() {
	s.record(metadata.Note{History: electedAt150})
	s.putIn(electedAt150, 150, 180)
}

const mistyped = 1_000_000

var purges = map[string]struct {
	prepare       func(s *scene)
	before        int64
	left, finding string
}{
	"at a border":      {func(*scene) {}, 200, "200: 200..299", ""},
	"straddling":       {func(*scene) {}, 150, "150: 100..199, 200..299", ""},
	"only straddling":  {func(*scene) {}, 50, "50: 0..99, 100..199, 200..299", ""},
	"all":              {func(*scene) {}, PurgeAll, "300: ", ""},
	"mistyped":         {func(*scene) {}, mistyped, "300: ", ""},
	"zero":             {func(*scene) {}, 0, "0: 0..99, 100..199, 200..299", ""},
	"below a floor":    {func(s *scene) { s.floor(200) }, 50, "200: 200..299", ""},
	"below the start":  {func(s *scene) { s.drop(s.header(s.a), s.data(s.a)) }, 50, "0: 100..199, 200..299", ""},
	"at the start":     {func(s *scene) { s.drop(s.header(s.a), s.data(s.a)) }, 100, "100: 100..199, 200..299", ""},
	"a hole":           {func(s *scene) { s.drop(s.header(s.b), s.data(s.b)) }, 200, "200: 200..299", ""},
	"missing data":     {func(s *scene) { s.drop(s.data(s.c)) }, 300, "300: ", ""},
	"missing manifest": {func(s *scene) { s.drop(s.header(s.a)) }, 100, "100: 100..199, 200..299", ""},
	"last manifest":    {func(s *scene) { s.drop(s.header(s.c)) }, 300, "300: ", ""},
	"part of the last": {func(s *scene) { s.drop(s.header(s.c)) }, 250, "250: 200..299", "orphan 200..299"},
	"all with a half":  {func(s *scene) { s.drop(s.header(s.c)) }, PurgeAll, "300: ", ""},
	"past a half":      {func(s *scene) { s.drop(s.header(s.c)) }, mistyped, "200: 200..299", "orphan 200..299"},
	"only halves":      {func(s *scene) { s.drop(s.header(s.a), s.header(s.b), s.header(s.c)) }, 200, "200: 200..299", "orphan 200..299"},
	"flipped manifest": {func(s *scene) { s.flip(s.header(s.c), 30) }, mistyped, "300: ", ""},
	"unfinished uploads": {func(s *scene) {
		s.store = &interrupted{Store: s.spy, keys: []string{s.data(planOf(firstEpoch, span(50, 120))), s.data(planOf(firstEpoch, span(300, 400)))}}
	}, PurgeAll, "300: ", "orphan 300..399"},
	"two branches":          {(*scene).elect, PurgeAll, "180: ", ""},
	"below the fork":        {(*scene).elect, 100, "100: 100..199, 150..179, 200..299", "superseded 150..299"},
	"between the ends":      {(*scene).elect, 200, "180: 200..299", "superseded 200..299"},
	"half on a lost branch": {func(s *scene) { s.elect(); s.drop(s.header(s.c)) }, PurgeAll, "180: ", ""},
	"wiped disk": {func(s *scene) {
		h := metadata.History{{Number: 2}}
		s.record(metadata.Note{History: h})
		s.putIn(h, 0, 20)
	}, mistyped, "20: ", ""},
	"unproven":        {func(s *scene) { s.record(metadata.Note{History: metadata.History{{Number: 4, Start: 500}}}) }, PurgeAll, "0: ", ""},
	"history missing": {func(s *scene) { s.drop(s.stored().Listing.Notes[0].Key) }, PurgeAll, "0: ", ""},
	"shared part uncopied": {func(s *scene) {
		s.drop(s.header(s.b), s.data(s.b))
		s.record(metadata.Note{History: electedAt150})
	}, PurgeAll, "100: 200..299", "superseded 200..299"},
}

func TestPurge(t *testing.T) {
	for name, c := range purges {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, true)
			c.prepare(s)
			s.ring = nil
			before := s.keysBelow("")
			if must(s.PlanPurge(s.ctx, orders, c.before)); !slices.Equal(s.keysBelow(""), before) {
				t.Fatal("planning changed the store")
			}
			check(t, s.purge(c.before))
			if found := s.report(true).Findings; s.left() != c.left || digestOf(found) != c.finding {
				t.Fatalf("left %q and %q, want %q and %q", s.left(), found, c.left, c.finding)
			}
			if again := must(s.PlanPurge(s.ctx, orders, c.before)); len(again.Floors)+len(again.Doomed) > 0 {
				t.Errorf("a second purge would do more: %+v", again)
			}
		})
	}
}

func TestPurgeSparesWhatComesLater(t *testing.T) {
	s := newScene(t, true)
	s.elect()
	check(t, s.purge(mistyped))
	stored := s.stored()
	if newest := stored.Notes[len(stored.Notes)-1]; newest.LeaderEpoch != 1 || len(stored.Notes) != 4 {
		t.Errorf("want two floors under epoch 1, got %+v", stored.Notes)
	}
	s.putIn(electedAt150, 180, 250)
	s.put(200, 300) // a deposed leader's late copy
	stored = s.stored()
	wantLog(t, s.Scan(s.ctx, orders, stored.Layout(electedAt150), span(180, 250)), logOf(electedAt150, span(180, 250)))
	if old := stored.Layout(stored.AsOf(0)); len(old.Pieces) > 0 {
		t.Errorf("the lost branch still gives %v", old.Pieces)
	}
}

func TestPurgeLeavesNoNoticeInABackup(t *testing.T) {
	s := newScene(t, false)
	s.drop(s.keysBelow("c1/" + rootDir)...)
	check(t, s.CreateRoot(s.ctx, Root{metadata.NewID(), Backup}))
	if check(t, s.purge(100)); len(must(s.Notices(s.ctx))) > 0 || s.left() != "100: 100..199, 200..299" {
		t.Errorf("got %q", s.keysBelow(""))
	}
}

// fuse is a store whose user is killed at a change: before it, or just after.
type fuse struct {
	backend.Store
	mu      sync.Mutex
	changes int
	after   bool
}

func (f *fuse) change(do func() error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.changes--; f.changes >= 0 {
		return do()
	}
	if f.changes == -1 && f.after {
		_ = do()
	}
	return errStore
}

func (f *fuse) Put(ctx context.Context, key string, src io.Reader) error {
	return f.change(func() error { return f.Store.Put(ctx, key, src) })
}

func (f *fuse) Delete(ctx context.Context, key string) error {
	return f.change(func() error { return f.Store.Delete(ctx, key) })
}

// killAtEachChange gives try a fuse for every step of its work, until one does not blow.
func killAtEachChange(t *testing.T, try func(f *fuse) error) {
	for _, after := range []bool{false, true} {
		for n := 0; ; n++ {
			f := &fuse{changes: n, after: after}
			if err := try(f); (err == nil) != (f.changes >= 0) {
				t.Fatalf("killed at change %d, it returned %v", n, err)
			} else if err == nil {
				break
			}
		}
	}
}

func TestPurgeCanBeKilledAtEveryChange(t *testing.T) {
	for name, c := range purges {
		t.Run(name, func(t *testing.T) {
			killAtEachChange(t, func(f *fuse) error {
				s := newScene(t, false)
				c.prepare(s)
				prior := s.report(false)
				lost, objects, harmed := prior.Lost(orders), len(s.stored().Listing.Entries), len(prior.Damage()) > 0
				f.Store, s.spy.Store = s.spy.Store, f
				err := s.purge(c.before)
				s.spy.Store = f.Store

				report := s.report(false)
				for _, r := range report.Lost(orders) {
					if len(r.Without(lost...)) > 0 {
						t.Fatalf("a kill lost %v", r)
					}
				}
				if !harmed && len(report.Damage()) > 0 {
					t.Fatalf("a kill did damage: %q", report.Damage())
				}
				if len(s.stored().Listing.Entries) < objects && len(must(s.Notices(s.ctx))) == 0 {
					t.Fatal("it deleted before it told the sidecars")
				}
				check(t, s.purge(c.before))
				if told := len(must(s.Notices(s.ctx))) > 0; s.left() != c.left || !told && !strings.HasPrefix(c.left, "0:") {
					t.Fatalf("a second run left %q, and a notice: %t", s.left(), told)
				}
				return err
			})
		})
	}
}

func TestPurgeChangesNothingIfItCannotRead(t *testing.T) {
	s := newScene(t, true)
	before := s.keysBelow("")
	s.spy.intercept(nil)
	must(s.PlanPurge(s.ctx, orders, PurgeAll))
	for n := range s.spy.count("") {
		s.spy.intercept(func(context.Context, string, string) error {
			if s.spy.count("") > n {
				return errStore
			}
			return nil
		})
		if wantErr(t, s.purge(PurgeAll), errStore); !slices.Equal(s.keysBelow(""), before) {
			t.Fatalf("it changed the store after request %d failed", n)
		}
	}
}

func TestAKilledRewrapLeavesASoundArchive(t *testing.T) {
	killAtEachChange(t, func(f *fuse) error {
		s := newScene(t, true)
		s.ring = must(must(s.ring.Add("second")).Activate("second"))
		s.put(300, 400)
		old := s.ring
		s.ring = must(must(s.ring.Add("third")).Activate("third"))
		f.Store, s.spy.Store = s.spy.Store, f
		_, err := s.Rewrap(s.ctx)
		s.spy.Store = f.Store
		if r := s.report(true); len(r.Findings) > 0 {
			t.Fatalf("after a kill: %q", r.Findings)
		}
		must(s.Rewrap(s.ctx))
		if r := s.report(true); len(r.Findings) > 0 {
			t.Fatalf("after a second run: %q", r.Findings)
		}
		s.ring = old
		if got := digestOf(s.report(false).Findings); got != "wrong_key 0..99; wrong_key 100..199; wrong_key 200..299; wrong_key 300..399" {
			t.Fatalf("with the old keys: %q", got)
		}
		return err
	})
}
