package uploader

import (
	"context"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/tierd-io/tierd/internal/archive"
	"github.com/tierd-io/tierd/local"
	"github.com/tierd-io/tierd/metadata"
)

// duty is why a sidecar cares about a partition. At least one reason holds.
type duty struct {
	// replica is the partition's directory on disk, if this broker hosts it.
	replica *local.Partition
	disk    *disk
	// steward means that this sidecar looks after the archive if the topic is gone.
	steward bool
}

// errand asks a worker for a pass.
type errand struct {
	duty duty
	// seen, if set, is recent enough to judge whether there is anything to do.
	seen    *sighting
	notices []archive.Notice
	// flushes each get one answer.
	flushes []chan<- error
}

// worker reconciles one partition, in one pass at a time.
type worker struct {
	uploader  *Uploader
	partition metadata.Partition
	log       *zap.Logger

	mu     sync.Mutex
	next   *errand
	idle   chan struct{} // nil while idle; closed when the passes end
	duties duty          // the newest, for passes that nobody hands one
	report report
	// retired workers have been replaced or are not needed, and take no errand.
	retired bool
	// nudge, while the pass waits for a copy slot, lets a scan call it away to report.
	nudge chan struct{}

	// The rest belongs to the running pass.
	errand
	tenure
	purged   map[metadata.ID]bool // notices already dealt with
	headroom time.Duration        // as last planned
	turn     int64                // the last round in which it had a copy slot
	inLine   bool                 // it has been waiting for a copy slot
	flushTo  int64
	newFlush bool
	soon     *time.Timer
	forecast []string // what a dry run last said
}

// tenure is what a worker knows while it stays in charge at one epoch.
type tenure struct {
	epoch int32
	last  *situation
	findings
	timers map[timer]time.Time
	// audited is zero while the catalog has not been compared with the store.
	audited time.Time
	replays int
	holds   []groupHold
	// trimmedTo is this sidecar's highest trim, deletedTo someone else's.
	trimmedTo, deletedTo int64
	trimRestsUntil       time.Time
}

// kick starts a pass, or queues one behind the running pass. The channel closes
// when the worker is idle again.
func (w *worker) kick(ctx context.Context, e errand) <-chan struct{} {
	idle, start := w.queue(e)
	if start {
		w.uploader.spawn(func() {
			defer close(idle)
			for w.takeErrand(true) {
				w.guardedPass(ctx)
			}
		})
	}
	return idle
}

// kickSoon brings the next look forward.
func (w *worker) kickSoon(ctx context.Context) {
	if w.uploader.inline {
		return
	}
	if w.soon == nil {
		w.soon = time.AfterFunc(soonAfter, func() { w.kick(ctx, errand{}) })
	}
	w.soon.Reset(soonAfter)
}

// retire reports whether the worker is idle, and if so ends its service.
func (w *worker) retire() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.retired = w.idle == nil
	return w.retired
}

func (w *worker) hosted() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.duties.replica != nil
}

func (w *worker) queue(e errand) (idle chan struct{}, start bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.retired {
		for _, flush := range e.flushes {
			flush <- nil
		}
		return nil, false
	}
	if e.duty == (duty{}) {
		e.duty = w.duties
	}
	if w.next != nil {
		e.flushes = append(e.flushes, w.next.flushes...)
		e.notices = append(e.notices, w.next.notices...)
	}
	w.next, w.duties = &e, e.duty
	if w.idle != nil {
		if w.nudge != nil && e.seen != nil {
			close(w.nudge)
			w.nudge = nil
		} else {
			e.seen = nil // it will be stale by then
		}
		return w.idle, false
	}
	w.idle = make(chan struct{})
	return w.idle, true
}

// takeErrand moves a queued errand into the pass. Between passes, the lack of
// one makes the worker idle.
func (w *worker) takeErrand(between bool) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.next == nil {
		if between {
			w.idle = nil
		}
		return false
	}
	flushes, notices := append(w.flushes, w.next.flushes...), append(w.notices, w.next.notices...) //nolint:gocritic // both move
	w.newFlush = w.newFlush || len(w.next.flushes) > 0
	w.errand, w.next = *w.next, nil
	w.flushes, w.notices = flushes, slices.DeleteFunc(notices, func(n archive.Notice) bool { return w.purged[n.ID] })
	return true
}

func (w *worker) answerFlushes(err error) {
	for _, flush := range w.flushes {
		flush <- err
	}
	w.flushes = nil
}
