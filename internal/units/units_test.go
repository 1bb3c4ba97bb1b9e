package units

import "testing"

func check[T comparable](t *testing.T, parse func(string) (T, error), good map[string]T, bad ...string) {
	t.Helper()
	for s, want := range good {
		if got, err := parse(s); err != nil || got != want {
			t.Errorf("%q gives %v, %v; want %v", s, got, err, want)
		}
	}
	for _, s := range bad {
		if got, err := parse(s); err == nil {
			t.Errorf("%q gives %v; want an error", s, got)
		}
	}
}

func TestBytes(t *testing.T) {
	check(t, Bytes, map[string]int64{
		"0": 0, "-1": -1, "010": 10, "9223372036854775807": 1<<63 - 1, "50MB": 50e6, "1 MiB": 1 << 20, "1.5gb": 1.5e9, "512Mi": 512 << 20,
	}, "", "1,5GB", "1,048,576", "1.048", "1.000GB", "-1MB", "9EiB", "9223372036854775808", "7d", "MB", "1e6")
}

func TestMillis(t *testing.T) {
	check(t, Millis, map[string]int64{
		"-1": -1, "30000": 30000, "7d": 604_800_000, "7 D": 604_800_000, "1h30m": 5_400_000, "1.5s": 1500, "200MS": 200, "1w": 604_800_000,
	}, "", "6M", "6M1d", "1.5", "1,5h", "1.000s", "-1h", "1us", "1y", "1GB", "999999999d")
}

func TestRate(t *testing.T) {
	check(t, Rate, map[string]float64{"3000": 3000, "50MB": 50e6, "1GB/s": 1e9, "864 MB / day": 10_000, "60kB/m": 1000},
		"", "0", "-5", "50Mb/s", "50Mbps", "1GB/year")
}
