package uploader

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/tierd-io/tierd/internal/archive"
	"github.com/tierd-io/tierd/metadata"
)

// scan looks at the disks, the broker and the log, and sends every partition's
// worker on a pass, which lives as long as ctx. It returns the passes' ends.
func (u *Uploader) scan(ctx context.Context) ([]<-chan struct{}, error) {
	u.scanTurn.Lock()
	defer u.scanTurn.Unlock()
	duties, sightings, err := u.survey(ctx)
	u.mu.Lock()
	u.scanned, u.scanTrouble = u.now(), err
	notices := u.store.notices
	u.mu.Unlock()
	if u.logTrouble("scan", err); duties == nil {
		return nil, err
	}

	byPartition := map[metadata.Partition][]archive.Notice{}
	for _, notice := range notices {
		byPartition[notice.Partition] = append(byPartition[notice.Partition], notice)
	}
	var passes []<-chan struct{}
	var watch []string
	for _, d := range u.disks {
		watch = append(watch, d.dir.Path)
	}
	byPath := map[string]*worker{}
	for _, w := range u.hire(duties) {
		duty, seen := duties[w.partition], sightings[w.partition]
		if seen.leads && seen.rules.notTiered == "" && seen.err == nil {
			u.metrics.expect(w.partition.Topic)
			watch, byPath[duty.replica.Path()] = append(watch, duty.replica.Path()), w
		}
		passes = append(passes, w.kick(ctx, errand{duty: duty, seen: &seen, notices: byPartition[w.partition]}))
	}
	u.mu.Lock()
	u.byPath = byPath
	u.mu.Unlock()
	u.watch(watch)
	return passes, err
}

// survey returns this sidecar's duties and what the broker says of each. With
// an error and duties, part of the log could not be read, and the rest goes on.
func (u *Uploader) survey(ctx context.Context) (map[metadata.Partition]duty, map[metadata.Partition]sighting, error) {
	identity, duties, err := u.listDisks(ctx)
	if err == nil {
		err = u.connect(ctx, identity)
	}
	if err != nil {
		return nil, nil, err
	}
	u.keep(duties, u.stewarded)
	logErr := u.syncLog(ctx)
	hosted := map[metadata.Partition]bool{}
	var excluded []metadata.Partition
	for p := range duties {
		if u.ignores(p) {
			excluded = append(excluded, p)
		} else {
			hosted[p] = true
		}
	}
	wards := u.wards(ctx)
	for p := range wards {
		if !hosted[p] {
			hosted[p] = false // asked about, though it is not here
		}
	}
	sightings, err := u.ask(ctx, hosted)
	if err != nil {
		return nil, nil, fmt.Errorf("the broker: %w", err)
	}
	u.stewarded = nil
	maps.DeleteFunc(duties, func(p metadata.Partition, _ duty) bool { return !hosted[p] })
	for p, logged := range wards {
		if sightings[p].gone || !logged {
			duty := duties[p]
			duty.steward = true
			duties[p], u.stewarded = duty, append(u.stewarded, p)
		}
	}
	// Read the log after the broker has answered, as a look does.
	if u.keep(duties, excluded); logErr == nil {
		logErr = u.syncLog(ctx)
	}
	// An archive whose topic cannot be asked about may have no leader to say so.
	for p := range wards {
		if _, known := duties[p]; !known && sightings[p].err != nil {
			duties[p] = duty{steward: true}
		}
	}
	return duties, sightings, logErr
}

// ignores reports whether a partition is excluded and has no archive. The broker
// is not even asked about it, so tierd needs no permission on its topic.
func (u *Uploader) ignores(p metadata.Partition) bool {
	if !matches(u.cfg.Policy.Exclude, p.Topic) {
		return false
	}
	view, err := u.catalog.View(p)
	return err != nil || view.Empty()
}

func (u *Uploader) keep(duties map[metadata.Partition]duty, more []metadata.Partition) {
	kept := make(map[metadata.Partition]bool, len(duties))
	for _, p := range slices.AppendSeq(slices.Clone(more), maps.Keys(duties)) {
		kept[p] = true
	}
	if !maps.Equal(kept, u.kept) {
		u.kept = kept
		u.catalog.Keep(func(p metadata.Partition) bool { return kept[p] })
	}
}

func (u *Uploader) syncLog(ctx context.Context) error {
	// A long replay goes on where it stopped at the next scan.
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := u.catalog.Sync(ctx); err != nil {
		return fmt.Errorf("%w: %w", errLogBehind, err)
	}
	return nil
}

var errLogBehind = errors.New("the metadata log")

// wards returns the archived partitions in the shards that this sidecar is the
// steward of, and whether the log mentions each.
func (u *Uploader) wards(ctx context.Context) map[metadata.Partition]bool {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	all := map[metadata.Partition]bool{}
	u.mu.Lock()
	for _, p := range u.store.unlogged {
		all[p] = false
	}
	u.mu.Unlock()
	for _, p := range u.catalog.Partitions() {
		all[p] = true
	}
	steward := map[int]bool{}
	maps.DeleteFunc(all, func(p metadata.Partition, _ bool) bool {
		is, asked := steward[p.Shard()]
		if !asked {
			is, _ = u.catalog.Steward(ctx, p.Shard(), u.node) // a shard that cannot say has failed to sync too
			steward[p.Shard()] = is
		}
		return !is
	})
	return all
}

// hire makes the workers match the duties, and returns them in order. One that
// is dismissed stays until its pass ends, so that no partition ever has two.
func (u *Uploader) hire(duties map[metadata.Partition]duty) []*worker {
	u.mu.Lock()
	defer u.mu.Unlock()
	maps.DeleteFunc(u.workers, func(p metadata.Partition, w *worker) bool {
		_, needed := duties[p]
		return !needed && w.retire()
	})
	workers := make([]*worker, 0, len(duties))
	for p := range duties {
		if u.workers[p] == nil {
			u.workers[p] = u.newWorker(p)
		}
		workers = append(workers, u.workers[p])
	}
	slices.SortFunc(workers, func(a, b *worker) int { return a.partition.Compare(b.partition) })
	return workers
}
