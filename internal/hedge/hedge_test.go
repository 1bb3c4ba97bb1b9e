package hedge

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestDo(t *testing.T) {
	const hangs = time.Hour
	refused := errors.New("refused")
	type server struct {
		delay time.Duration
		err   error
	}
	for name, c := range map[string]struct {
		servers []server // in the order in which they are asked; the last repeats
		limit   time.Duration
		winner  int64
		err     error
		took    time.Duration
		calls   int64
	}{
		"healthy":                {[]server{{0, nil}}, hangs, 1, nil, 0, 1},
		"two hang":               {[]server{{hangs, nil}, {hangs, nil}, {0, nil}}, hangs, 3, nil, 3 * firstWait, 3},
		"refusal":                {[]server{{0, refused}}, hangs, 0, refused, 0, 1},
		"slow one beats refusal": {[]server{{2 * firstWait, nil}, {0, refused}}, hangs, 1, nil, 2 * firstWait, 2},
		"all hang":               {[]server{{hangs, nil}}, 10 * time.Second, 0, context.DeadlineExceeded, 10 * time.Second, 6},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), c.limit)
				var calls, running atomic.Int64
				start := time.Now()
				winner, err := Do(ctx, func(ctx context.Context) (int64, error) {
					n := calls.Add(1)
					running.Add(1)
					defer running.Add(-1)
					s := c.servers[min(int(n), len(c.servers))-1]
					select {
					case <-time.After(s.delay):
						return n, s.err
					case <-ctx.Done():
						return 0, ctx.Err()
					}
				})
				cancel()
				if took := time.Since(start); winner != c.winner || !errors.Is(err, c.err) || took != c.took || calls.Load() != c.calls {
					t.Errorf("call %d of %d won after %v, with %v", winner, calls.Load(), took, err)
				}
				time.Sleep(callLimit) // on the bubble's clock
				if synctest.Wait(); running.Load() > 0 {
					t.Errorf("%d calls outlive their limit", running.Load())
				}
			})
		})
	}
}
