package uploader

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/tierd-io/tierd/internal/tally"
	"github.com/tierd-io/tierd/metadata"
)

// slowAfter is how long an activity lasts before it counts as waiting.
const slowAfter = 10 * time.Second

// report is what a worker last had to say.
type report struct {
	status PartitionStatus
	// shown is false for a partition that is simply not tiered.
	shown    bool
	activity string
	since    time.Time
	// logged is when each kind of trouble was last written to the log.
	logged map[string]time.Time
}

func blankStatus(p metadata.Partition) PartitionStatus {
	none := Limit{unlimited, "not known"}
	return PartitionStatus{
		Partition: p, LeaderEpoch: -1, LocalStartOffset: -1, LocalEndOffset: -1, RemoteStartOffset: -1, RemoteEndOffset: -1, HeadroomSeconds: -1,
		Warnings: []Warning{}, LocalRetentionMs: none, LocalRetentionBytes: none, RemoteRetentionMs: none, RemoteRetentionBytes: none,
	}
}

func (w *worker) doing(activity string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.report.activity, w.report.since = activity, w.uploader.now()
}

// status returns the last report, with whatever holds the worker right now.
func (w *worker) status() PartitionStatus {
	trouble := w.uploader.trouble()
	w.mu.Lock()
	defer w.mu.Unlock()
	status := w.report.status
	if lasted := w.uploader.now().Sub(w.report.since); w.report.activity != "" && lasted >= slowAfter {
		status.WaitingFor = fmt.Sprintf("%s (for %s now)", w.report.activity, lasted.Round(time.Second))
	}
	if trouble != nil && (status.Leader || status.Deleted) {
		status.WaitingFor = trouble.Error()
	}
	return status
}

func (w *worker) describe(rules rules, epoch int32, state metadata.State, layout *metadata.Layout) PartitionStatus {
	status := blankStatus(w.partition)
	status.LeaderEpoch, status.NotTiered = epoch, rules.notTiered
	if w.duty.replica != nil {
		status.LogDir = w.duty.replica.Dir.Path
		status.LocalRetentionMs, status.LocalRetentionBytes = rules.local.ms, rules.local.bytes
		status.RemoteRetentionMs, status.RemoteRetentionBytes = rules.remote.ms, rules.remote.bytes
	}
	t := tally.Of(state, layout)
	status.RemoteStartOffset, status.RemoteEndOffset = t.First, t.Last
	status.RemoteSegments, status.RemoteBytes, status.StoredBytes = t.Segments, t.Bytes, t.StoredBytes
	status.GapOffsets, status.SupersededOffsets, status.UnprovenOffsets = t.GapOffsets, t.SupersededOffsets, t.UnprovenOffsets
	return status
}

// publish reports on a partition that this sidecar is in charge of.
func (w *worker) publish(s *situation, d decision, failed map[action]error, forecast *Forecast) {
	status := w.describe(s.rules, s.epoch, s.state, s.layout)
	status.Leader, status.Deleted, status.Forecast = !s.deleted, s.deleted, forecast
	status.RemoteRetentionMs, status.RemoteRetentionBytes = d.remote.ms, d.remote.bytes
	if s.deleted {
		status.LeaderEpoch, status.NotTiered = -1, "the topic was deleted"
	} else if n := len(s.files); n > 0 {
		status.LocalStartOffset, status.LocalEndOffset, status.LocalBytes = s.decided.Start, s.files[n-1].offsets.Last(), s.localBytes()
	}
	status.LagBytes, status.LagSeconds = d.lagBytes, int64(d.lag.Seconds())
	if d.headroom >= 0 {
		status.HeadroomSeconds = int64(d.headroom.Seconds())
	}
	status.Warnings = append(status.Warnings, d.warnings...)
	if len(s.layout.Within(metadata.Range{End: w.deletedTo})) > 0 && s.layout.Floor < w.deletedTo {
		status.Warnings = append(status.Warnings, Warning{WarnDeleteRecords, fmt.Sprintf(
			"%s: someone else deleted the records below offset %d from the broker, and the archive still has them; `%s` removes them there too",
			w.partition, w.deletedTo, s.purgeCommand(w.deletedTo))})
	}
	var reasons []string
	for _, action := range slices.Sorted(maps.Keys(failed)) {
		reasons = append(reasons, failed[action].Error())
	}
	status.WaitingFor = strings.Join(append(reasons, d.waiting...), "; and for ")
	w.set(status, true, len(reasons) > 0 || !d.soon)
}

// publishStandby reports on a follower, or on a partition with nothing to tier.
func (w *worker) publishStandby(seen sighting, view *metadata.View) {
	status := w.describe(seen.rules, seen.epoch, view.State, view.Current())
	status.Leader = seen.leads
	shown := w.duty.replica != nil && !seen.gone && (seen.rules.notTiered == "" || seen.rules.asked || !view.Empty())
	if shown {
		// Only the leader answers for the log start; the first file is near enough.
		if segments, err := w.duty.replica.Segments(); err == nil && len(segments) > 0 {
			status.LocalStartOffset = segments[0].Base
			for _, segment := range segments {
				status.LocalBytes += segment.Size
			}
		}
	}
	w.set(status, shown, true)
}

// hinder reports that no plan could be made, and leaves the last figures standing.
func (w *worker) hinder(err error) {
	w.mu.Lock()
	status := w.report.status
	w.mu.Unlock()
	status.WaitingFor = err.Error()
	w.set(status, true, true)
}

// set stores a status. It logs each kind of trouble when it begins, and again
// now and then while it lasts.
func (w *worker) set(status PartitionStatus, shown, logWaiting bool) {
	troubles := map[string]string{}
	for _, warning := range status.Warnings {
		troubles[string(warning.Kind)] += warning.Message + ". "
	}
	if status.WaitingFor != "" && logWaiting {
		troubles["waiting"] = "waiting for " + status.WaitingFor
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.report.status, w.report.shown = status, shown
	now := w.uploader.now()
	maps.DeleteFunc(w.report.logged, func(_ string, at time.Time) bool { return now.Sub(at) >= repeatLogAfter })
	for kind, message := range troubles {
		key := gist(message)
		if _, ok := w.report.logged[key]; !ok {
			w.report.logged[key] = now
			w.log.Warn(strings.TrimSuffix(message, ". "), zap.String("kind", kind))
		}
	}
}

func (w *worker) shown() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.report.shown || w.report.activity != "" && w.uploader.now().Sub(w.report.since) >= slowAfter
}
