package uploader

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tierd-io/tierd/backend"
	"github.com/tierd-io/tierd/internal/archive"
	"github.com/tierd-io/tierd/metadata"
)

var errUnchecked = errors.New("the first look at the store")

// storeView is what the last look at the store as a whole found.
type storeView struct {
	// trouble, while set, keeps every partition from acting.
	trouble error
	id      metadata.ID
	notices []archive.Notice
	// unlogged are partitions in the store that the log lacks and this sidecar is the steward of.
	unlogged []metadata.Partition

	searched     time.Time
	replays      int
	proposalSeen time.Time
}

// checkStore makes sure that the store is the one that the metadata log
// describes, and collects what purges have left for the leaders.
func (u *Uploader) checkStore(ctx context.Context) {
	u.storeTurn.Lock()
	defer u.storeTurn.Unlock()
	u.mu.Lock()
	view := u.store
	u.mu.Unlock()

	err := u.inspectStore(ctx, &view)
	if view.trouble = err; err == nil {
		// A failed search holds no leader up, and is tried again at the next look.
		u.logTrouble("search", u.searchStore(ctx, &view))
	}
	u.mu.Lock()
	u.store = view
	u.mu.Unlock()
	u.logTrouble("store", err)
}

func (u *Uploader) inspectStore(ctx context.Context, view *storeView) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	// The log first: what it calls confirmed was in the store before.
	logged, err := u.catalog.Root(ctx)
	if err != nil {
		return fmt.Errorf("the metadata log: %w", err)
	}
	stored, err := u.archive.Root(ctx)
	switch {
	case errors.Is(err, archive.ErrNoRoot) && logged.Confirmed:
		return fmt.Errorf("the right store: the metadata log belongs to archive %s, and this store has none; point remote.url where the other sidecars do", logged.ID)
	case errors.Is(err, archive.ErrNoRoot) && u.cfg.DryRun:
		return nil
	case errors.Is(err, archive.ErrNoRoot):
		stored, err = u.createRoot(ctx, logged, view)
	case err == nil && stored.Kind != archive.Tiered:
		return errors.New("another store: this one holds a backup made by `tierd archive`; give the daemon its own remote.url")
	}
	if err != nil {
		return fmt.Errorf("the store: %w", err)
	}
	if !logged.Confirmed {
		view.searched = zeroTime
		if logged, err = u.catalog.RecordRoot(ctx, metadata.Root{ID: stored.ID, Proposer: u.node, Confirmed: true}); err != nil {
			return fmt.Errorf("the metadata log: %w", err)
		}
	}
	if logged.ID != stored.ID {
		return fmt.Errorf("the right store: the metadata log belongs to archive %s, and this store holds archive %s; point remote.url where the other sidecars do", logged.ID, stored.ID)
	}
	if view.notices, err = u.archive.Notices(ctx); err != nil {
		return fmt.Errorf("the store: %w", err)
	}
	view.id = stored.ID
	return nil
}

// sameStore sees that the store still has the archive ID that it had at the last look.
func (u *Uploader) sameStore(ctx context.Context) error {
	stored, err := u.archive.Root(ctx)
	u.mu.Lock()
	defer u.mu.Unlock()
	if err == nil && stored.ID != u.store.id {
		err = fmt.Errorf("the store now holds archive %s, not %s", stored.ID, u.store.id)
	}
	return err
}

// createRoot writes the first ID proposed in the log. That is left to its
// proposer for a while, or sidecars that start together on different stores
// would each write it, and all believe that they share one.
func (u *Uploader) createRoot(ctx context.Context, logged metadata.Root, view *storeView) (archive.Root, error) {
	if view.id != (metadata.ID{}) {
		return archive.Root{}, fmt.Errorf("archive %s has vanished from it; bring it back, or restart tierd to begin a new one", view.id)
	}
	var err error
	if logged.ID == (metadata.ID{}) {
		if logged, err = u.catalog.RecordRoot(ctx, metadata.Root{ID: metadata.NewID(), Proposer: u.node}); err != nil {
			return archive.Root{}, err
		}
	}
	if view.proposalSeen.IsZero() {
		view.proposalSeen = u.now()
	}
	if logged.Confirmed || logged.Proposer != u.node && u.now().Sub(view.proposalSeen) < u.cfg.AbandonAfter {
		return archive.Root{}, fmt.Errorf("the sidecar of broker %d is creating the archive", logged.Proposer)
	}
	root := archive.Root{ID: logged.ID, Kind: archive.Tiered}
	return root, u.archive.CreateRoot(ctx, root)
}

// searchStore lists the store's partitions, now and then and after the log was
// lost, for archives that no leader would miss.
func (u *Uploader) searchStore(ctx context.Context, view *storeView) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	var candidates []metadata.Partition
	for _, notice := range view.notices {
		candidates = append(candidates, notice.Partition)
	}
	replays := u.replays()
	if replays == view.replays && u.now().Sub(view.searched) < u.cfg.AuditInterval || u.cfg.DryRun {
		view.unlogged = u.lacking(append(candidates, view.unlogged...))
		return nil
	}
	stored, err := u.archive.Partitions(ctx, "")
	if err != nil && !errors.Is(err, backend.ErrNoRoot) {
		return err
	}
	view.unlogged, view.searched, view.replays = u.lacking(append(candidates, stored...)), u.now(), replays
	return nil
}

// replays adds up the replays of every shard. Each learns of a lost log at its
// own next read, and until then still mentions what the new log lacks.
func (u *Uploader) replays() (sum int) {
	for shard := range int32(metadata.Shards) {
		// Consecutive partitions lie in consecutive shards. One that is loading mentions nothing.
		if view, err := u.catalog.View(metadata.Partition{Index: shard}); err == nil {
			sum += view.Replays
		}
	}
	return sum
}

// lacking returns, once each, the partitions that the log does not mention.
func (u *Uploader) lacking(partitions []metadata.Partition) []metadata.Partition {
	var lacking []metadata.Partition
	seen := map[metadata.Partition]bool{}
	for _, p := range u.catalog.Partitions() {
		seen[p] = true
	}
	for _, p := range partitions {
		if !seen[p] {
			lacking, seen[p] = append(lacking, p), true
		}
	}
	return lacking
}
