//go:build linux

package main

import (
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/tierd-io/tierd/internal/harness"
)

// pageCache copies a segment of which only the last quarter is cached, as if
// consumers were reading there. A copy that leaves nothing else in the cache
// cannot push anything out of it, however long the backlog.
func (b *bench) pageCache(t harness.T) {
	log := b.data(t).lz4.write(t, b.sample)
	cold := b.sample / 4 * 3
	// Both results are percentages: of the hot part, and of the segment.
	measure := func(command func(out string) harness.Command) (kept, added float64) {
		evict(t, log.segment, cold)
		hot := cachedBytes(t, log.segment, cold, log.size)
		if left := cachedBytes(t, log.segment, 0, cold); left > 0 || hot < log.size-cold {
			t.Fatalf("the kernel caches %d cold and %d hot bytes; TMPDIR must be on a disk", left, hot)
		}
		out := harness.TempDir(t)
		harness.MustExec(t, command(out))
		others := cachedBytes(t, log.segment, 0, cold)
		eachFile(t, out, func(path string, size int64) { others += cachedBytes(t, path, 0, size) })
		return 100 * float64(cachedBytes(t, log.segment, cold, log.size)) / float64(hot), 100 * float64(others) / float64(log.size)
	}
	kept, added := measure(func(out string) harness.Command { return b.archive(t, log, directory(out)) })
	cpKept, cpAdded := measure(func(out string) harness.Command {
		return harness.Command{Path: "cp", Args: []string{"--reflink=never", log.segment, out}}
	})
	b.add(row{work: "Hot pages still cached after a copy", baseline: fmt.Sprintf("cp: %.1f%%", cpKept)}.judged("%.1f%%", kept, atLeast(100)))
	b.add(row{work: "Pages added to the cache, of the bytes copied", baseline: fmt.Sprintf("cp: %.1f%%", cpAdded)}.judged("%.1f%%", added, atMost(1)))
}

// evict drops the start of a file from the page cache.
func evict(t harness.T, path string, length int64) {
	f, err := os.Open(path)
	harness.Check(t, err)
	defer f.Close()
	harness.Check(t, unix.Fadvise(int(f.Fd()), 0, length, unix.FADV_DONTNEED))
}

// cachedBytes counts the cached pages of a range that starts at a page's border.
func cachedBytes(t harness.T, path string, from, to int64) (n int64) {
	if from == to {
		return 0
	}
	f, err := os.Open(path)
	harness.Check(t, err)
	defer f.Close()
	mapped, err := unix.Mmap(int(f.Fd()), from, int(to-from), unix.PROT_NONE, unix.MAP_SHARED)
	harness.Check(t, err)
	defer func() { harness.Check(t, unix.Munmap(mapped)) }()
	page := os.Getpagesize()
	pages := make([]byte, (len(mapped)+page-1)/page)
	if _, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&mapped[0])), uintptr(len(mapped)), uintptr(unsafe.Pointer(&pages[0]))); errno != 0 {
		t.Fatalf("mincore of %s: %v", path, errno)
	}
	for _, state := range pages {
		n += int64(state&1) * int64(page)
	}
	return n
}
