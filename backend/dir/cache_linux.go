package dir

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// writeBehind starts writing out what lies from position started on, then waits
// for what lies before it and drops that from the page cache.
func writeBehind(f *os.File, started int64) error {
	err := unix.SyncFileRange(int(f.Fd()), started, 0, unix.SYNC_FILE_RANGE_WRITE)
	if err == nil && started > 0 {
		err = unix.SyncFileRange(int(f.Fd()), 0, started, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT)
		dropPages(f, started)
	}
	if errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	// The kernel reports a write error once: the later fsync would not see it.
	return os.NewSyscallError("sync_file_range", err)
}

// dropPages drops the clean pages before position end, or all of them for 0.
func dropPages(f *os.File, end int64) {
	_ = unix.Fadvise(int(f.Fd()), 0, end, unix.FADV_DONTNEED) // Only advice.
}
