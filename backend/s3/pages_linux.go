package s3

import "golang.org/x/sys/unix"

// preferHugePages spares a buffer thousands of faults each time that it comes back from being idle.
func preferHugePages(memory []byte) {
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // Only advice.
}
