package uploader

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"time"

	"github.com/tierd-io/tierd/local"
	"github.com/tierd-io/tierd/metadata"
)

// growthWindow is how far back a disk's growth is measured.
const growthWindow = time.Hour

// disk is one log directory. Each is read apart, so that one that hangs holds
// up only its own partitions.
type disk struct {
	dir   local.Dir
	usage func() (used, total int64, err error)
	reads slots
	// topicIDs belongs to the listing under way.
	topicIDs map[replicaName]datedID

	mu       sync.Mutex
	listing  chan struct{} // closed when the listing under way ends
	identity *local.Identity
	replicas map[metadata.Partition]*local.Partition
	trouble  error
	samples  []usageSample
}

type replicaName struct {
	topic string
	index int32
}

// datedID is a topic ID, and its directory's time from before it was read.
type datedID struct {
	id       metadata.ID
	modified time.Time
}

type usageSample struct {
	at          time.Time
	used, total int64
}

func newDisk(dir local.Dir) *disk {
	return &disk{dir: dir, usage: dir.Usage, reads: make(slots, diskReads)}
}

// refresh starts a listing unless one is under way, and returns its end.
func (d *disk) refresh(now time.Time, spawn func(func())) <-chan struct{} {
	d.mu.Lock()
	done, running := d.listing, d.listing != nil
	if !running {
		done = make(chan struct{})
		d.listing = done
	}
	d.mu.Unlock()
	if !running {
		spawn(func() {
			defer close(done)
			d.list(now)
		})
	}
	return done
}

// list reads the directory. After a failure the last replicas stay, so that
// each goes on saying what it waits for.
func (d *disk) list(now time.Time) {
	identity, err := d.dir.Identity()
	var replicas map[metadata.Partition]*local.Partition
	if err == nil {
		replicas, err = d.readReplicas()
	}
	used, total, usageErr := d.usage()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.listing, d.trouble = nil, err
	if replicas != nil {
		d.identity, d.replicas = &identity, replicas
	}
	if usageErr == nil {
		d.sample(usageSample{now, used, total})
	}
}

// readReplicas returns the replicas that it could identify, and why not the others.
func (d *disk) readReplicas() (map[metadata.Partition]*local.Partition, error) {
	partitions, err := d.dir.Partitions()
	if err != nil {
		return nil, err
	}
	replicas := make(map[metadata.Partition]*local.Partition, len(partitions))
	known := d.topicIDs
	d.topicIDs = make(map[replicaName]datedID, len(partitions))
	for i, p := range partitions {
		if internalTopic(p.Topic) {
			continue
		}
		name := replicaName{p.Topic, p.Index}
		now, idErr := known[name].renewed(p)
		switch {
		case idErr == nil:
			d.topicIDs[name] = now
			replicas[metadata.Partition{Topic: p.Topic, TopicID: now.id, Index: p.Index}] = &partitions[i]
		case errors.Is(idErr, fs.ErrNotExist):
			// The broker writes the file soon after it makes the directory, at the latest before the first batch.
			if segments, _ := p.Segments(); len(segments) > 1 {
				err = fmt.Errorf("%s has no topic ID, so it is not tiered; tierd needs inter.broker.protocol.version 2.8 or later", p.Path())
			}
		default:
			err = idErr
		}
	}
	return replicas, err
}

// renewed reads the ID again only if the directory has changed. No step relies
// on that: each look that leads to one reads it afresh.
func (old datedID) renewed(p local.Partition) (now datedID, err error) {
	if now.modified, err = p.Modified(); err != nil {
		return now, err
	}
	if old.id != (metadata.ID{}) && old.modified.Equal(now.modified) {
		return old, nil
	}
	now.id, err = p.TopicID()
	return now, err
}

// sample keeps the newest sample, and one a minute for the growth window.
func (d *disk) sample(s usageSample) {
	d.samples = slices.DeleteFunc(d.samples, func(old usageSample) bool { return s.at.Sub(old.at) > growthWindow })
	if n := len(d.samples); n > 1 && d.samples[n-1].at.Sub(d.samples[n-2].at) < time.Minute {
		d.samples = d.samples[:n-1]
	}
	d.samples = append(d.samples, s)
}

func (d *disk) fuller(percent int) bool {
	status, _ := d.status()
	return status.TotalBytes > 0 && float64(status.UsedBytes) > float64(status.TotalBytes)*float64(percent)/100
}

func (d *disk) status() (Disk, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	status := Disk{Path: d.dir.Path, FullInSeconds: -1}
	if n := len(d.samples); n > 0 {
		first, last := d.samples[0], d.samples[n-1]
		status.UsedBytes, status.TotalBytes = last.used, last.total
		// A few seconds say nothing about a log that grows and is trimmed in steps.
		if span := last.at.Sub(first.at); span >= time.Minute && last.used > first.used {
			status.FullInSeconds = int64(span.Seconds() * float64(last.total-last.used) / float64(last.used-first.used))
		}
	}
	return status, d.trouble
}

// listDisks returns the broker's identity and the replicas on all of its disks.
func (u *Uploader) listDisks(ctx context.Context) (local.Identity, map[metadata.Partition]duty, error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	var listings []<-chan struct{}
	for _, d := range u.disks {
		listings = append(listings, d.refresh(u.now(), u.detach))
	}
	var identity *local.Identity
	var troubles []error
	duties := map[metadata.Partition]duty{}
	for i, d := range u.disks {
		select {
		case <-listings[i]:
		case <-ctx.Done():
		}
		d.mu.Lock()
		if d.listing != nil {
			d.trouble = fmt.Errorf("%s has not answered for %s", d.dir.Path, listTimeout)
		}
		own, replicas, failing := d.identity, d.replicas, d.trouble != nil
		troubles = append(troubles, d.trouble)
		d.mu.Unlock()
		if identity == nil {
			identity = own
		} else if own != nil && *own != *identity {
			return local.Identity{}, nil, fmt.Errorf("log.dirs of one broker: %s belongs to broker %d of cluster %s, and an earlier one to broker %d of cluster %s",
				d.dir.Path, own.NodeID, own.ClusterID, identity.NodeID, identity.ClusterID)
		}
		for p, replica := range replicas {
			// A replica may have been made again after its disk failed.
			if _, elsewhere := duties[p]; !elsewhere || !failing {
				duties[p] = duty{replica: replica, disk: d}
			}
		}
	}
	if identity == nil {
		return local.Identity{}, nil, fmt.Errorf("the broker to format its log directories: %w", errors.Join(troubles...))
	}
	return *identity, duties, nil
}
