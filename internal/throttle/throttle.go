// Package throttle limits how fast a store is read.
package throttle

import (
	"context"
	"io"
	"time"

	"golang.org/x/time/rate"

	"github.com/tierd-io/tierd/backend"
)

// Reads returns s with all reads together held to so many bytes a second, which must be above 0.
func Reads(s backend.Store, perSecond int64) backend.Store {
	return store{s, rate.NewLimiter(rate.Limit(perSecond), int(min(max(perSecond/10, 1), 1<<30)))}
}

type store struct {
	backend.Store
	limit *rate.Limiter
}

func (s store) GetRange(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	body, err := s.Store.GetRange(ctx, key, offset, length)
	if err != nil {
		return nil, err
	}
	return reader{body, ctx, s.limit}, nil
}

type reader struct {
	io.ReadCloser
	ctx   context.Context
	limit *rate.Limiter
}

// Read waits in steps of one burst, so that large and small transfers take turns.
func (r reader) Read(p []byte) (int, error) {
	n, err := r.ReadCloser.Read(p)
	for owed := n; owed > 0; owed -= r.limit.Burst() {
		turn := r.limit.ReserveN(time.Now(), min(owed, r.limit.Burst()))
		select {
		case <-time.After(turn.Delay()):
		case <-r.ctx.Done():
			turn.Cancel()
			return n, r.ctx.Err()
		}
	}
	return n, err
}
