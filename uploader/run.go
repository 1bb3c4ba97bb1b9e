package uploader

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/tierd-io/tierd/internal/broker"
	"github.com/tierd-io/tierd/local"
)

// retryAfter is the pause between scans while the broker or the store is out of reach.
const retryAfter = 2 * time.Second

// Run tiers the broker's partitions until ctx ends, and then gives the attempts
// under way a few seconds to clean up. It waits for the broker and the store as
// long as it takes; [Uploader.Status] says for what. It fails only beside a
// broker that is too old to be safe.
func (u *Uploader) Run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var refusal error
	var loops sync.WaitGroup
	if watcher, err := local.NewWatcher(u.cfg.Logger); err != nil {
		u.cfg.Logger.Warn("cannot watch the log directories; the periodic scan goes on", zap.Error(err))
	} else {
		defer watcher.Close()
		u.watch = watcher.Watch
		loops.Go(func() { u.followChanges(ctx, watcher.Changes()) })
	}
	loops.Go(func() { u.followStore(ctx) })
	for ctx.Err() == nil {
		pause := u.cfg.ScanInterval
		if _, err := u.scan(ctx); errors.Is(err, broker.ErrTooOld) {
			refusal = err
			cancel()
		} else if err != nil {
			pause = min(pause, retryAfter)
		}
		u.rest(ctx, pause)
	}
	loops.Wait()
	stopped := make(chan struct{})
	go func() {
		u.passes.Wait()
		close(stopped)
	}()
	select {
	case <-stopped:
	case <-time.After(2 * giveUpTimeout):
		u.cfg.Logger.Warn("stopping with work under way; the next leader cleans up after it")
	}
	return refusal
}

// rest waits for the next scan, and starts the flushes that are asked for meanwhile.
func (u *Uploader) rest(ctx context.Context, pause time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(pause):
	case <-u.wake:
		// Directories come in bursts, and their topic IDs a moment later.
		sleep(ctx, min(pause, soonAfter))
	case request := <-u.flushes:
		request <- u.startFlush(ctx)
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

func (u *Uploader) wakeUp() {
	select {
	case u.wake <- struct{}{}:
	default:
	}
}

// followStore runs beside the scans, so that a store that hangs delays no warning.
func (u *Uploader) followStore(ctx context.Context) {
	select {
	case <-u.connected:
	case <-ctx.Done():
	}
	for ctx.Err() == nil {
		troubled := u.storeTrouble() != nil
		u.checkStore(ctx)
		pause := u.cfg.ScanInterval
		if u.storeTrouble() != nil {
			pause = min(pause, retryAfter)
		} else if troubled {
			u.wakeUp()
		}
		sleep(ctx, pause)
	}
}

func (u *Uploader) followChanges(ctx context.Context, changes <-chan string) {
	for {
		select {
		case <-ctx.Done():
			return
		case path := <-changes:
			u.mu.Lock()
			w := u.byPath[path]
			u.mu.Unlock()
			if w != nil {
				w.kick(ctx, errand{})
			} else {
				u.wakeUp()
			}
		}
	}
}

// Scan makes one scan in place of [Uploader.Run], and waits until every
// partition has done what it can.
func (u *Uploader) Scan(ctx context.Context) error {
	if u.archive == nil {
		identity, _, err := u.listDisks(ctx)
		if err == nil {
			err = u.connect(ctx, identity)
		}
		if err != nil {
			return fmt.Errorf("waiting for %w", err)
		}
	}
	u.checkStore(ctx)
	passes, _ := u.scan(ctx)
	for _, done := range passes {
		select {
		case <-done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if err := u.trouble(); err != nil {
		return fmt.Errorf("waiting for %w", err)
	}
	return nil
}

func (u *Uploader) allWorkers() []*worker {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.SortedFunc(maps.Values(u.workers), func(a, b *worker) int { return a.partition.Compare(b.partition) })
}
