//go:build unix

package crypto

import (
	"os"
	"syscall"
)

// keepOwner gives temp the owner of old. Otherwise a key that root adds would
// lock the daemon out.
func keepOwner(temp, old string) error {
	info, err := os.Stat(old)
	if err != nil {
		return err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && int(stat.Uid) != os.Geteuid() {
		return os.Chown(temp, int(stat.Uid), int(stat.Gid))
	}
	return nil
}

// lockDir makes two saves in one directory take turns, where its file system
// has locks.
func lockDir(dir string) (unlock func(), err error) {
	d, err := os.Open(dir) //nolint:gosec // the operator names the file
	if err != nil {
		return nil, err
	}
	_ = syscall.Flock(int(d.Fd()), syscall.LOCK_EX) //nolint:gosec // a descriptor fits
	return func() { _ = d.Close() }, nil
}
