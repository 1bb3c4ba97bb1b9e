package metadata

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
)

// eventVersion is the format of the records that this release writes.
const eventVersion = 1

// Event is a step in a segment's life. A segment goes CopyStarted,
// CopyFinished, DeleteStarted, DeleteFinished; or CopyStarted, Abandoned. One
// found in the store enters by Adopted.
type Event uint8

// The events. Their names are stored, not their numbers.
const (
	unreadable Event = iota
	CopyStarted
	CopyFinished
	Adopted
	Abandoned
	DeleteStarted
	DeleteFinished
	noted
	archiveProposed
	archiveConfirmed
)

var eventNames = []string{
	"unreadable", "copy_started", "copy_finished", "adopted", "abandoned", "delete_started", "delete_finished",
	"noted", "archive_proposed", "archive_confirmed",
}

// String returns the event's name in the log.
func (e Event) String() string { return eventNames[e] }

// then returns the state of a segment after next, where a state is the last
// event that counted. The zero state is a segment that nothing is known of.
func (e Event) then(next Event) Event {
	switch {
	case e == Abandoned || e == DeleteFinished:
		return e
	case next == DeleteStarted || next == DeleteFinished:
		return next
	case e == CopyStarted && next != CopyStarted, e == 0 && next != CopyFinished:
		return next
	}
	return e
}

// payload is the value of a record.
type payload struct {
	Version int      `json:"version"`
	Event   string   `json:"event"`
	Segment *Segment `json:"segment,omitempty"`
	Note    *Note    `json:"note,omitempty"`
	Root    *Root    `json:"archive,omitempty"`
}

func decodePayload(value []byte, subject ID) (Event, payload, error) {
	var p payload
	err := json.Unmarshal(value, &p)
	event := Event(max(slices.Index(eventNames, p.Event), 0)) //nolint:gosec // an index into a short list
	switch {
	case p.Version > eventVersion:
		err = fmt.Errorf("it has format version %d, and this tierd reads up to %d; upgrade tierd", p.Version, eventVersion)
	case err != nil:
	case p.Version != eventVersion || event == unreadable:
		err = fmt.Errorf("event %.40q of version %d is unknown; upgrade tierd", p.Event, p.Version)
	case event == noted && p.Note != nil && p.Note.ID == subject:
		err = p.Note.Validate()
	case event < noted && p.Segment != nil && p.Segment.ID == subject:
		// Of an orphan, only what its name says is known.
		if event == CopyFinished || event == Adopted {
			err = p.Segment.Validate()
		}
	case event > noted && p.Root != nil && p.Root.ID == subject:
	default:
		err = errors.New("its value does not match its key")
	}
	if err != nil {
		return unreadable, payload{}, err
	}
	return event, p, nil
}

// rootPartition files the events about the archive as a whole. No topic can have its name.
var rootPartition = Partition{Topic: "@archive"}

// Shard returns the shard of a [Log] that holds the partition's events.
func (p Partition) Shard() int {
	return int((crc32.ChecksumIEEE([]byte(p.Topic)) + uint32(p.Index)) % Shards) //nolint:gosec // wrapping is harmless
}

// nonceBits leaves room to keep an Event in the same word.
const nonceBits = 56

// recordKey is "<topic>/<topic ID>/<partition>/<subject>/<nonce>". The nonce is
// new for every append, so compaction removes only what was tombstoned.
type recordKey struct {
	partition Partition
	subject   ID
	nonce     uint64
}

func newRecordKey(p Partition, subject ID) recordKey {
	return recordKey{p, subject, rand.Uint64() >> (64 - nonceBits)} //nolint:gosec // unique, not secret
}

func (k recordKey) bytes() []byte {
	return fmt.Appendf(nil, "%s/%s/%d/%s/%014x", k.partition.Topic, k.partition.TopicID, k.partition.Index, k.subject, k.nonce)
}

func parseRecordKey(key []byte) (recordKey, bool) {
	parts := strings.SplitN(string(key), "/", 6)
	if len(parts) != 5 {
		return recordKey{}, false
	}
	topicID, err1 := ParseID(parts[1])
	index, err2 := strconv.ParseInt(parts[2], 10, 32)
	subject, err3 := ParseID(parts[3])
	nonce, err4 := strconv.ParseUint(parts[4], 16, nonceBits)
	return recordKey{Partition{parts[0], topicID, int32(index)}, subject, nonce}, errors.Join(err1, err2, err3, err4) == nil
}
