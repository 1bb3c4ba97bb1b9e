package sizing

import (
	"math"

	"github.com/dustin/go-humanize"
)

func count(n float64) string { return humanize.Commaf(math.Round(n*100) / 100) }

func several(n float64, noun string) string {
	if count(n) != "1" {
		noun += "s"
	}
	return count(n) + " " + noun
}

// size uses binary units for sizes that were plainly given in them, and otherwise the decimal ones in which disks are sold.
func size(bytes float64) string {
	base, names := 1000.0, []string{"B", "kB", "MB", "GB", "TB", "PB"}
	if bytes > 0 && math.Mod(bytes, 1<<20) == 0 && math.Mod(bytes, 1e6) != 0 {
		base, names = 1024, []string{"B", "KiB", "MiB", "GiB", "TiB", "PiB"}
	}
	for bytes >= base && len(names) > 1 {
		bytes, names = bytes/base, names[1:]
	}
	return count(bytes) + " " + names[0]
}

func exactSize(bytes float64) string { return size(bytes) + " (" + count(bytes) + " B)" }

func perSecond(bytes float64) string { return size(bytes) + "/s" }

func millis(ms int64) string { return span(seconds(ms)) }

func span(seconds float64) string {
	switch {
	case seconds >= day:
		return several(seconds/day, "day")
	case seconds >= 3600:
		return count(seconds/3600) + " h"
	case seconds >= 60:
		return count(seconds/60) + " min"
	}
	return count(seconds) + " s"
}
