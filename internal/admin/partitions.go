package admin

import (
	"context"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/tierd-io/tierd/metadata"
	"github.com/tierd-io/tierd/uploader"
)

// logTimeout bounds a fresh read of the metadata log, its wait for a turn included.
const logTimeout = time.Minute

type partitionsQuery struct {
	Topic string `query:"topic" doc:"Only the topic of this name."`
	Limit int    `query:"limit" minimum:"1" doc:"The most to return. Without it, all."`
	Next  string `query:"next" doc:"From the page before."`
}

func (q *partitionsQuery) wants(p metadata.Partition) bool {
	return q.Topic == "" || q.Topic == p.Topic
}

// PartitionPage is the answer of /v1/partitions.
type PartitionPage struct {
	Partitions []uploader.PartitionStatus `json:"partitions"`
	Next       string                     `json:"next,omitempty" doc:"Present while there are more."`
}

func (s *Server) getPartitions(_ context.Context, q *partitionsQuery) (*reply[PartitionPage], error) {
	var wanted []uploader.PartitionStatus
	for _, p := range s.partitions() {
		if q.wants(p.Partition) {
			p.Warnings = orEmpty(p.Warnings)
			wanted = append(wanted, p)
		}
	}
	key := func(p uploader.PartitionStatus) metadata.Partition { return p.Partition }
	items, next, err := pageOf(wanted, key, metadata.Partition.Compare, q.Next, q.Limit)
	return &reply[PartitionPage]{PartitionPage{items, next}}, err
}

// ClusterPage is the answer of /v1/cluster/partitions.
type ClusterPage struct {
	Partitions []RemotePartition `json:"partitions"`
	Next       string            `json:"next,omitempty" doc:"Present while there are more."`
}

// RemotePartition is a partition's archive as the metadata log has it.
type RemotePartition struct {
	metadata.Partition
	RemoteStartOffset int64  `json:"remote_start_offset" doc:"-1 where nothing is archived."`
	RemoteEndOffset   int64  `json:"remote_end_offset" doc:"Inclusive; -1 where nothing is archived."`
	RemoteSegments    int    `json:"remote_segments"`
	RemoteBytes       int64  `json:"remote_bytes"`
	StoredBytes       int64  `json:"stored_bytes"`
	GapOffsets        int64  `json:"gap_offsets"`
	SupersededOffsets int64  `json:"superseded_offsets"`
	UnprovenOffsets   int64  `json:"unproven_offsets"`
	Error             string `json:"error,omitempty" doc:"Why the partition's records cannot be read."`
}

func (s *Server) getCluster(ctx context.Context, q *partitionsQuery) (*reply[ClusterPage], error) {
	var body ClusterPage
	var wanted []RemotePartition
	err := s.readLog(ctx, q.wants, func(ctx context.Context, catalog *metadata.Catalog) error {
		if err := catalog.Sync(ctx); err != nil {
			return err
		}
		for _, p := range catalog.Partitions() {
			if q.wants(p) {
				wanted = append(wanted, describeRemote(catalog, p))
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	key := func(p RemotePartition) metadata.Partition { return p.Partition }
	body.Partitions, body.Next, err = pageOf(wanted, key, metadata.Partition.Compare, q.Next, q.Limit)
	return &reply[ClusterPage]{body}, err
}

// readLog lends read a catalog of its own. Such a catalog can hold the whole
// cluster's segments, so only one exists at a time.
func (s *Server) readLog(ctx context.Context, keep func(metadata.Partition) bool, read func(context.Context, *metadata.Catalog) error) error {
	if s.opts.Log == nil {
		return huma.Error503ServiceUnavailable("this daemon reads no metadata log")
	}
	ctx, cancel := context.WithTimeout(ctx, logTimeout)
	defer cancel()
	select {
	case s.logTurn <- struct{}{}:
		defer func() { <-s.logTurn }()
	case <-ctx.Done():
		return huma.Error503ServiceUnavailable("other requests are reading the metadata log; try again")
	}
	catalog := metadata.NewCatalog(s.opts.Log)
	catalog.Keep(keep)
	if err := read(ctx, catalog); err != nil {
		return huma.Error503ServiceUnavailable("cannot read the metadata log: " + err.Error())
	}
	return nil
}

func describeRemote(catalog *metadata.Catalog, p metadata.Partition) RemotePartition {
	r := RemotePartition{Partition: p, RemoteStartOffset: -1, RemoteEndOffset: -1}
	view, err := catalog.View(p)
	if err != nil {
		r.Error = err.Error()
		return r
	}
	layout := view.Current()
	if len(layout.Pieces) > 0 {
		r.RemoteStartOffset, r.RemoteEndOffset = layout.Pieces[0].Start, layout.End()-1
	}
	r.RemoteSegments = len(view.Segments)
	for _, segment := range view.Segments {
		r.StoredBytes += segment.Stored
	}
	for _, piece := range layout.Pieces {
		r.RemoteBytes += piece.Size()
	}
	for _, gap := range layout.Gaps {
		r.GapOffsets += gap.End - gap.Start
	}
	for _, m := range layout.Misfits {
		if m.Unproven {
			r.UnprovenOffsets += m.End - m.Start
		} else {
			r.SupersededOffsets += m.End - m.Start
		}
	}
	return r
}
