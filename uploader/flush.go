package uploader

import (
	"context"
	"errors"
	"fmt"
)

// flushRequest is answered with a channel for each partition's outcome.
type flushRequest chan []<-chan error

// Flush has a running uploader archive everything that is decided now, active
// segments too. Its error names each partition that is held, and why.
func (u *Uploader) Flush(ctx context.Context) error {
	if u.cfg.DryRun {
		return errors.New("a dry run flushes nothing")
	}
	request := make(flushRequest, 1)
	select {
	case u.flushes <- request:
	case <-ctx.Done():
		return ctx.Err()
	}
	var errs []error
	for _, outcome := range <-request {
		select {
		case err := <-outcome:
			errs = append(errs, err)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return errors.Join(errs...)
}

func (u *Uploader) startFlush(ctx context.Context) []<-chan error {
	if u.storeTrouble() != nil && u.archive != nil {
		u.checkStore(ctx)
	}
	_, _ = u.scan(ctx) // its error is part of the trouble
	if err := u.trouble(); err != nil {
		outcome := make(chan error, 1)
		outcome <- fmt.Errorf("nothing is flushed while tierd waits for %w", err)
		return []<-chan error{outcome}
	}
	var outcomes []<-chan error
	for _, w := range u.allWorkers() {
		if w.hosted() {
			outcome := make(chan error, 1)
			w.kick(ctx, errand{flushes: []chan<- error{outcome}})
			outcomes = append(outcomes, outcome)
		}
	}
	return outcomes
}
