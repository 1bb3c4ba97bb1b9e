package uploader

import (
	"cmp"
	"context"
	"fmt"

	"github.com/tierd-io/tierd/metadata"
)

// look gathers the situation, in the order broker, catalog, disk: whatever was
// trimmed is then in the view, and whatever is in the view is on disk. It
// returns none where this sidecar is not in charge.
func (w *worker) look(ctx context.Context) (*situation, error) {
	u := w.uploader
	w.doing("a look at the broker, the metadata log and the disk")
	now := u.now() // first, so that a pause makes nothing seem older than it was seen
	glance := w.seen != nil && !w.inLine
	seen, view, err := w.sight(ctx)
	if err != nil {
		return nil, err
	}
	deleted := seen.gone && w.duty.steward
	if !deleted && (!seen.leads || seen.rules.notTiered != "" && view.Empty()) {
		w.tenure = tenure{}
		w.answerFlushes(nil)
		return nil, w.standBy(ctx, seen, view)
	}
	if w.last == nil || w.last.deleted != deleted || w.epoch != seen.epoch {
		w.tenure = tenure{epoch: seen.epoch}
	}
	s := &situation{
		now: now, policy: u.cfg.Policy, partition: w.partition, abandonAfter: u.cfg.AbandonAfter, pause: u.cfg.ScanInterval / 2, deleted: deleted,
		rules: seen.rules, description: seen.description, epoch: seen.epoch, decided: seen.decided, firstStart: seen.decided.Start,
		view: view, state: view.State, findings: w.findings, timers: w.timers, trimRestsUntil: w.trimRestsUntil,
	}
	if deleted {
		s.history = view.History()
		s.judge()
	} else if err := w.readLog(ctx, s, glance); err != nil {
		return nil, err
	}
	if w.last != nil && !deleted {
		s.firstStart = w.last.firstStart
		if foreignDelete(w.last, s, w.trimmedTo) {
			w.deletedTo = s.decided.Start
		}
	}
	w.last = s
	return s, nil
}

// sight uses what the scan saw, once, and after that asks afresh.
func (w *worker) sight(ctx context.Context) (sighting, *metadata.View, error) {
	u, p := w.uploader, w.partition
	if seen := w.seen; seen != nil {
		w.seen = nil
		view, err := u.catalog.View(p)
		return *seen, view, cmp.Or(seen.err, err)
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	release, err := u.requests.take(ctx)
	if err != nil {
		return sighting{}, nil, fmt.Errorf("wait for other partitions' requests: %w", err)
	}
	defer release()
	sightings, err := u.ask(ctx, map[metadata.Partition]bool{p: w.duty.replica != nil})
	release() // a shard of the log that hangs must hold up only its own partitions
	if err != nil {
		return sighting{}, nil, err
	}
	if err := sightings[p].err; err != nil {
		return sighting{}, nil, err
	}
	view, err := u.catalog.Refresh(ctx, p)
	return sightings[p], view, err
}

// standBy reports on a partition that this sidecar is not in charge of. A
// steward also brings back into the log an archive that the log has lost, since
// no leader looks for the archive of a topic that is not tiered.
func (w *worker) standBy(ctx context.Context, seen sighting, view *metadata.View) error {
	w.publishStandby(seen, view)
	if w.duty.steward && view.Empty() && w.uploader.storeTrouble() == nil {
		return w.apply(ctx, &situation{view: view}, step{action: audit})
	}
	return nil
}

// foreignDelete reports whether the log start has moved since the earlier
// situation further than this sidecar's trims or the broker's retention explain.
func foreignDelete(earlier, s *situation, trimmedTo int64) bool {
	start := s.decided.Start
	if start <= max(earlier.decided.Start, trimmedTo) || len(s.layout.Within(metadata.Range{End: start})) == 0 {
		return false
	}
	if len(s.files) > 0 && s.files[0].Base < start {
		return true // retention removes only whole files
	}
	if limit := s.rules.broker.Bytes; limit != unlimited && s.localBytes() >= limit {
		return false
	}
	// Two sidecars on one broker see each other's trims.
	if s.rules.local.bytes.Value != unlimited && s.localBytes() >= s.rules.local.bytes.Value {
		return false
	}
	last, known := earlier.fileAt(start - 1)
	if !known {
		return s.rules.broker.Ms == unlimited && s.rules.local.ms.Value == unlimited
	}
	return !s.older(last.brokerTime(), s.rules.broker.Ms) && !s.older(min(last.brokerTime(), last.Modified.UnixMilli()), s.rules.local.ms.Value)
}
