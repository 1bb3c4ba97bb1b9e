// Package systemd speaks the notify protocol of a Type=notify unit.
package systemd

import (
	"context"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"go.uber.org/zap"
)

// Notify reports READY at once, since tierd may wait for its broker longer than
// any start timeout. It then feeds the watchdog for as long as alive gives true,
// and reports STOPPING when ctx ends or stop is called; stop waits for that.
// Outside systemd it does nothing.
//
// alive must say whether the process still makes progress, not whether the
// broker or the store is up: a false answer ends in a restart.
func Notify(ctx context.Context, alive func() bool, log *zap.Logger) (stop func()) {
	send := func(state string) {
		if _, err := daemon.SdNotify(false, state); err != nil {
			log.Warn("cannot notify systemd", zap.String("state", state), zap.Error(err))
		}
	}
	limit, err := daemon.SdWatchdogEnabled(false)
	if err != nil {
		log.Warn("cannot read systemd's watchdog period", zap.Error(err))
	}
	send(daemon.SdNotifyReady)

	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		feed := time.Tick(limit / 3) // never fires without a watchdog
		for {
			select {
			case <-ctx.Done():
				send(daemon.SdNotifyStopping)
				return
			case <-feed:
				if alive() {
					send(daemon.SdNotifyWatchdog)
				} else {
					log.Error("no progress; systemd will restart tierd unless it resumes")
				}
			}
		}
	}()
	return func() {
		cancel()
		<-done
	}
}
