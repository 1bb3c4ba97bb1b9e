package crypto

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/tierd-io/tierd/internal/fsync"
)

// LoadKeyring reads a keyring file.
func LoadKeyring(path string) (*Keyring, error) {
	text, err := readKeyring(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf(`keyring %s: %w; copy the archive's keyring here, or for a new archive run "tierd keys init"`, path, fs.ErrNotExist)
	}
	if err != nil {
		return nil, fmt.Errorf("keyring: %w", err)
	}
	r, err := parseKeyring(string(text))
	if err != nil {
		return nil, fmt.Errorf("keyring %s: %w", path, err)
	}
	r.path = path
	return r, nil
}

func readKeyring(path string) ([]byte, error) {
	f, err := os.Open(path) //nolint:gosec // the operator names the file
	if err != nil {
		return nil, err
	}
	text, err := io.ReadAll(io.LimitReader(f, maxKeyringSize+1))
	return text, errors.Join(err, f.Close())
}

// Create writes the keyring to a new file with mode 0600, whole or not at all.
// It never overwrites: if path exists it fails with [fs.ErrExist].
func (r *Keyring) Create(path string) error {
	err := r.write(path, os.Link)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf(`keyring %s: %w, and is never overwritten; "tierd keys add" gives it a new key`, path, fs.ErrExist)
	}
	return err
}

// Save replaces a keyring file in one step. The new file has mode 0600 and the
// old one's owner, and a symbolic link to it stays one. Save refuses to drop a
// key that the file holds.
func (r *Keyring) Save(path string) error {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return fmt.Errorf("keyring: %w", err)
	}
	return r.write(target, func(temp, target string) error {
		if err := keepOwner(temp, target); err != nil {
			return err
		}
		unlock, err := lockDir(filepath.Dir(target))
		if err != nil {
			return err
		}
		defer unlock()
		if err := r.holdsAllOf(target); err != nil {
			return err
		}
		return os.Rename(temp, target)
	})
}

func (r *Keyring) holdsAllOf(path string) error {
	old, err := LoadKeyring(path)
	if err != nil {
		return err
	}
	for _, k := range old.keys {
		if !r.holds(k) {
			return fmt.Errorf("its key %q would be lost; if the file has just changed, try again", k.id)
		}
	}
	return nil
}

func (r *Keyring) write(path string, publish func(temp, path string) error) error {
	dir := filepath.Dir(path)
	f, err := os.CreateTemp(dir, "."+filepath.Base(path)+".*")
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		err = failed.Err // The temporary name would mean nothing to the user.
	}
	if err != nil {
		return fmt.Errorf("write keyring %s: %w; the directory %s must exist and be writable", path, err, dir)
	}
	_, err = f.Write(r.text())
	if err = errors.Join(err, f.Sync(), f.Close()); err == nil {
		err = publish(f.Name(), path)
	}
	_ = os.Remove(f.Name()) // after a rename it is gone already
	if err == nil {
		err = fsync.Dir(dir)
	}
	if err != nil {
		return fmt.Errorf("write keyring %s: %w", path, err)
	}
	return nil
}
