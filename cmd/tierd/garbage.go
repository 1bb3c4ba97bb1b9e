package main

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	// leastGarbage is how much the heap may always grow between two collections,
	// up to Go's own doubling.
	leastGarbage = 16 << 20
	// scansPerByte is the most that the collector scans for each byte allocated.
	scansPerByte = 5
)

// limitGarbage keeps a full chunk cache, a copy's buffers or a large catalog from
// doubling the process, as they would by Go's default. Buffers cost the collector
// nothing, so the heap is let grow only by a part of what had to be scanned.
// A memory limit would do that too, but would thrash beside a large catalog.
func limitGarbage(current int) {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/heap:bytes"}}
	metrics.Read(samples)
	percent := gcPercent(samples[0].Value.Uint64(), samples[1].Value.Uint64())
	if percent != current {
		debug.SetGCPercent(percent)
	}
	// The next collection frees this object, and so calls again.
	runtime.AddCleanup(new([64]byte), limitGarbage, percent)
}

func gcPercent(live, scanned uint64) int {
	return int(min(max(100*(leastGarbage+scanned/scansPerByte)/max(live, 1), 1), 100))
}
