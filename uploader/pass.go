package uploader

import (
	"context"
	"fmt"
	"runtime/debug"

	"go.uber.org/zap"

	"github.com/tierd-io/tierd/metadata"
)

func (w *worker) guardedPass(ctx context.Context) {
	defer func() {
		if cause := recover(); cause != nil {
			w.log.Error("panic", zap.String("cause", fmt.Sprint(cause)), zap.ByteString("stack", debug.Stack()))
			w.tenure = tenure{}
			w.hinder(fmt.Errorf("the next scan, after a fault in tierd: %v; please report it with the log", cause))
		}
		w.doing("")
		w.notices = nil
		w.answerFlushes(fmt.Errorf("%s: not flushed; it waits for %s", w.partition, w.status().WaitingFor))
	}()
	if err := w.pass(ctx); err != nil && ctx.Err() == nil {
		w.hinder(err)
	}
}

// pass looks, plans and takes one step, again and again, until nothing is left
// that has not failed. Each step is planned from a fresh look.
func (w *worker) pass(ctx context.Context) error {
	u := w.uploader
	failed, forgiven := map[action]error{}, u.now()
	for w.inLine, w.flushTo = false, 0; ctx.Err() == nil; w.takeErrand(false) {
		fresh := w.seen == nil
		s, err := w.look(ctx)
		if s == nil {
			return err
		}
		w.followFlushes(s)
		d := plan(s)
		w.timers, w.headroom = d.timers, d.headroom
		next, ok := w.choose(s, d, failed)
		if u.cfg.DryRun && next.action != audit {
			w.publish(s, d, failed, w.pretend(s, d))
			return nil
		}
		if w.publish(s, d, failed, nil); !ok {
			if d.soon {
				w.kickSoon(ctx)
			}
			return nil
		}
		// A copy that only left the line to report goes straight back to it.
		if !fresh && (next.action != copying || !w.inLine) {
			continue
		}
		if err := w.apply(ctx, s, next); err != nil && ctx.Err() == nil {
			failed[next.action] = w.failure(next, err)
		} else if next.action == copying && u.now().Sub(forgiven) >= u.cfg.ScanInterval {
			// A backlog can keep one pass going for hours, and trims must not wait for its end.
			failed, forgiven = map[action]error{}, u.now()
		}
	}
	return ctx.Err()
}

// followFlushes makes due what was decided when a flush came, and answers once that is archived.
func (w *worker) followFlushes(s *situation) {
	if w.newFlush {
		w.newFlush, w.flushTo = false, s.decided.End
	}
	s.flushTo = w.flushTo
	if s.deleted || s.rules.notTiered != "" || len(s.sound.Missing(metadata.Range{Start: s.copyable().Start, End: s.flushTo})) == 0 {
		w.answerFlushes(nil)
	}
}

// choose picks the next step. Nothing runs against a store that is in doubt,
// nor on a catalog that may lack what the store has.
func (w *worker) choose(s *situation, d decision, failed map[action]error) (step, bool) {
	if w.uploader.storeTrouble() != nil {
		return step{}, false
	}
	if w.audited.IsZero() || w.replays != s.view.Replays || len(w.notices) > 0 {
		return step{action: audit}, failed[audit] == nil
	}
	steps := d.steps
	if s.now.Sub(w.audited) >= w.uploader.cfg.AuditInterval {
		steps = append([]step{{action: audit}}, steps...)
	}
	for _, next := range steps {
		if failed[next.action] == nil {
			return next, true
		}
	}
	return step{}, false
}
