package local

import (
	"io/fs"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// readAheadReach is beyond what the kernel reads ahead on any usual device.
	readAheadReach = 64 << 20
	// pageStride is how much is noted or dropped at once in a sequential read. It
	// is a multiple of the largest unit in which the kernel caches a file.
	pageStride = 4 << 20
	// beyondAnyFile is a position of which no page can be cached.
	beyondAnyFile = 1 << 40
)

// pageKeeper reads a file and leaves the page cache as it found it: it notes
// which pages are cached before a read, and afterwards drops only the others.
// All of that is advice to the kernel, so a failure costs only cache.
type pageKeeper struct {
	file *os.File
	fd   int
	size int64
	page int64
	// sequential is set while the kernel reads ahead.
	sequential bool
	// uncached leaves the job to RWF_DONTCACHE (Linux 6.14), for a user to whom
	// the kernel does not tell what is cached: one who neither owns nor may write the file.
	uncached bool
	// cached has a byte for each page from the position start.
	start  int64
	cached []byte
}

func keepPages(f *os.File, info fs.FileInfo) *pageKeeper {
	k := &pageKeeper{file: f, fd: int(f.Fd()), size: info.Size(), page: int64(os.Getpagesize())}
	_ = unix.Fadvise(k.fd, 0, 0, unix.FADV_RANDOM)
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && int(stat.Uid) != os.Geteuid() {
		k.uncached = k.residency(beyondAnyFile, k.page)[0]&1 != 0
	}
	return k
}

// readAhead announces a long sequential read.
func (k *pageKeeper) readAhead() {
	k.release()
	k.sequential = true
	_ = unix.Fadvise(k.fd, 0, 0, unix.FADV_SEQUENTIAL)
}

// ReadAt implements [io.ReaderAt].
func (k *pageKeeper) ReadAt(p []byte, pos int64) (int, error) {
	if !k.uncached {
		k.note(pos, pos+int64(len(p)))
		return k.file.ReadAt(p, pos)
	}
	n, err := unix.Preadv2(k.fd, [][]byte{p}, pos, unix.RWF_DONTCACHE)
	if err != nil {
		n = 0
	}
	rest, err := k.file.ReadAt(p[n:], pos+int64(n))
	return n + rest, err
}

func (k *pageKeeper) end() int64 { return k.start + int64(len(k.cached))*k.page }

// note records the pages that a read may load, and drops those well behind it.
func (k *pageKeeper) note(from, to int64) {
	if from < k.start || from > k.end() {
		k.release()
		k.start = from / k.page * k.page
	}
	k.dropBelow((from/pageStride - 1) * pageStride)
	if k.sequential {
		to = (to + readAheadReach + pageStride) / pageStride * pageStride
	}
	if end := k.end(); min(to, k.size) > end {
		k.cached = append(k.cached, k.residency(end, min(to, k.size)-end)...)
	}
}

// residency maps the range for the length of one call, and touches none of it.
// What it cannot learn counts as cached, so that it is left alone.
func (k *pageKeeper) residency(pos, length int64) []byte {
	pages := make([]byte, (length+k.page-1)/k.page)
	mapped, err := unix.Mmap(k.fd, pos, int(length), unix.PROT_NONE, unix.MAP_SHARED)
	if err == nil {
		err = mincore(mapped, pages)
		_ = unix.Munmap(mapped)
	}
	if err != nil {
		for i := range pages {
			pages[i] = 1
		}
	}
	return pages
}

func mincore(mapped, pages []byte) error {
	//nolint:gosec // x/sys has no wrapper for Linux
	_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&mapped[0])), uintptr(len(mapped)), uintptr(unsafe.Pointer(&pages[0])))
	if errno != 0 {
		return errno
	}
	return nil
}

func (k *pageKeeper) dropBelow(pos int64) {
	count := int(max(pos-k.start, 0) / k.page)
	for i := 0; i < count; i++ {
		first := i
		for i < count && k.cached[i]&1 == 0 {
			i++
		}
		if i > first {
			_ = unix.Fadvise(k.fd, k.start+int64(first)*k.page, int64(i-first)*k.page, unix.FADV_DONTNEED)
		}
	}
	k.start, k.cached = k.start+int64(count)*k.page, k.cached[count:]
}

func (k *pageKeeper) release() { k.dropBelow(k.end()) }

func diskSpace(path string) (used, free int64, err error) {
	var stat unix.Statfs_t
	err = unix.Statfs(path, &stat)
	unit := uint64(stat.Frsize)
	return int64((stat.Blocks - stat.Bfree) * unit), int64(stat.Bavail * unit), err
}
