package uploader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/tierd-io/tierd/metadata"
)

// Status describes the sidecar as of its last scan.
func (u *Uploader) Status() Status {
	status := Status{DryRun: u.cfg.DryRun, Warnings: []Warning{}}
	for _, d := range u.disks {
		disk, trouble := d.status()
		status.Disks = append(status.Disks, disk)
		if trouble != nil {
			status.Warnings = append(status.Warnings, Warning{WarnDisk, trouble.Error()})
		}
		if percent := u.cfg.Policy.DiskFullPercent; d.fuller(percent) {
			status.Warnings = append(status.Warnings, Warning{WarnDisk, fmt.Sprintf("%s is more than %d%% full, so trims there wait for no group", disk.Path, percent)})
		}
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	status.ClusterID, status.BrokerID, status.LastScan, status.Ready = u.clusterID, u.node, u.scanned, u.scanTrouble == nil
	if u.store.id != (metadata.ID{}) {
		status.ArchiveID = u.store.id.String()
	}
	if err := cmp.Or(u.scanTrouble, u.store.trouble); err != nil {
		status.WaitingFor = err.Error()
	}
	return status
}

// Partitions describes each partition as of its last look, in order.
func (u *Uploader) Partitions() []PartitionStatus {
	all := []PartitionStatus{}
	for _, w := range u.allWorkers() {
		if w.shown() {
			all = append(all, w.status())
		}
	}
	return all
}

func (u *Uploader) storeTrouble() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.store.trouble
}

// trouble returns what holds every partition. A shard of the log that is out
// of reach holds only its own, and they say so themselves.
func (u *Uploader) trouble() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.scanTrouble != nil && !errors.Is(u.scanTrouble, errLogBehind) {
		return u.scanTrouble
	}
	return u.store.trouble
}

type loggedTrouble struct {
	key string
	at  time.Time
}

// logTrouble logs a trouble when it begins, changes or ends, and now and then while it lasts.
func (u *Uploader) logTrouble(source string, err error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	last, known := u.logged[source]
	switch {
	case err == nil && known:
		delete(u.logged, source)
		u.cfg.Logger.Info("no longer waiting", zap.String("for", source))
	case err == nil || errors.Is(err, context.Canceled):
	case last.key != gist(err.Error()) || u.now().Sub(last.at) >= repeatLogAfter:
		u.logged[source] = loggedTrouble{gist(err.Error()), u.now()}
		u.cfg.Logger.Warn("waiting for " + err.Error())
	}
}

// gist drops a message's numbers and IDs, which change while its cause stays the same.
func gist(message string) string {
	return strings.Map(func(r rune) rune {
		if strings.ContainsRune("0123456789abcdef", r) {
			return -1
		}
		return r
	}, message)
}
