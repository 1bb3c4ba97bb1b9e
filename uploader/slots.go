package uploader

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"
)

// slots bounds how many things happen at once.
type slots chan struct{}

// take waits for a slot. Its release may be called more than once.
func (s slots) take(ctx context.Context) (release func(), err error) {
	select {
	case s <- struct{}{}:
		return s.releaser(), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// takeWithin is take with a timeout, for which a free slot sets no timer.
func (s slots) takeWithin(ctx context.Context, timeout time.Duration) (release func(), err error) {
	select {
	case s <- struct{}{}:
		return s.releaser(), nil
	default:
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return s.take(ctx)
}

func (s slots) releaser() func() { return sync.OnceFunc(func() { <-s }) }

// turns hands out copy slots in rounds. Each partition gets one turn a round,
// and within a round the one nearest to deletion by the broker goes first.
type turns struct {
	mu      sync.Mutex
	free    int
	round   int64
	waiting []*ticket
}

type ticket struct {
	round    int64
	headroom time.Duration
	granted  chan struct{}
}

// take waits for a turn. Last is the round of the caller's previous one. A caller
// that leaves the line first gets no release, and keeps its place in the round.
func (t *turns) take(ctx context.Context, leave <-chan struct{}, last *int64, headroom time.Duration) (release func(), waited bool) {
	t.mu.Lock()
	mine := &ticket{max(*last+1, t.round), headroom, make(chan struct{})}
	t.waiting = append(t.waiting, mine)
	waited = t.free == 0
	t.grant()
	t.mu.Unlock()
	select {
	case <-mine.granted:
	case <-leave:
	case <-ctx.Done():
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if i := slices.Index(t.waiting, mine); i >= 0 {
		t.waiting = slices.Delete(t.waiting, i, i+1)
		return nil, waited
	}
	*last = mine.round
	return sync.OnceFunc(t.release), waited
}

func (t *turns) release() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.free++
	t.grant()
}

func (t *turns) grant() {
	for t.free > 0 && len(t.waiting) > 0 {
		first := slices.MinFunc(t.waiting, func(a, b *ticket) int {
			return cmp.Or(cmp.Compare(a.round, b.round), cmp.Compare(a.headroom, b.headroom))
		})
		t.waiting = slices.DeleteFunc(t.waiting, func(other *ticket) bool { return other == first })
		t.free, t.round = t.free-1, max(t.round, first.round)
		close(first.granted)
	}
}
