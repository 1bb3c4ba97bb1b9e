package archive

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/tierd-io/tierd/crypto"
	"github.com/tierd-io/tierd/metadata"
)

// keyAttempts bounds how often a reader may be overtaken by a rewrap.
const keyAttempts = 5

var errNoKeyring = fmt.Errorf("%w: no keyring was given; set keyring.file or --keyring", ErrKey)

// keyCache remembers archive keys while the keyring stays the same.
type keyCache struct {
	source func() *crypto.Keyring

	mu     sync.Mutex
	opener *crypto.Keyring
	opened map[metadata.ID]crypto.Key
	// writing is the first wrap of the archive key that new segments use.
	writing wrapName
	// choosing is closed when the writer that is choosing that key is done.
	choosing chan struct{}
}

func (c *keyCache) ring() *crypto.Keyring {
	if c.source == nil {
		return nil
	}
	return c.source()
}

// cachedKey returns an archive key, from the store only the first time.
func (a *Archive) cachedKey(ctx context.Context, id metadata.ID) (crypto.Key, error) {
	c, ring := &a.keys, a.keys.ring()
	c.mu.Lock()
	if c.opener != ring || c.opened == nil {
		c.opener, c.opened = ring, map[metadata.ID]crypto.Key{}
	}
	opened := c.opened
	key, ok := opened[id]
	c.mu.Unlock()
	if ok {
		return key, nil
	}
	key, _, _, err := a.openKey(ctx, ring, id)
	if err == nil {
		c.mu.Lock()
		opened[id] = key
		c.mu.Unlock()
	}
	return key, err
}

// loadKey returns an archive key as the store and the keyring give it now.
func (a *Archive) loadKey(ctx context.Context, id metadata.ID) (crypto.Key, error) {
	key, _, _, err := a.openKey(ctx, a.keys.ring(), id)
	return key, err
}

// openKey opens the newest wrap of an archive key that it can, and also returns
// that wrap and all of them. A rewrap can take a wrap away after it was listed,
// and a listing during one can miss both wraps, so it then looks again.
func (a *Archive) openKey(ctx context.Context, ring *crypto.Keyring, id metadata.ID) (key crypto.Key, opened wrapName, all []wrapName, err error) {
	dir := keysDir + id.String() + "/"
	for range keyAttempts {
		var wraps map[metadata.ID][]wrapName
		if wraps, err = a.listWraps(ctx, dir); err != nil {
			break
		}
		all = wraps[id]
		if len(all) == 0 {
			err = at(a.prefix+dir, ErrMissing)
			continue
		}
		if key, opened, err = a.openAny(ctx, ring, all); !errors.Is(err, ErrMissing) {
			break
		}
	}
	if err != nil {
		err = fmt.Errorf("archive key %s: %w", id, err)
	}
	return key, opened, all, err
}

// openAny fails as the newest wrap does, unless another may yet be of use.
func (a *Archive) openAny(ctx context.Context, ring *crypto.Keyring, wraps []wrapName) (_ crypto.Key, _ wrapName, failure error) {
	for _, w := range wraps {
		key, err := a.readWrap(ctx, ring, w)
		if err == nil {
			return key, w, nil
		}
		if failure == nil || !unreadable(err) || unreadable(failure) && errors.Is(err, ErrMissing) {
			failure = err
		}
	}
	return crypto.Key{}, wrapName{}, failure
}

// writingKey returns an archive key that was born under the active keyring key,
// and whose first wrap has just been read from the store.
func (a *Archive) writingKey(ctx context.Context) (metadata.ID, crypto.Key, error) {
	c, ring := &a.keys, a.keys.ring()
	if ring == nil {
		return metadata.ID{}, crypto.Key{}, errNoKeyring
	}
	c.mu.Lock()
	w, choosing := c.writing, c.choosing
	c.mu.Unlock()
	if choosing != nil {
		select {
		case <-choosing:
			return a.writingKey(ctx)
		case <-ctx.Done():
			return metadata.ID{}, crypto.Key{}, ctx.Err()
		}
	}
	if w.keyID == ring.Active() {
		if key, err := a.readWrap(ctx, ring, w); !unreadable(err) {
			return w.Key, key, err
		}
	}
	return a.replaceWritingKey(ctx, ring, w)
}

// replaceWritingKey lets one of the writers that found stale unfit choose its successor.
func (a *Archive) replaceWritingKey(ctx context.Context, ring *crypto.Keyring, stale wrapName) (metadata.ID, crypto.Key, error) {
	c := &a.keys
	c.mu.Lock()
	if c.choosing != nil || c.writing != stale {
		c.mu.Unlock()
		return a.writingKey(ctx)
	}
	c.choosing = make(chan struct{})
	c.mu.Unlock()
	var chosen wrapName
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		close(c.choosing)
		c.writing, c.choosing = chosen, nil
	}()
	w, key, err := a.chooseKey(ctx, ring)
	if err != nil {
		return metadata.ID{}, crypto.Key{}, fmt.Errorf("archive key: %w", err)
	}
	chosen = w
	return w.Key, key, nil
}

func (a *Archive) chooseKey(ctx context.Context, ring *crypto.Keyring) (wrapName, crypto.Key, error) {
	wraps, err := a.listWraps(ctx, keysDir)
	if !listedOrEmpty(err) {
		return wrapName{}, crypto.Key{}, err
	}
	for _, id := range slices.SortedFunc(maps.Keys(wraps), metadata.ID.Compare) {
		w := wraps[id][0]
		if w.Generation > 0 || w.keyID != ring.Active() {
			continue
		}
		// Two keys of one name would leave no keyring able to read everything.
		if key, err := a.readWrap(ctx, ring, w); !unreadable(err) || errors.Is(err, ErrKey) {
			return w, key, err
		}
	}
	key := crypto.NewKey()
	w, err := a.putWrap(ctx, ring, metadata.NewID(), key, 0)
	return w, key, err
}
