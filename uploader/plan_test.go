package uploader

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tierd-io/tierd/local"
	"github.com/tierd-io/tierd/metadata"
)

var planNow = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

const hourMs = 3_600_000

// scene is a log of five files of 10 offsets and 100 bytes, written 5, 4, 3, 2
// and 1 hours ago. The four closed ones are archived, and all notes are in order.
func scene(change func(s *situation)) *situation {
	none := noLimits("test")
	s := &situation{
		now: planNow, policy: DefaultPolicy(), abandonAfter: 10 * time.Minute, oldestUncopied: -1, epoch: 2,
		rules:   rules{local: none, remote: none, broker: none.retention()},
		decided: metadata.Range{End: 50}, history: metadata.History{{}}, view: &metadata.View{},
	}
	for i := range int64(5) {
		r, at := metadata.Range{Start: 10 * i, End: 10*i + 10}, planNow.Add(time.Duration(i-5)*time.Hour)
		s.files = append(s.files, file{local.Segment{Base: r.Start, Next: r.End, Modified: at}, r, 100, at.UnixMilli()})
		s.state.Segments = append(s.state.Segments, &metadata.Segment{
			ID: metadata.ID{byte(i)}, Offsets: r, Epochs: s.history.Clip(r), Size: 100, MaxTimestamp: at.UnixMilli(), FileTime: at.UnixMilli(),
		})
	}
	s.files[4].Next, s.state.Segments = -1, s.state.Segments[:4]
	s.state.Notes = []metadata.Note{{History: s.history}, {Counter: 1, Topic: &metadata.Description{Retention: none.retention()}}}
	change(s)
	s.judge()
	return s
}

// retain makes a total retention both wanted and recorded.
func (s *situation) retain(ms, bytes int64) {
	s.rules.remote = limits{Limit{Value: ms}, Limit{Value: bytes}}
	s.state.Notes[1].Topic.Retention = s.rules.remote.retention()
}

func steps(d decision) string { return strings.Trim(fmt.Sprint(d.steps), "[]") }

func TestPlan(t *testing.T) {
	for name, c := range map[string]struct {
		change func(s *situation)
		want   string
	}{
		"nothing to do":                 {func(*situation) {}, ""},
		"only whole files fit the size": {func(s *situation) { s.rules.local.bytes.Value = 201 }, "trim offsets 0..19"},
		"an exact fit goes":             {func(s *situation) { s.rules.local.bytes.Value = 200 }, "trim offsets 0..29"},
		"the active file stays":         {func(s *situation) { s.rules.local.bytes.Value = 0 }, "trim offsets 0..39"},
		"age must exceed the limit":     {func(s *situation) { s.rules.local.ms.Value = 4 * hourMs }, "trim offsets 0..9"},
		"either limit is enough":        {func(s *situation) { s.rules.local = limits{Limit{Value: 3*hourMs - 1}, Limit{Value: 400}} }, "trim offsets 0..29"},
		"the first survivor stops it":   {func(s *situation) { s.rules.local.ms.Value, s.files[1].maxTimestamp = hourMs, planNow.UnixMilli() }, "trim offsets 0..9"},
		"future and absent timestamps age by file time": {func(s *situation) {
			s.rules.local.ms.Value, s.files[0].maxTimestamp, s.files[1].maxTimestamp = 3*hourMs, planNow.UnixMilli()+1, -1
		}, "trim offsets 0..19"},
		"one decided batch stays": {func(s *situation) { s.rules.local.bytes.Value, s.decided.End = 0, 40 }, "trim offsets 0..29"},
		"a trim stops at a hole": {func(s *situation) {
			s.rules.local.bytes.Value, s.state.Segments = 0, slices.Delete(s.state.Segments, 1, 2)
		}, "trim offsets 0..9 copy offsets 10..19"},
		"a backlog goes before a trim that rests": {func(s *situation) {
			s.rules.local.bytes.Value, s.state.Segments, s.trimRestsUntil = 0, s.state.Segments[:1], planNow.Add(time.Second)
		}, "copy offsets 10..19 trim offsets 0..9"},
		"a broken segment is copied again": {func(s *situation) {
			s.rules.local.bytes.Value, s.broken = 0, map[metadata.ID]error{{0}: errors.New("gone")}
		}, "copy offsets 0..9"},
		"only what another leader left is copied": {func(s *situation) {
			s.state.Segments = s.state.Segments[:2]
			s.state.Segments[1].Offsets.End = 23
		}, "copy offsets 23..29"},
		"a file beyond the stable offset waits": {func(s *situation) { s.state.Segments, s.decided.End = s.state.Segments[:3], 35 }, ""},
		"idle data is copied by its timer":      {func(s *situation) { s.policy.MaxDelay, s.decided.End = time.Hour, 45 }, "copy offsets 40..44"},
		"or at half the broker's retention":     {func(s *situation) { s.rules.broker.Ms = 2 * hourMs }, "copy offsets 40..49"},
		"but not once for each batch of a backfill": {func(s *situation) {
			s.rules.broker.Ms, s.pause, s.files[4].Modified = 2*hourMs-2, time.Second, planNow
		}, ""},
		"a log cut below its floor is not trimmed": {func(s *situation) {
			s.rules.local.bytes.Value, s.state.Segments = 0, nil
			s.state.Notes = append(s.state.Notes, metadata.Note{Counter: 2, Floor: metadata.NewFloor(s.history, 51)})
		}, ""},
		"nor once it has grown past it": {func(s *situation) {
			s.rules.local.bytes.Value, s.timers = 0, map[timer]time.Time{{what: "shrunk"}: planNow}
		}, ""},
		"or by a flush":  {func(s *situation) { s.flushTo = 50 }, "copy offsets 40..49"},
		"expiry by time": {func(s *situation) { s.retain(3*hourMs, -1) }, "expire the archive below offset 20"},
		"expiry by size counts each offset once": {func(s *situation) {
			s.retain(-1, 300)
			again := *s.state.Segments[3]
			s.state.Segments = append(s.state.Segments, &again)
		}, "expire the archive below offset 20"},
		"a shorter retention waits": {func(s *situation) { s.rules.remote.ms.Value = 1 }, ""},
		"and is then recorded first": {func(s *situation) {
			s.rules.remote.ms.Value, s.timers = 1, map[timer]time.Time{{what: "ms", value: 1}: planNow.Add(-24 * time.Hour)}
		}, "record the topic"},
		"a longer retention counts at once": {func(s *situation) { s.retain(1, -1); s.rules.remote.ms.Value = -1 }, "record the topic"},
		"a new history comes before a trim": {func(s *situation) {
			s.rules.local.bytes.Value, s.history = 0, metadata.History{{}, {Number: 2, Start: 45}}
		}, "record the history"},
		"an overtaken copy is a gap": {func(s *situation) {
			s.state.Segments, s.files, s.decided.Start = s.state.Segments[:1], s.files[3:], 30
		}, "record the gap 10..29"},
		"what went before tiering began is none": {func(s *situation) {
			s.state.Segments, s.files, s.decided.Start, s.firstStart = nil, s.files[3:], 30, 30
		}, "copy offsets 30..39"},
		"an earlier epoch's attempt is settled at once": {func(s *situation) {
			s.view.Open = []*metadata.Segment{{ID: metadata.ID{8}, LeaderEpoch: 2}, {Offsets: metadata.Range{End: 7}, LeaderEpoch: 1}}
		}, "settle segment 0..6"},
		"a deposed leader does nothing": {func(s *situation) { s.rules.local.bytes.Value, s.state.Notes[1].LeaderEpoch = 0, 3 }, ""},
		"a topic that left tiering only expires": {func(s *situation) {
			s.retain(4*hourMs, -1)
			s.rules.notTiered, s.flushTo = "left", 50
		}, "expire the archive below offset 10"},
		"a deleted topic keeps its recorded retention": {func(s *situation) {
			s.retain(4*hourMs, -1)
			s.deleted, s.files, s.rules = true, nil, rules{}
		}, "expire the archive below offset 10"},
	} {
		if got := steps(plan(scene(c.change))); got != c.want {
			t.Errorf("%s: the plan is %q, want %q", name, got, c.want)
		}
	}
}

func TestPlanSaysWhatIsWrong(t *testing.T) {
	uncopied := func(s *situation) { s.state.Segments = nil }
	for want, change := range map[string]func(s *situation){
		"retention.ms will delete offsets 0..9 1 hour from now":    func(s *situation) { uncopied(s); s.rules.broker.Ms = 6 * hourMs },
		"retention.bytes will delete offsets 0..9 1 hour from now": func(s *situation) { uncopied(s); s.rules.broker.Bytes = 500 },
		"the last stable offset to pass 40; it is at 35":           func(s *situation) { s.decided.End = 35 },
		"from -1 to 1 ms; that takes effect in 24h":                func(s *situation) { s.rules.remote.ms.Value = 1 },
		"offsets 25..39 were lost by the cluster":                  func(s *situation) { s.history = metadata.History{{}, {Number: 2, Start: 25}} },
		"--partition 0 --as-of-epoch 0":                            func(s *situation) { s.history = metadata.History{{Number: 2}} },
		"gone; offsets 0..9 are lost":                              func(s *situation) { s.decided.Start, s.broken = 20, map[metadata.ID]error{{0}: errors.New("gone")} },
		"the log was cut below offset 40":                          func(s *situation) { s.files, s.decided.End = s.files[:2], 20 },
	} {
		d := plan(scene(change))
		if said := fmt.Sprint(d.warnings, d.waiting); !strings.Contains(said, want) {
			t.Errorf("the plan says %s, want %q", said, want)
		}
	}
	if d := plan(scene(func(s *situation) { s.rules.broker.Ms = 100 * hourMs })); len(d.warnings)+len(d.waiting) > 0 || d.headroom != 99*time.Hour {
		t.Errorf("a healthy partition gives %+v", d)
	}
}
