//go:build !linux

package local

import (
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// pageKeeper spares the page cache on Linux only.
type pageKeeper struct{ *os.File }

func keepPages(f *os.File, _ fs.FileInfo) *pageKeeper { return &pageKeeper{f} }

func (*pageKeeper) readAhead() {}

func (*pageKeeper) release() {}

func diskSpace(path string) (used, free int64, err error) {
	var stat unix.Statfs_t
	err = unix.Statfs(path, &stat)
	unit := uint64(stat.Bsize)
	return int64((stat.Blocks - stat.Bfree) * unit), int64(uint64(stat.Bavail) * unit), err
}
