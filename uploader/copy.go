package uploader

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/tierd-io/tierd/internal/archive"
	"github.com/tierd-io/tierd/local"
	"github.com/tierd-io/tierd/metadata"
)

var errAbandoned = errors.New("the attempt is no longer open in the metadata log; is a second sidecar running beside this broker?")

// copy archives offsets of one file, when the partition's turn has come.
func (w *worker) copy(ctx context.Context, s *situation, next step) error {
	u := w.uploader
	release, waited, err := w.awaitTurn(ctx, next)
	if release == nil {
		return err
	}
	defer release()
	w.doing("the disk and the store, to " + next.String())

	// A copy takes as long as it takes, but it must move.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(stallTimeout, func() {
		cancel(fmt.Errorf("no progress for %s", stallTimeout))
		release()
	})
	defer watchdog.Stop()

	if waited {
		if _, err := w.stillLeads(ctx, s); err != nil {
			return err
		}
	}
	attempt, err := w.prepare(ctx, s, next)
	if err != nil {
		return err
	}
	began := u.now()
	segment, err := w.upload(ctx, s, next.file, attempt, func() { watchdog.Reset(stallTimeout) })
	if err != nil {
		err = explainCopy(ctx, err, next.file)
		w.giveUp(ctx, attempt)
		return err
	}
	u.metrics.copied(w.partition.Topic, segment, u.now().Sub(began))
	w.log.Info("copied", zap.Stringer("offsets", segment.Offsets), zap.Int64("bytes", segment.Size), zap.Int64("stored", segment.Stored))
	return nil
}

// awaitTurn waits for a copy slot. It gives none, and no error, if a scan calls it away.
func (w *worker) awaitTurn(ctx context.Context, next step) (release func(), waited bool, err error) {
	w.doing("its turn to " + next.String())
	urgency := time.Duration(math.MaxInt64)
	if w.headroom >= 0 {
		urgency = w.headroom
	}
	nudge := make(chan struct{})
	w.setNudge(nudge)
	defer w.setNudge(nil)
	release, waited = w.uploader.copies.take(ctx, nudge, &w.turn, urgency)
	waited, w.inLine = waited || w.inLine, release == nil
	return release, waited, ctx.Err()
}

func (w *worker) setNudge(nudge chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.nudge = nudge
}

// prepare checks that the local log continues the archive, and names the attempt.
func (w *worker) prepare(ctx context.Context, s *situation, next step) (*metadata.Segment, error) {
	offsets := next.offsets
	if err := w.continuesArchive(ctx, s, offsets.Start); err != nil {
		return nil, err
	}
	// A log start that lay inside a batch has made a segment begin there.
	if last, found, err := s.batchAt(offsets.Last()); err == nil && found && last.Offsets.Contains(offsets.Last()) {
		offsets.End = min(last.Offsets.End, s.decided.End, next.file.offsets.End)
	}
	if len(s.history) == 0 {
		return nil, errors.New("the log has no leader epochs, as in message formats before 2; delete those records, or leave the topic out with topics.exclude")
	}
	return &metadata.Segment{
		ID: metadata.NewID(), Offsets: offsets, LeaderEpoch: s.epoch, Epochs: s.history.Clip(offsets),
		MaxTimestamp: -1, FileTime: next.file.Modified.UnixMilli(),
	}, nil
}

// upload runs one attempt. The manifest makes a segment real to readers of the
// store, so all that must hold is confirmed before it is written.
func (w *worker) upload(ctx context.Context, s *situation, f file, attempt *metadata.Segment, progress func()) (*metadata.Segment, error) {
	u, p := w.uploader, w.partition
	batches, err := f.Open(attempt.Offsets)
	if err != nil {
		return nil, err
	}
	defer batches.Close()
	if _, err := u.catalog.Record(ctx, p, metadata.CopyStarted, attempt); err != nil {
		return nil, err
	}
	draft, err := u.archive.PutData(ctx, p, attempt, &pacedReader{ctx, batches, u.throttle, progress})
	if err != nil {
		return nil, err
	}
	aborts, err := w.duty.replica.Aborts(attempt.Offsets)
	if err != nil {
		return nil, err
	}
	if _, err := w.stillLeads(ctx, s); err != nil {
		return nil, err
	}
	// Once an abandoned attempt's objects are gone, it never has both again.
	view, err := u.catalog.Refresh(ctx, p)
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(view.Open, sameID(attempt)) {
		return nil, errAbandoned
	}
	segment, err := u.archive.PutManifest(ctx, draft, aborts)
	if err != nil {
		return nil, err
	}
	if view, err = u.catalog.Record(ctx, p, metadata.CopyFinished, segment); err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(view.Segments, sameID(attempt)) {
		return nil, errAbandoned
	}
	return segment, nil
}

// giveUp settles a failed attempt at once, even during a stop or after losing
// the lead. What it cannot do, a later pass of some leader does.
func (w *worker) giveUp(ctx context.Context, attempt *metadata.Segment) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), giveUpTimeout)
	defer cancel()
	if err := w.settle(ctx, []*metadata.Segment{attempt}); err != nil {
		w.log.Debug("a failed attempt is left for later", zap.Error(err))
		if w.timers != nil {
			w.timers[timer{what: "open", segment: attempt.ID}] = zeroTime
		}
	}
}

func explainCopy(ctx context.Context, err error, f file) error {
	if errors.Is(err, local.ErrDamaged) || errors.Is(err, archive.ErrSource) {
		return fmt.Errorf("%w; make a healthy replica the leader, or give the records up with kafka-delete-records.sh before offset %d", err, f.offsets.End)
	}
	if cause := context.Cause(ctx); cause != nil {
		return fmt.Errorf("%w: %w", cause, err)
	}
	return err
}

// pacedReader holds reads from the broker's disk to the throttle, if there is one.
type pacedReader struct {
	ctx      context.Context //nolint:containedctx // io.Reader has no other way to take one
	src      io.Reader
	throttle *rate.Limiter
	progress func()
}

func (r *pacedReader) Read(p []byte) (int, error) {
	defer r.progress()
	if r.throttle == nil {
		return r.src.Read(p)
	}
	n, err := r.src.Read(p[:min(len(p), r.throttle.Burst())])
	if waitErr := r.throttle.WaitN(r.ctx, n); waitErr != nil {
		return n, waitErr
	}
	return n, err
}
