// Package fsync makes changes to a directory survive a power cut.
package fsync

import (
	"errors"
	"os"
)

// Dir syncs a directory's entries. Syncing a file keeps its bytes, but not the
// name that it was created, renamed or removed under.
func Dir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
