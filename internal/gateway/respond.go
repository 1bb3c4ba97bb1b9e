package gateway

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd-io/tierd/internal/batch"
	"github.com/tierd-io/tierd/metadata"
)

const readCommitted = 1

// respond sends the merged reply. It spends the fetch's byte budget in request
// order, as the broker does, so that clients which rotate their partitions
// starve neither the local ones nor the archived ones.
func (m *merge) respond() error {
	reads := make(map[partitionKey]*read, len(m.reads))
	for _, r := range m.reads {
		reads[r.key] = r
		m.c.g.metrics.fetches.WithLabelValues(outcomeNames[r.outcome]).Inc()
	}
	reply := newFetchReply(m.local)
	patience := time.Now().Add(firstSight)
	for key, asked := range partitionsOf(m.req) {
		room, first := int(m.req.MaxBytes)-reply.size, reply.size == 0
		if r := reads[key]; r != nil {
			runs, offsets := r.fit(min(room, int(asked.PartitionMaxBytes)), first)
			part := r.answer(offsets, m.req.IsolationLevel)
			if part.ErrorCode == 0 {
				part.LogStartOffset = m.c.g.tiers.earliest(r.at, patience)
			}
			m.c.g.metrics.archiveBytes.Add(float64(reply.add(key.topic, part, runs...)))
			delete(reads, key)
		} else if part := m.parts[key]; part != nil {
			part.LogStartOffset = m.c.earliest(key, part.LogStartOffset, patience)
			reply.add(key.topic, *part, fitLocal(part.RecordBatches, room, first))
			delete(m.parts, key)
		}
	}
	return m.c.writeHeld(reply.encode(m.c.request.correlationID))
}

// fitLocal cuts the broker's batches down to the room that the archive has left.
func fitLocal(batches []byte, room int, first bool) []byte {
	if first || len(batches) <= room {
		return batches
	}
	run, _ := cut(batches, room, false, math.MaxInt64) // a broker may end with part of a batch
	return run
}

// fit returns the batches that fit in room, and their offsets.
func (r *read) fit(room int, first bool) ([][]byte, metadata.Range) {
	var runs [][]byte
	offsets := metadata.Range{Start: r.asked.FetchOffset, End: r.asked.FetchOffset}
	for _, whole := range r.runs {
		run, _ := cut(whole, room, first, math.MaxInt64) // it has been cut once already
		for b := range batch.All(run) {
			offsets.End = b.LastOffset() + 1
		}
		runs, room, first = append(runs, run), room-len(run), false
		if len(run) < len(whole) {
			break
		}
	}
	return runs, offsets
}

// answer returns a read's place in the reply, but for its batches and log start.
func (r *read) answer(offsets metadata.Range, isolation int8) kmsg.FetchResponseTopicPartition {
	part := kmsg.NewFetchResponseTopicPartition()
	part.Partition, part.HighWatermark = r.key.index, unknownOffset
	switch r.outcome {
	case outOfRange:
		part.ErrorCode = kerr.OffsetOutOfRange.Code
	case unavailable:
		part.ErrorCode = kerr.ReplicaNotAvailable.Code
	case damaged:
		part.ErrorCode = kerr.InvalidRecord.Code
	case tooOld:
		part.ErrorCode = kerr.UnsupportedVersion.Code
	case pending, served, hole:
		// Watermarks may be a moment old, and a trim may have passed them since.
		least := max(r.at.start, offsets.End)
		part.HighWatermark, part.LastStableOffset = max(r.reader.highWatermark, least), max(r.reader.lastStable, least)
		if isolation == readCommitted {
			part.AbortedTransactions = abortsOf(r.aborts, offsets)
		}
	}
	return part
}

// abortsOf returns exactly the aborts that touch offsets: one too few shows
// aborted records, and one too many hides committed ones.
func abortsOf(aborts []metadata.Abort, offsets metadata.Range) []kmsg.FetchResponseTopicPartitionAbortedTransaction {
	slices.SortFunc(aborts, func(a, b metadata.Abort) int {
		return cmp.Or(cmp.Compare(a.First, b.First), cmp.Compare(a.Last, b.Last))
	})
	touching := []kmsg.FetchResponseTopicPartitionAbortedTransaction{}
	for _, a := range slices.Compact(aborts) {
		if !offsets.Empty() && a.Touches(offsets) {
			touching = append(touching, kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: a.ProducerID, FirstOffset: a.First})
		}
	}
	return touching
}
