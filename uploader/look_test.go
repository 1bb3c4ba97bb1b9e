package uploader

import "testing"

func TestForeignDelete(t *testing.T) {
	earlier := scene(func(*situation) {})
	for name, c := range map[string]struct {
		start, trimmedTo, brokerMs int64
		want                       bool
	}{
		"its own trim":           {20, 20, -1, false},
		"the broker's retention": {20, 0, 3 * hourMs, false},
		"too young for that":     {20, 0, 5 * hourMs, true},
		"inside a file":          {25, 20, 1, true},
	} {
		s := scene(func(s *situation) { s.decided.Start, s.files, s.rules.broker.Ms = c.start, s.files[2:], c.brokerMs })
		if got := foreignDelete(earlier, s, c.trimmedTo); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
