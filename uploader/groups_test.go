package uploader

import (
	"errors"
	"testing"
	"time"

	"github.com/tierd-io/tierd/internal/broker"
)

func TestSpareGroups(t *testing.T) {
	s := scene(func(s *situation) { s.decided.Start = 10 })
	at := func(offset int64) []broker.Position {
		return []broker.Position{{Group: "past", Offset: 5}, {Group: "slow", Offset: offset}}
	}
	long := []groupHold{{30, planNow.Add(-24 * time.Hour)}, {40, planNow.Add(-time.Hour)}}
	for name, c := range map[string]struct {
		positions []broker.Position
		err       error
		holds     []groupHold
		want      int64
	}{
		"groups outside the trim hold nothing":    {at(40), nil, nil, 40},
		"a group keeps its file":                  {at(25), nil, nil, 20},
		"a group at the log start holds all":      {at(10), nil, nil, 0},
		"not knowing is not no group":             {nil, errors.New("denied"), nil, 0},
		"the wait ends for what was due then":     {at(15), nil, long, 30},
		"also without knowing":                    {nil, errors.New("denied"), long, 30},
		"a hold on what is no border waits again": {at(10), nil, []groupHold{{15, long[0].since}}, 0},
	} {
		got, holds, reason := spareGroups(s, 40, c.positions, c.err, c.holds)
		if waits := c.want < 40; got != c.want || waits != (reason != "") || waits && holds[len(holds)-1].border != 40 {
			t.Errorf("%s: trims to %d, holding %v for %q; want %d", name, got, holds, reason, c.want)
		}
	}
}
