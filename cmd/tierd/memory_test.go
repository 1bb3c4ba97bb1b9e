package main

import "testing"

func TestGarbageFollowsWhatIsScanned(t *testing.T) {
	for name, tt := range map[string]struct {
		live, scanned uint64
		want          int
	}{
		"before the first collection": {0, 0, 100},
		"an empty cache":              {8 << 20, 2 << 20, 100},
		"a full cache":                {200 << 20, 12 << 20, 18},
		"a huge cache":                {64 << 30, 4 << 20, 1},
		"a large catalog":             {400 << 20, 320 << 20, 22},
	} {
		if got := gcPercent(tt.live, tt.scanned); got != tt.want {
			t.Errorf("%s: GOGC is %d, want %d", name, got, tt.want)
		}
	}
}
