package gateway

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"
)

// budget bounds the bytes that all connections hold for one purpose. A caller
// never waits without a deadline for a budget of which it holds a part.
type budget struct {
	size     int64
	free     *semaphore.Weighted
	held     prometheus.Gauge
	waiting  atomic.Int32
	lastWait atomic.Pointer[time.Time]
}

func newBudget(size int64, held prometheus.Gauge) *budget {
	return &budget{size: size, free: semaphore.NewWeighted(size), held: held}
}

// take reserves n bytes, or the whole budget if that is less, until release is called.
func (b *budget) take(ctx context.Context, n int) (release func(), err error) {
	weight := min(int64(n), b.size)
	if !b.free.TryAcquire(weight) {
		b.waiting.Add(1)
		err := b.free.Acquire(ctx, weight)
		b.lastWait.Store(new(time.Now()))
		b.waiting.Add(-1)
		if err != nil {
			return nil, err
		}
	}
	b.held.Add(float64(weight))
	return func() {
		b.held.Sub(float64(weight))
		b.free.Release(weight)
	}, nil
}

// wanted reports whether someone waits for the budget, or did a moment ago.
func (b *budget) wanted() bool {
	last := b.lastWait.Load()
	return b.waiting.Load() > 0 || last != nil && time.Since(*last) < time.Second
}
