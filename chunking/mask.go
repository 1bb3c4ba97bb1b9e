package chunking

import (
	"encoding/binary"

	"github.com/tierd-io/tierd/internal/batch"
)

// mask XORs two fields of each uncompressed record with the values that they
// usually have: the offset delta with the record's place in its batch, and the
// value's length with what the record's length leaves for it. To a compressor
// they are noise that breaks its matches; as zeros they make JSON events about
// 5% smaller.
//
// It changes no bit that steers it, so whatever the bytes, a second call undoes
// the first.
func mask(batches []byte) {
	const lengthAt, lengthEnd, codecAt = 8, 12, 22
	for len(batches) >= batch.HeaderSize {
		size := lengthEnd + int64(binary.BigEndian.Uint32(batches[lengthAt:]))
		if size < batch.HeaderSize || size > int64(len(batches)) {
			return
		}
		if int16(batches[codecAt])&batch.AttrCodec == 0 {
			maskRecords(batches[batch.HeaderSize:size])
		}
		batches = batches[size:]
	}
}

func maskRecords(records []byte) {
	for index := 0; ; index++ {
		length, n := binary.Varint(records)
		if n <= 0 || length <= 0 || length > int64(len(records)-n) {
			return
		}
		record := records[n : n+int(length)]
		records = records[n+int(length):]

		record = record[1:]                   // attributes
		record = record[varintWidth(record):] // timestamp delta
		n = varintWidth(record)
		maskVarint(record[:n], index)
		record = record[n:]

		keyLength, n := binary.Varint(record)
		if n <= 0 || keyLength > int64(len(record)-n) {
			continue
		}
		record = record[n+int(max(keyLength, 0)):]
		// A record without headers has one byte after its value.
		n = varintWidth(record)
		maskVarint(record[:n], max(len(record)-n-1, 0))
	}
}

// varintWidth returns the size of the varint that b starts with, or len(b) if it does not end.
func varintWidth(b []byte) int {
	for i, c := range b {
		if c < 0x80 {
			return i + 1
		}
	}
	return len(b)
}

// maskVarint leaves the top bit of each byte, and so the field's width, as it is.
func maskVarint(field []byte, usual int) {
	usual *= 2 // zigzag
	for i := range field {
		field[i] ^= byte(usual & 0x7f)
		usual >>= 7
	}
}
