package archive

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tierd-io/tierd/backend"
	"github.com/tierd-io/tierd/chunking"
	"github.com/tierd-io/tierd/crypto"
	"github.com/tierd-io/tierd/metadata"
)

// electedAt150 is the history after an election that reused the offsets from 150.
var electedAt150 = metadata.History{{Number: 0, Start: 0}, {Number: 1, Start: 150}}

// scene is a tiered archive of offsets 0..299, in three segments with a chunk for each batch.
type scene struct {
	*fixture
	a, b, c *metadata.Segment
}

func newScene(t testing.TB, encrypt bool) *scene {
	s := &scene{fixture: newFixture(t, Options{Encrypt: encrypt, Compression: chunking.S2, ChunkSize: 400})}
	check(t, s.CreateRoot(s.ctx, Root{metadata.NewID(), Tiered}))
	s.record(metadata.Note{History: firstEpoch})
	s.a, s.b, s.c = s.put(0, 100), s.put(100, 200), s.put(200, 300)
	return s
}

func (s *scene) stored() Stored { return must(s.State(s.ctx, orders)) }

// record stores a note under the newest epoch, and returns its key.
func (s *scene) record(n metadata.Note) string {
	state, h := s.stored(), n.History
	if h == nil {
		h = state.History()
	}
	fresh := state.NewNote(h[len(h)-1].Number)
	n.ID, n.LeaderEpoch, n.Counter = fresh.ID, fresh.LeaderEpoch, fresh.Counter
	check(s.t, s.PutNote(s.ctx, orders, n))
	return s.RefOf(orders, n).Key
}

func (s *scene) floor(offset int64) {
	s.record(metadata.Note{Floor: metadata.NewFloor(s.stored().History(), offset)})
}

func (s *scene) putIn(h metadata.History, start, end int64) *metadata.Segment {
	return s.putLog(h, span(start, end), logOf(h, span(start, end)))
}

func (s *scene) data(seg *metadata.Segment) string   { return s.dataKey(orders, seg) }
func (s *scene) header(seg *metadata.Segment) string { return s.manifestKey(orders, seg) }

func (s *scene) drop(keys ...string) {
	for _, key := range keys {
		check(s.t, s.spy.Store.Delete(s.ctx, key))
	}
}

func (s *scene) flip(key string, position int64) {
	content := s.object(key)
	content[position] ^= 1
	s.replace(key, content)
}

// position returns where the chunk that holds offset starts.
func (s *scene) position(seg *metadata.Segment, offset int64) int64 {
	m := must(s.Manifest(s.ctx, orders, seg))
	return m.Chunks[m.find(offset)].Position
}

func (s *scene) fromTheFuture(key string) {
	s.replace(key, rechecksum(s.object(key), func(raw []byte) []byte { raw[versionAt+1]++; return raw }))
}

func (s *scene) report(deep bool) Report {
	return must(s.Verify(s.ctx, []metadata.Partition{orders}, VerifyOptions{Deep: deep}))
}

// digestOf spells findings as in "hole 100..199 lost 100..199; gap 0..9".
func digestOf(findings []Finding) string {
	var texts []string
	for _, f := range findings {
		text := string(f.Kind)
		if !f.Offsets.Empty() {
			text += " " + f.Offsets.String()
		}
		if len(f.Lost) > 0 {
			text += " lost " + JoinRanges(f.Lost)
		}
		texts = append(texts, text)
	}
	return strings.Join(texts, "; ")
}

// interrupted is a store with unfinished Puts.
type interrupted struct {
	backend.Store
	mu   sync.Mutex // deletes run in parallel
	keys []string
}

func (l *interrupted) Unfinished(context.Context, string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for _, key := range l.keys {
			if !yield(key, nil) {
				return
			}
		}
	}
}

func (l *interrupted) Delete(ctx context.Context, key string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if i := slices.Index(l.keys, key); i >= 0 {
		l.keys[i] = "gone"
	}
	return l.Store.Delete(ctx, key)
}

func TestVerifyNamesEachFault(t *testing.T) {
	const same = "="
	for name, c := range map[string]struct {
		harm          func(s *scene)
		shallow, deep string
		damage        bool
	}{
		"nothing":                    {func(*scene) {}, "", same, false},
		"data missing":               {func(s *scene) { s.drop(s.data(s.b)) }, "missing_data 100..199 lost 100..199", same, true},
		"data missing, held":         {func(s *scene) { s.drop(s.data(s.b)); s.put(50, 250) }, "orphan 100..199", same, false},
		"data missing in part":       {func(s *scene) { s.drop(s.data(s.b)); s.put(120, 150) }, "missing_data 100..199 lost 100..119, 150..199", same, true},
		"both copies missing":        {func(s *scene) { s.drop(s.data(s.c), s.data(s.put(200, 300))) }, "missing_data 200..299 lost 200..299; missing_data 200..299 lost 200..299", same, true},
		"short":                      {func(s *scene) { s.replace(s.data(s.b), s.object(s.data(s.b))[:s.position(s.b, 170)+9]) }, "wrong_size 170..199 lost 170..199", same, true},
		"empty":                      {func(s *scene) { s.replace(s.data(s.b), nil) }, "wrong_size 100..199 lost 100..199", same, true},
		"long":                       {func(s *scene) { s.replace(s.data(s.b), append(s.object(s.data(s.b)), 0)) }, "wrong_size 100..199", same, true},
		"two chunks":                 {func(s *scene) { s.flip(s.data(s.b), 0); s.flip(s.data(s.b), s.position(s.b, 195)+20) }, "", "damaged_chunk 100..104 lost 100..104; damaged_chunk 195..199 lost 195..199", true},
		"chunk, held":                {func(s *scene) { s.flip(s.data(s.b), 0); s.put(100, 110) }, "", "damaged_chunk 100..104", true},
		"chunk under the floor":      {func(s *scene) { s.flip(s.data(s.a), 0); s.floor(5) }, "", same, false},
		"manifest flipped":           {func(s *scene) { s.flip(s.header(s.c), 30) }, "damaged_manifest 200..299 lost 200..299", same, true},
		"manifest flipped, held":     {func(s *scene) { s.put(100, 200); s.flip(s.header(s.b), 30) }, "damaged_manifest 100..199", same, true},
		"manifest of another":        {func(s *scene) { s.replace(s.header(s.b), s.object(s.header(s.a))) }, "damaged_manifest 100..199 lost 100..199", same, true},
		"later manifest":             {func(s *scene) { s.fromTheFuture(s.header(s.b)) }, "unknown_version 100..199", same, true},
		"manifest missing":           {func(s *scene) { s.drop(s.header(s.b)) }, "missing_manifest 100..199 lost 100..199", same, true},
		"first manifest, and a hole": {func(s *scene) { s.drop(s.header(s.a), s.header(s.b), s.data(s.b)) }, "missing_manifest 0..99 lost 0..99; hole 100..199 lost 100..199", same, true},
		"copy under way":             {func(s *scene) { s.drop(s.header(s.c)) }, "orphan 200..299", same, false},
		"failed attempt":             {func(s *scene) { s.drop(s.header(s.put(50, 150))) }, "orphan 50..149", same, false},
		"attempt in a gap":           {func(s *scene) { s.drop(s.header(s.b)); s.record(metadata.Note{Gap: new(span(100, 200))}) }, "orphan 100..199; gap 100..199", same, false},
		"unfinished upload": {func(s *scene) {
			s.store = &interrupted{Store: s.spy, keys: []string{s.data(planOf(firstEpoch, span(300, 400)))}}
		}, "orphan 300..399", same, false},
		"hole":                   {func(s *scene) { s.drop(s.header(s.b), s.data(s.b)) }, "hole 100..199 lost 100..199", same, true},
		"hole beside a gap":      {func(s *scene) { s.put(400, 450); s.record(metadata.Note{Gap: new(span(300, 350))}) }, "gap 300..349; hole 350..399 lost 350..399", same, true},
		"hole above the floor":   {func(s *scene) { s.floor(50); s.drop(s.header(s.a), s.data(s.a)) }, "hole 50..99 lost 50..99", same, true},
		"late start":             {func(s *scene) { s.drop(s.header(s.a), s.data(s.a)) }, "", same, false},
		"expiry under way":       {func(s *scene) { s.floor(200); s.drop(s.header(s.a), s.data(s.b)) }, "orphan 0..99; orphan 100..199", same, false},
		"note flipped":           {func(s *scene) { s.flip(s.record(metadata.Note{History: firstEpoch}), 20); s.drop(s.data(s.c)) }, "damaged_note; missing_data 200..299 lost 200..299", same, true},
		"later note":             {func(s *scene) { s.fromTheFuture(s.record(metadata.Note{History: firstEpoch})) }, "unknown_version", same, true},
		"history missing":        {func(s *scene) { s.drop(s.stored().Listing.Notes[0].Key) }, "missing_history 0..299", same, true},
		"superseded":             {func(s *scene) { s.record(metadata.Note{History: electedAt150}); s.putIn(electedAt150, 150, 180) }, "superseded 150..299", same, false},
		"superseded and missing": {func(s *scene) { s.record(metadata.Note{History: electedAt150}); s.drop(s.data(s.b)) }, "missing_data 100..199 lost 100..149; superseded 150..299", same, true},
		"unproven":               {func(s *scene) { s.record(metadata.Note{History: metadata.History{{Number: 4, Start: 500}}}) }, "unproven 0..299", same, false},
	} {
		t.Run(name, func(t *testing.T) {
			if c.deep == same {
				c.deep = c.shallow
			}
			for _, encrypt := range []bool{true, false} {
				s := newScene(t, encrypt)
				c.harm(s)
				shallow, deep := s.report(false), s.report(true)
				if digestOf(shallow.Findings) != c.shallow || digestOf(deep.Findings) != c.deep || len(deep.Damage()) > 0 != c.damage {
					t.Fatalf("got %q and deep %q, want %q and %q with damage %t", shallow.Findings, deep.Findings, c.shallow, c.deep, c.damage)
				}
				s.ring = nil
				if keyless := s.report(true); digestOf(keyless.Findings) != c.deep || keyless.Locked > 0 != encrypt {
					t.Fatalf("with no keyring: %+v", keyless)
				}
			}
		})
	}
}

func TestVerifyChecksKeys(t *testing.T) {
	each := func(kind FindingKind, lost bool) string {
		var findings []Finding
		for start := int64(0); start < 300; start += 100 {
			f := Finding{Kind: kind, Offsets: span(start, start+100)}
			if lost {
				f.Lost = []metadata.Range{f.Offsets}
			}
			findings = append(findings, f)
		}
		return digestOf(findings)
	}
	for name, c := range map[string]struct {
		harm         func(s *scene)
		want, saying string
	}{
		"lacking": {func(s *scene) { s.ring = crypto.NewKeyring() }, each(WrongKey, false), "lacks"},
		"wrong":   {func(s *scene) { s.ring = must(crypto.NewKeyring().Add(s.ring.Active())) }, each(WrongKey, false), "does not open it"},
		"no wrap": {func(s *scene) { s.drop(s.keysBelow("c1/" + keysDir)...) }, each(DamagedKey, true), "missing"},
		"flipped": {func(s *scene) { s.flip(s.keysBelow("c1/" + keysDir)[0], 40); s.ring = nil }, each(DamagedKey, true), "checksum"},
		"edited manifest": {func(s *scene) {
			s.replace(s.header(s.b), rechecksum(s.object(s.header(s.b)), func(raw []byte) []byte {
				return bytes.Replace(raw, []byte(`"file_time":7`), []byte(`"file_time":8`), 1)
			}))
		}, "damaged_manifest 100..199 lost 100..199", "authentication"},
	} {
		s := newScene(t, true)
		s.report(true) // whatever the archive remembers must not hide the fault
		c.harm(s)
		for _, deep := range []bool{false, true} {
			if got := s.report(deep).Findings; digestOf(got) != c.want || !strings.Contains(got[0].String(), c.saying) {
				t.Errorf("%s: got %q, want %q saying %q", name, got, c.want, c.saying)
			}
		}
	}
}

func TestDeepVerifyFindsEveryFlippedByte(t *testing.T) {
	s := newScene(t, true)
	small := s.put(300, 315)
	s.floor(300)
	for _, seg := range []*metadata.Segment{s.a, s.b, s.c} {
		check(t, s.Delete(s.ctx, orders, seg))
	}
	for _, c := range must(s.Manifest(s.ctx, orders, small)).Chunks {
		for position := c.Position; position < c.Position+int64(c.Stored); position++ {
			s.flip(s.data(small), position)
			if lost := s.report(true).Lost(orders); !slices.Equal(lost, []metadata.Range{span(c.First, c.Last+1)}) {
				t.Fatalf("byte %d of chunk %d..%d: lost %v", position, c.First, c.Last, lost)
			}
			s.flip(s.data(small), position)
		}
	}
}

func TestVerifyGoesOnPastAPartition(t *testing.T) {
	s, other := newScene(t, true), metadata.Partition{Topic: "audit"}
	s.drop(s.data(s.a))
	for _, trouble := range []func() error{func() error { return errStore }, func() error { panic("a bug") }} {
		s.spy.intercept(func(_ context.Context, _, key string) error {
			if strings.Contains(key, other.Topic) {
				return trouble()
			}
			return nil
		})
		var read atomic.Int64
		report := must(s.Verify(s.ctx, []metadata.Partition{other, orders}, VerifyOptions{Deep: true, Progress: func(n int64) { read.Add(n) }}))
		if digestOf(report.Damage()) != "unchecked; missing_data 0..99 lost 0..99" || read.Load() != s.b.Stored+s.c.Stored {
			t.Errorf("read %d bytes and found %q", read.Load(), report.Findings)
		}
	}
	cancelled, cancel := context.WithCancel(s.ctx)
	cancel()
	if _, err := s.Verify(cancelled, []metadata.Partition{orders}, VerifyOptions{}); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled run gave %v", err)
	}
}

func TestVerifyNeverTakesTheStoresTroubleForLoss(t *testing.T) {
	s := newScene(t, true)
	s.spy.intercept(nil)
	s.report(true)
	for n := range int64(s.spy.count("")) {
		var seen atomic.Int64
		s.spy.intercept(func(context.Context, string, string) error {
			if seen.Add(1) == n+1 {
				return errStore
			}
			return nil
		})
		if got := s.report(true).Findings; digestOf(got) != "unchecked" {
			t.Fatalf("request %d failed: %q", n, got)
		}
	}
}

// Each change of a daemon's, or its first half, happens before each of Verify's requests in turn.
func TestVerifyBesideADaemon(t *testing.T) {
	for name, change := range map[string]func(s *scene){
		"expire":   func(s *scene) { s.floor(200); s.drop(s.header(s.a), s.data(s.a), s.header(s.b)) },
		"copy":     func(s *scene) { s.put(300, 400); s.drop(s.header(s.put(400, 500))) },
		"replace":  func(s *scene) { s.put(100, 200); s.drop(s.header(s.b), s.data(s.b)) },
		"rewrap":   func(s *scene) { must(s.Rewrap(s.ctx)) },
		"election": func(s *scene) { s.record(metadata.Note{History: electedAt150}); s.putIn(electedAt150, 150, 400) },
		"prune": func(s *scene) {
			old := s.stored().Listing.Notes[0]
			s.record(metadata.Note{History: firstEpoch})
			s.drop(old.Key)
		},
		"end of life": func(s *scene) { s.floor(300); s.drop(s.keysBelow(s.partitionDir(orders))...) },
	} {
		for n, reached := int64(1), true; reached; n++ {
			s := newScene(t, true)
			s.ring = must(must(s.ring.Add("next")).Activate("next"))
			daemon := *s
			daemon.fixture = &fixture{t: t, ctx: s.ctx, spy: &spyStore{Store: s.spy.Store, counts: map[string]int{}}}
			daemon.Archive = daemon.with(s.ring)
			var seen atomic.Int64
			s.spy.intercept(func(context.Context, string, string) error {
				if seen.Add(1) == n {
					change(&daemon)
				}
				return nil
			})
			if damage := s.report(true).Damage(); len(damage) > 0 {
				t.Fatalf("%s before request %d: %q", name, n, damage)
			}
			reached = seen.Load() >= n
		}
	}
}

// tornListing leaves a name out of its first listing, as one that is taken during a copy can.
type tornListing struct {
	backend.Store
	name string
	torn atomic.Bool
}

func (l *tornListing) List(ctx context.Context, dir string, recursive bool) iter.Seq2[backend.Object, error] {
	return func(yield func(backend.Object, error) bool) {
		first := !l.torn.Swap(true)
		for obj, err := range l.Store.List(ctx, dir, recursive) {
			if (!first || !strings.Contains(obj.Key, l.name)) && !yield(obj, err) {
				return
			}
		}
	}
}

func TestVerifyDoesNotTrustOneListing(t *testing.T) {
	for _, suffix := range []string{"", dataSuffix, manifestSuffix} {
		s := newScene(t, true)
		s.store = &tornListing{Store: s.spy, name: segmentName(s.b) + suffix}
		if r := s.report(true); len(r.Findings) > 0 || r.Segments != 3 {
			t.Errorf("without %q: %+v", suffix, r)
		}
	}
}

func BenchmarkVerify(b *testing.B) {
	s := newScene(b, true)
	for _, deep := range []bool{false, true} {
		b.Run(fmt.Sprint("deep=", deep), func(b *testing.B) {
			for b.Loop() {
				s.report(deep)
			}
		})
	}
}
