package uploader

import (
	"context"
	"fmt"

	"github.com/tierd-io/tierd/internal/archive"
	"github.com/tierd-io/tierd/local"
)

// connect ties the uploader to its broker and cluster, for good.
func (u *Uploader) connect(ctx context.Context, identity local.Identity) error {
	if u.archive != nil {
		if identity.NodeID != u.node || identity.ClusterID != "" && identity.ClusterID != u.clusterID {
			return fmt.Errorf("a restart of tierd: log.dirs now belong to broker %d of cluster %s, not to broker %d of cluster %s",
				identity.NodeID, identity.ClusterID, u.node, u.clusterID)
		}
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	clusterID, err := u.cluster.Identify(ctx, identity.NodeID)
	if err != nil {
		return fmt.Errorf("the broker: %w", err)
	}
	if identity.ClusterID != "" && identity.ClusterID != clusterID {
		return fmt.Errorf("the right broker: log.dirs belong to cluster %s, and bootstrap.servers to cluster %s", identity.ClusterID, clusterID)
	}
	opened, err := archive.New(u.cfg.Store, clusterID, archive.Options{
		Keyring: u.cfg.Keyring, Encrypt: !u.cfg.NoEncryption, Compression: u.cfg.Compression, ChunkSize: u.cfg.ChunkSize, MemoryBytes: u.cfg.MemoryBytes,
	})
	if err != nil {
		return err
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.archive, u.clusterID, u.node = opened, clusterID, identity.NodeID
	close(u.connected)
	return nil
}
