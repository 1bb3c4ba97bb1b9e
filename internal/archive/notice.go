package archive

import (
	"context"
	"strings"

	"github.com/tierd-io/tierd/metadata"
)

const noticeSuffix = ".purge"

// Notice tells the sidecars that a purge has raised a partition's floor.
type Notice struct {
	Partition metadata.Partition
	ID        metadata.ID
}

// noticeHeader is the stored form of a notice, with the partition's fields beside the ID.
type noticeHeader struct {
	metadata.Partition
	ID metadata.ID `json:"id"`
}

func (a *Archive) noticeKey(n Notice) string {
	return a.prefix + purgesDir + partitionPath(n.Partition) + n.ID.String() + noticeSuffix
}

// PutNotice stores a notice.
func (a *Archive) PutNotice(ctx context.Context, n Notice) error {
	if err := checkPartition(n.Partition); err != nil {
		return err
	}
	return putRecord(ctx, a, a.noticeKey(n), kindNotice, noticeHeader{n.Partition, n.ID})
}

// Notices returns the cluster's notices from one listing: their names say it all.
func (a *Archive) Notices(ctx context.Context) (notices []Notice, _ error) {
	keys, err := listKeys(ctx, a.store, a.prefix+purgesDir, true)
	for _, key := range keys {
		path := strings.TrimPrefix(key, a.prefix+purgesDir)
		nameAt := strings.LastIndexByte(path, '/') + 1
		p, ok := parsePartition(path[:nameAt])
		if n := (Notice{p, parseID(strings.TrimSuffix(path[nameAt:], noticeSuffix))}); ok && a.noticeKey(n) == key {
			notices = append(notices, n)
		}
	}
	return notices, err
}

// DeleteNotice removes a notice, if it is there.
func (a *Archive) DeleteNotice(ctx context.Context, n Notice) error {
	return a.store.Delete(ctx, a.noticeKey(n))
}
