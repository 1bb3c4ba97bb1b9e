// Package hedge keeps one hung server from delaying a question that any server can answer.
//
// The Kafka client sends such questions to each broker and each seed in turn,
// also to a seed that the cluster has long fenced.
package hedge

import (
	"context"
	"time"
)

const (
	// firstWait doubles with each call, so that a cluster that is slow as a whole gets few more.
	firstWait = 250 * time.Millisecond
	callLimit = 15 * time.Second
)

// Do calls ask, and again beside it while no call has ended, and returns the
// first success. It fails once every call has. Ask must change nothing and be
// safe for concurrent use. Calls that are overtaken run on for a bounded time,
// because canceling one closes a connection that other requests share.
func Do[T any](ctx context.Context, ask func(context.Context) (T, error)) (none T, err error) {
	type answer struct {
		value T
		err   error
	}
	answers, done := make(chan answer), make(chan struct{})
	defer close(done)
	call := func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callLimit)
		defer cancel()
		value, err := ask(ctx)
		select {
		case answers <- answer{value, err}:
		case <-done:
		}
	}
	if ctx.Err() != nil {
		return none, ctx.Err()
	}
	go call()
	for running, wait := 1, firstWait; running > 0; {
		select {
		case a := <-answers:
			if a.err == nil {
				return a.value, nil
			}
			running, err = running-1, a.err
		case <-time.After(wait):
			running, wait = running+1, 2*wait
			go call()
		case <-ctx.Done():
			return none, ctx.Err()
		}
	}
	return none, err
}
