package local

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestPageCacheIsLeftAsFound(t *testing.T) {
	dir, log := t.TempDir(), pairs(400, 100_000).Roll()
	var stat unix.Statfs_t
	if unix.Statfs(dir, &stat) == nil && stat.Type == unix.TMPFS_MAGIC {
		t.Skip("files in tmpfs never leave the page cache; set TMPDIR to a disk")
	}
	log.Save(t, dir, "t-0")
	f := must(os.Open(filepath.Join(dir, "t-0", firstLog)))
	defer f.Close()
	if err := f.Sync(); err != nil {
		t.Fatal(err)
	}
	k := keepPages(f, must(f.Stat()))
	count := func(pos, length int64) int64 { return int64(bytes.Count(k.residency(pos, length), []byte{1})) * k.page }
	const hotStart, hotSize = 16 << 20, 4 << 20
	_ = unix.Fadvise(k.fd, 0, 0, unix.FADV_DONTNEED)
	must(f.ReadAt(make([]byte, hotSize), hotStart))
	equal(t, "cached at first", count(0, k.size), hotSize)

	s := must(Partition{OpenDir(dir), "t", 0}.Segments())[0]
	must(s.Summary())
	must(s.BatchAt(301))
	equal(t, "cached after a summary", count(0, k.size), hotSize)
	in := must(s.Open(span(0, s.Next)))
	must(io.Copy(io.Discard, in))
	in.Close()
	equal(t, "cached after a read", count(0, k.size), hotSize)
	_, stable, err := ScanTransactions([]Segment{s}, span(0, s.Next))
	equal(t, "stable offset", must(stable, err), s.Next)
	equal(t, "cached after a scan", count(0, k.size), hotSize)
	equal(t, "still cached", count(hotStart, hotSize), hotSize)

	k.uncached = true
	got := make([]byte, k.size)
	must(k.ReadAt(got, 0))
	if !bytes.Equal(got, log.Batches()) {
		t.Error("an uncached read gave other bytes")
	}
	if _, err := unix.Preadv2(k.fd, [][]byte{got[:1]}, hotStart, unix.RWF_DONTCACHE); err == nil {
		equal(t, "cached after an uncached read", count(0, k.size), hotSize)
	}
}

// BenchmarkRead compares Open with a plain read of the same cached file.
func BenchmarkRead(b *testing.B) {
	dir, buf := b.TempDir(), make([]byte, 1<<20)
	pairs(8000, 16_000).Roll().Save(b, dir, "t-0")
	s := must(Partition{OpenDir(dir), "t", 0}.Segments())[0]
	for name, open := range map[string]func() io.ReadCloser{
		"plain": func() io.ReadCloser { return must(os.Open(filepath.Join(dir, "t-0", firstLog))) },
		"tierd": func() io.ReadCloser { return must(s.Open(span(0, s.Next))) },
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(s.Size)
			for b.Loop() {
				in := open()
				for err := error(nil); err == nil; {
					_, err = in.Read(buf)
				}
				in.Close()
			}
		})
	}
}
