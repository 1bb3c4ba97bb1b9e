package gateway

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd-io/tierd/internal/batch"
	"github.com/tierd-io/tierd/metadata"
)

const (
	readCommitted = 1
	// writeStep is how much of a held reply a client must read to count as reading.
	writeStep = 512 << 10
)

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
	size := 0
	for b, err := range batch.All(batches) {
		if err != nil || size+len(b.Bytes) > room {
			break
		}
		size += len(b.Bytes)
	}
	return batches[:size]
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

// fetchReply is a Fetch reply whose batches stay where they are. It is encoded
// with a random marker in place of each partition's, and cut at the markers.
type fetchReply struct {
	body   kmsg.FetchResponse
	marker metadata.ID
	topics map[topicKey]int
	// runs holds the batches of each partition, by its place in body.
	runs [][][][]byte
	size int
}

func newFetchReply(like *kmsg.FetchResponse) *fetchReply {
	f := &fetchReply{body: *like, marker: metadata.NewID(), topics: map[topicKey]int{}}
	f.body.Topics = nil
	return f
}

// add adds a partition and returns the size of its batches. A topic is listed
// only once, since some clients keep only its last entry.
func (f *fetchReply) add(key topicKey, part kmsg.FetchResponseTopicPartition, runs ...[]byte) int {
	i, ok := f.topics[key]
	if !ok {
		i = len(f.body.Topics)
		f.topics[key], f.runs = i, append(f.runs, nil)
		f.body.Topics = append(f.body.Topics, kmsg.FetchResponseTopic{Topic: key.name, TopicID: key.id})
	}
	part.RecordBatches = f.marker[:]
	f.body.Topics[i].Partitions, f.runs[i] = append(f.body.Topics[i].Partitions, part), append(f.runs[i], runs)
	f.size += sizeOf(runs)
	return sizeOf(runs)
}

func (f *fetchReply) encode(correlationID uint32) net.Buffers {
	appendLength := func(dst []byte, n int) []byte {
		if f.body.IsFlexible() {
			return kbin.AppendUvarint(dst, uint32(n)+1)
		}
		return kbin.AppendInt32(dst, int32(n))
	}
	stand := append(appendLength(nil, len(f.marker)), f.marker[:]...)
	rest := encodeReply(&f.body, correlationID)
	var out net.Buffers
	var fields []byte
	for _, runs := range slices.Concat(f.runs...) {
		var before []byte
		before, rest, _ = bytes.Cut(rest, stand)
		fields = appendLength(append(fields, before...), sizeOf(runs))
		if sizeOf(runs) > 0 {
			out, fields = append(append(out, fields), runs...), nil
		}
	}
	out = append(out, append(fields, rest...))
	binary.BigEndian.PutUint32(out[0], uint32(sizeOf(out)-sizeLen))
	return out
}

func sizeOf(runs [][]byte) int {
	size := 0
	for _, run := range runs {
		size += len(run)
	}
	return size
}

// writeHeld sends a reply that holds shared memory. A consumer may leave it
// unread for as long as it likes, unless others are waiting for that memory.
func (c *conn) writeHeld(frame net.Buffers) error {
	c.g.metrics.sent.Add(float64(sizeOf(frame)))
	var step net.Buffers
	for _, run := range frame {
		for piece := range slices.Chunk(run, writeStep) {
			if step = append(step, piece); sizeOf(step) >= writeStep {
				if err := c.writeStep(&step); err != nil {
					return err
				}
			}
		}
	}
	return c.writeStep(&step)
}

// writeStep sends and empties step.
func (c *conn) writeStep(step *net.Buffers) error {
	written := make(chan struct{})
	defer close(written)
	defer time.AfterFunc(c.g.stall, func() {
		for !c.g.archived.wanted() && !c.g.local.wanted() {
			select {
			case <-written:
				return
			case <-time.After(knockEvery):
			}
		}
		c.abort(errUnread)
	}).Stop()
	_, err := step.WriteTo(c.client)
	return err
}
