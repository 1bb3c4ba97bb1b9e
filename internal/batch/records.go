package batch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
)

// Record is one record. A nil Key or Value is null, which differs from empty.
type Record struct {
	Offset int64
	// Timestamp is in Unix milliseconds, or -1.
	Timestamp  int64
	Key, Value []byte
	Headers    []RecordHeader
}

// RecordHeader is one header of a record. A nil Value is null; a Key never is.
type RecordHeader struct {
	Key, Value []byte
}

// Records yields the records in order, and ends after an error. Their slices
// may point into b.Bytes. It does not check the CRC, and refuses records that
// decompress to more than [maxRecordsSize].
func (b Batch) Records() iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		if err := b.eachRecord(yield); err != nil {
			yield(Record{}, fmt.Errorf("batch %d..%d: %w", b.BaseOffset, b.LastOffset(), err))
		}
	}
}

func (b *Batch) eachRecord(yield func(Record, error) bool) error {
	if b.RecordCount == 0 && b.Compressed() {
		return nil // compaction may leave the codec on a batch that it emptied
	}
	body, err := decompress(b.Attributes&AttrCodec, b.Bytes[HeaderSize:], maxRecordsSize)
	if err != nil {
		return err
	}
	records := cursor{rest: body}
	next := b.BaseOffset
	for i := range b.RecordCount {
		r, ok := b.parseRecord(records.bytes())
		if !ok {
			return fmt.Errorf("record %d of %d is malformed", i+1, b.RecordCount)
		}
		if r.Offset < next || r.Offset > b.LastOffset() {
			return fmt.Errorf("record %d of %d has offset %d, which is out of order", i+1, b.RecordCount, r.Offset)
		}
		next = r.Offset + 1
		if !yield(r, nil) {
			return nil
		}
	}
	if len(records.rest) > 0 {
		return fmt.Errorf("%d bytes follow its last record", len(records.rest))
	}
	return nil
}

func (h *Header) parseRecord(raw []byte) (Record, bool) {
	if len(raw) == 0 {
		return Record{}, false
	}
	c := cursor{rest: raw[1:]} // a record's attributes have no use
	r := Record{Timestamp: h.BaseTimestamp + c.varint(), Offset: h.BaseOffset + c.varint(), Key: c.bytes(), Value: c.bytes()}
	if h.LogAppendTime() {
		r.Timestamp = h.MaxTimestamp
	}
	count := c.varint()
	for range count {
		header := RecordHeader{c.bytes(), c.bytes()}
		if c.failed || header.Key == nil {
			return Record{}, false
		}
		r.Headers = append(r.Headers, header)
	}
	return r, count >= 0 && !c.failed && len(c.rest) == 0
}

// cursor reads fields in turn and remembers whether any was malformed.
type cursor struct {
	rest   []byte
	failed bool
}

func (c *cursor) varint() int64 {
	v, n := binary.Varint(c.rest)
	if n <= 0 {
		c.failed = true
		return 0
	}
	c.rest = c.rest[n:]
	return v
}

func (c *cursor) bytes() []byte {
	n := c.varint()
	if n > int64(len(c.rest)) {
		c.failed = true
	}
	if n < 0 || c.failed {
		return nil
	}
	field := c.rest[:n:n]
	c.rest = c.rest[n:]
	return field
}

// Marker is the type of a control record.
type Marker int16

// The markers that end a transaction. Control records of other types end none.
const (
	Abort  Marker = 0
	Commit Marker = 1
)

// ErrNoMarker is returned for a batch without a control record, such as a
// control batch that compaction has emptied.
var ErrNoMarker = errors.New("the batch holds no control record")

// Marker returns the type of the control record in b.
func (b Batch) Marker() (Marker, error) {
	if !b.Control() {
		return 0, ErrNoMarker
	}
	for r, err := range b.Records() {
		if err != nil {
			return 0, err
		}
		if len(r.Key) < 4 {
			return 0, fmt.Errorf("the control record at offset %d has a key of %d bytes instead of 4", r.Offset, len(r.Key))
		}
		return Marker(binary.BigEndian.Uint16(r.Key[2:])), nil
	}
	return 0, ErrNoMarker
}
