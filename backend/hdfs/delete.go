package hdfs

import (
	"context"
	"errors"
	"io/fs"
	"path"

	"github.com/colinmarc/hdfs/v2"

	"github.com/tierd-io/tierd/backend/internal/contract"
)

// Delete implements [backend.Store]. It bypasses the trash, and also removes the
// directories that it empties.
func (s *Store) Delete(ctx context.Context, key string) error {
	if err := contract.Key(ctx, key); err != nil {
		return err
	}
	parent, name := path.Split(key)
	temps := s.path(parent + contract.TempDir)
	return s.failed("delete", key, s.pool.with(ctx, func(c *session) error {
		entries, err := c.ReadDir(temps)
		if err != nil && !absent(c, temps, err) {
			return err
		}
		for _, e := range entries {
			if contract.FinalName(e.Name()) == name {
				if err := removeFile(c, path.Join(temps, e.Name())); err != nil {
					return err
				}
			}
		}
		if err := removeFile(c, s.path(key)); err != nil {
			return err
		}
		s.prune(c, parent)
		return s.checkRoot(c)
	}))
}

// removeFile removes a file if there is one. A directory is not an object.
func removeFile(c *session, name string) error {
	info, err := c.Stat(name)
	if err == nil && !info.IsDir() {
		err = c.Remove(name)
	}
	if absent(c, name, err) {
		return nil
	}
	return err
}

// prune removes dir and its parents while they are empty. A running Put's
// temporary file keeps its directories, and one that has none yet starts again.
func (s *Store) prune(c *session, dir string) {
	for dir = path.Join(dir, contract.TempDir); dir != "."; dir = path.Dir(dir) {
		info, err := c.Stat(s.path(dir))
		if err == nil {
			if status, _ := info.Sys().(*hdfs.FileStatus); !info.IsDir() || status.GetChildrenNum() > 0 {
				return
			}
			err = c.Remove(s.path(dir))
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return
		}
	}
}
