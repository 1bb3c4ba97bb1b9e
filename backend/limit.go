package backend

import (
	"context"
	"io"
	"time"

	"golang.org/x/time/rate"
)

// Limit returns s with all writes together, and all reads together, held to so
// many bytes a second. Zero or less means no limit.
func Limit(s Store, writeRate, readRate int64) Store {
	return limited{wrapper{s}, newLimiter(writeRate), newLimiter(readRate)}
}

type limited struct {
	wrapper
	writes, reads *rate.Limiter
}

func newLimiter(perSecond int64) *rate.Limiter {
	if perSecond <= 0 {
		return nil
	}
	return rate.NewLimiter(rate.Limit(perSecond), int(min(max(perSecond/10, 1), 1<<30)))
}

// pace waits in steps of one burst, so that large and small transfers take turns.
func pace(ctx context.Context, l *rate.Limiter) func(int) error {
	return func(n int) error {
		for ; n > 0; n -= l.Burst() {
			turn := l.ReserveN(time.Now(), min(n, l.Burst()))
			select {
			case <-time.After(turn.Delay()):
			case <-ctx.Done():
				turn.Cancel()
				return ctx.Err()
			}
		}
		return nil
	}
}

func (l limited) Put(ctx context.Context, key string, src io.Reader) (err error) {
	if l.writes != nil {
		if src, err = observe(src, pace(ctx, l.writes)); err != nil {
			return err
		}
	}
	return l.Store.Put(ctx, key, src)
}

func (l limited) GetRange(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	body, err := l.Store.GetRange(ctx, key, offset, length)
	if err != nil || l.reads == nil {
		return body, err
	}
	return struct {
		io.Reader
		io.Closer
	}{observedReader{body, pace(ctx, l.reads)}, body}, nil
}
