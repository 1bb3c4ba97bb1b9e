package crypto

import (
	"bytes"
	"sync"
	"time"
)

const reloadInterval = time.Second

// Reloader follows a keyring file. It starts no goroutine: when it is asked and
// has not looked for a second, it reads the file again. It is safe for
// concurrent use.
type Reloader struct {
	path string

	mu      sync.Mutex
	checked time.Time
	reading bool
	ring    *Keyring
	err     error
}

// WatchKeyring loads a keyring file, which must be good now, and follows it.
func WatchKeyring(path string) (*Reloader, error) {
	ring, err := LoadKeyring(path)
	if err != nil {
		return nil, err
	}
	return &Reloader{path: path, checked: time.Now(), ring: ring}, nil
}

// Keyring returns the last good keyring: the same pointer until its keys change.
func (r *Reloader) Keyring() *Keyring {
	ring, _ := r.current()
	return ring
}

// Err says why the file cannot be used now, or is nil if it can.
func (r *Reloader) Err() error {
	_, err := r.current()
	return err
}

func (r *Reloader) current() (*Keyring, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.reading || time.Since(r.checked) < reloadInterval {
		return r.ring, r.err
	}
	// A file system that hangs holds up this caller only.
	r.reading = true
	r.mu.Unlock()
	ring, err := LoadKeyring(r.path)
	r.mu.Lock()
	r.reading, r.checked, r.err = false, time.Now(), err
	if err == nil && !bytes.Equal(ring.text(), r.ring.text()) {
		r.ring = ring
	}
	return r.ring, r.err
}
