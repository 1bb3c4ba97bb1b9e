package archive

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tierd-io/tierd/crypto"
	"github.com/tierd-io/tierd/metadata"
)

func rotated(ring *crypto.Keyring, id string) *crypto.Keyring {
	return must(must(ring.Add(id)).Activate(id))
}

func (f *fixture) wantReadable(ring *crypto.Keyring) {
	f.t.Helper()
	a := f.with(ring)
	for _, s := range f.segments {
		wantLog(f.t, a.readSegment(f.ctx, orders, s), logOf(firstEpoch, s.Offsets))
	}
}

func TestWritersShareAKeyUntilItIsUnfit(t *testing.T) {
	f := newFixture(t, Options{Encrypt: true})
	var writers sync.WaitGroup
	for range 8 {
		writers.Go(func() { must(f.PutData(f.ctx, orders, planOf(firstEpoch, span(0, 5)), bytes.NewReader(nil))) })
	}
	writers.Wait()
	first := f.put(0, 10).Key
	f.Archive = f.open(Options{Encrypt: true, Keyring: f.keys.source})
	if f.put(10, 20).Key != first || len(must(f.KeyIDs(f.ctx))) != 1 {
		t.Fatalf("archive keys: %v", must(f.KeyIDs(f.ctx)))
	}
	used := []metadata.ID{first}
	wantNew := func(why string) {
		t.Helper()
		key := f.put(20, 30).Key
		if slices.Contains(used, key) {
			t.Fatalf("an archive key is used again %s", why)
		}
		used = append(used, key)
		must(f.Confirm(f.ctx, orders, f.segments[len(f.segments)-1]))
	}
	f.ring = rotated(f.ring, "second")
	wantNew("after a rotation")
	f.ring = rotated(f.ring, "third")
	must(f.Rewrap(f.ctx))
	wantNew("after a rewrap to the active key")
	check(t, f.spy.Delete(f.ctx, f.keysBelow("c1/" + keysDir + used[2].String() + "/")[0]))
	wantNew("though its wrap is gone")
	f.replace(f.keysBelow("c1/" + keysDir + used[3].String() + "/")[0], nil)
	wantNew("though its wrap is damaged")

	_, err := f.with(rotated(crypto.NewKeyring(), "third")).PutData(f.ctx, orders, planOf(firstEpoch, span(0, 5)), bytes.NewReader(nil))
	wantErr(t, err, ErrKey, `"third"`)
}

func TestAKeyIsReadBackBeforeItIsUsed(t *testing.T) {
	f := newFixture(t, Options{Encrypt: true})
	f.spy.intercept(func(ctx context.Context, op, key string) error {
		if op == "get" {
			return f.spy.Store.Delete(ctx, key)
		}
		return nil
	})
	_, err := f.PutData(f.ctx, orders, planOf(firstEpoch, span(0, 5)), bytes.NewReader(nil))
	if wantErr(t, err, ErrMissing); f.spy.count("put.data") > 0 {
		t.Fatal("data was written")
	}
}

// twoKeys returns an archive under two keyring keys, and a keyring that adds "a" and "b".
func twoKeys(t *testing.T) (*fixture, *crypto.Keyring) {
	f := newFixture(t, Options{Encrypt: true})
	f.put(0, 10)
	f.ring = rotated(f.ring, "second")
	f.put(10, 20)
	return f, rotated(rotated(f.ring, "b"), "a")
}

// at runs interrupt before the store's nth request, and reports whether it came to that.
func (f *fixture) at(n int, interrupt func() error, run func()) (reached bool) {
	f.spy.intercept(func(context.Context, string, string) error {
		if reached || f.spy.count("") <= n {
			return nil
		}
		reached = true
		return interrupt()
	})
	defer f.spy.intercept(nil)
	run()
	return reached
}

func TestRewrapCanStopAtEveryStep(t *testing.T) {
	for step, more := 0, true; more; step++ {
		f, ring := twoKeys(t)
		var err error
		more = f.at(step, func() error { return errStore }, func() { _, err = f.with(ring).Rewrap(f.ctx) })
		if (err != nil) != more {
			t.Fatalf("step %d: %v", step, err)
		}
		f.wantReadable(ring)

		must(f.with(ring).Rewrap(f.ctx))
		if keys := f.keysBelow("c1/" + keysDir); len(keys) != 2 || !strings.HasSuffix(keys[0], "-a.key") || !strings.HasSuffix(keys[1], "-a.key") {
			t.Fatalf("step %d left %v", step, keys)
		}
		f.wantReadable(ring)
		_, err = f.Confirm(f.ctx, orders, f.segments[0])
		wantErr(t, err, ErrKey, `"a"`)
		if must(f.with(ring).Rewrap(f.ctx)) != 0 || f.spy.count("put.manifest")+f.spy.count("put.data") > 0 {
			t.Fatal("a rewrap did more than it had to")
		}
	}
}

// Each rewrap is held before every one of its requests in turn, while the other runs.
func TestTwoRewrapsNeverDropTheLastWrap(t *testing.T) {
	const steps = 7
	for i := range steps * steps {
		f := newFixture(t, Options{Encrypt: true})
		f.put(0, 10)
		ring := rotated(rotated(f.ring, "b"), "a")
		start := func(active string, holdAt int) (finish func()) {
			held, resume, done := make(chan struct{}), make(chan struct{}), make(chan struct{})
			spy := &spyStore{Store: f.spy}
			spy.intercept(func(context.Context, string, string) error {
				if spy.count("") == holdAt+1 {
					close(held)
					<-resume
				}
				return nil
			})
			go func() {
				defer close(done)
				own := must(ring.Activate(active))
				_, _ = must(New(spy, "c1", Options{Keyring: func() *crypto.Keyring { return own }})).Rewrap(f.ctx) // either may lose
			}()
			select {
			case <-held:
			case <-done:
			}
			return func() { close(resume); <-done }
		}
		finishA, finishB := start("a", i/steps), start("b", i%steps)
		finishA()
		f.wantReadable(ring)
		finishB()
		f.wantReadable(ring)
	}
}

func TestReadersSurviveARewrap(t *testing.T) {
	for step, more := 0, true; more; step++ {
		f, ring := twoKeys(t)
		more = f.at(step, func() error {
			_, err := f.with(ring).Rewrap(f.ctx)
			return err
		}, func() { f.wantReadable(ring) })
	}
}

func TestRewrapGoesOnPastAKeyThatItLacks(t *testing.T) {
	f := newFixture(t, Options{Encrypt: true})
	lost := f.ring.Active()
	f.put(0, 10)
	f.ring = crypto.NewKeyring()
	f.put(10, 20)
	changed, err := f.with(rotated(f.ring, "a")).Rewrap(f.ctx)
	wantErr(t, err, ErrKey, lost)
	ids := must(f.open(Options{}).KeyIDs(f.ctx))
	if changed != 1 || !slices.Equal(ids[f.segments[0].Key], []string{lost}) || !slices.Equal(ids[f.segments[1].Key], []string{"a"}) {
		t.Fatalf("changed %d, leaving %v", changed, ids)
	}
}
