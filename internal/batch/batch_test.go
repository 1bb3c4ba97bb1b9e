package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/snappy/xerial"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func sample() []Record {
	return []Record{
		{Offset: 100, Timestamp: 50, Key: []byte("k"), Value: bytes.Repeat([]byte("value "), 9000)},
		{Offset: 101, Timestamp: 70, Value: []byte{}},
		{Offset: 104, Timestamp: 40, Key: []byte{}, Headers: []RecordHeader{{[]byte("a"), nil}, {[]byte{}, []byte{}}}},
	}
}

func sampleBatch() []byte {
	return Append(nil, Header{BaseOffset: 100, LeaderEpoch: 3, ProducerID: 7, ProducerEpoch: 2, BaseSequence: 9}, sample())
}

func records(raw []byte) (all []Record, err error) {
	h, err := Check(raw)
	if err != nil {
		return nil, err
	}
	for r, err := range (Batch{h, raw}).Records() {
		if err != nil {
			return nil, err
		}
		all = append(all, r)
	}
	return all, nil
}

func withBody(raw []byte, codec byte, body []byte) []byte {
	out := slices.Concat(raw[:HeaderSize], body)
	out[attributesAt+1] |= codec
	binary.BigEndian.PutUint32(out[lengthAt:], uint32(len(out)-epochAt))
	binary.BigEndian.PutUint32(out[crcAt:], checksum(out))
	return out
}

// compressed returns the batch as producers compress it.
func compressed(t testing.TB, raw []byte) map[string][]byte {
	all := map[string][]byte{"xerial": withBody(raw, codecSnappy, xerial.Encode(nil, raw[HeaderSize:]))}
	for name, codec := range map[string]kgo.CompressionCodec{
		"gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	} {
		c, err := kgo.DefaultCompressor(codec)
		if err != nil {
			t.Fatal(err)
		}
		body, used := c.Compress(new(bytes.Buffer), raw[HeaderSize:])
		all[name] = withBody(raw, byte(used), body)
	}
	return all
}

func TestHeaderAgreesWithAClient(t *testing.T) {
	raw := sampleBatch()
	var peer kmsg.RecordBatch
	if err := peer.ReadFrom(raw); err != nil {
		t.Fatal(err)
	}
	want := Header{100, peer.Length, 3, 2, uint32(peer.CRC), 0, 4, 50, 70, 7, 2, 9, 3}
	theirs := Header{peer.FirstOffset, peer.Length, peer.PartitionLeaderEpoch, peer.Magic, uint32(peer.CRC), peer.Attributes, peer.LastOffsetDelta,
		peer.FirstTimestamp, peer.MaxTimestamp, peer.ProducerID, peer.ProducerEpoch, peer.FirstSequence, peer.NumRecords}
	if got, err := Check(raw); err != nil || got != want || theirs != want || got.Size() != len(raw) {
		t.Fatalf("got %+v, %v; the client reads %+v; want %+v", got, err, theirs, want)
	}
}

func TestCodecs(t *testing.T) {
	plain := sampleBatch()
	if got, err := records(plain); err != nil || !reflect.DeepEqual(got, sample()) {
		t.Errorf("uncompressed records differ: %v", err)
	}
	for name, raw := range compressed(t, plain) {
		codec, body, size := int16(raw[attributesAt+1]), raw[HeaderSize:], len(plain)-HeaderSize
		if _, err := decompress(codec, body, size-1); !errors.Is(err, errTooLarge) {
			t.Errorf("%s above the limit: %v", name, err)
		}
		if _, err := decompress(codec, body, size); err != nil {
			t.Errorf("%s at the limit: %v", name, err)
		}
		if _, err := records(withBody(raw, 0, body[:len(body)/2])); err == nil {
			t.Errorf("half of a %s body was accepted", name)
		}
		if got, err := records(raw); err != nil || !reflect.DeepEqual(got, sample()) {
			t.Errorf("%s records differ: %v", name, err)
		}
	}
}

func TestLogAppendTime(t *testing.T) {
	got, err := records(Append(nil, Header{BaseOffset: 100, Attributes: AttrLogAppendTime, MaxTimestamp: 5}, sample()))
	if err != nil || len(got) != 3 || slices.ContainsFunc(got, func(r Record) bool { return r.Timestamp != 5 }) {
		t.Fatalf("want three records at time 5: %v", err)
	}
}

func TestDamageIsNamed(t *testing.T) {
	for want, damage := range map[string]func(b []byte) []byte{
		"old message format 1":     func(b []byte) []byte { b[magicAt] = 1; return b[:34] },
		"unknown message format 3": func(b []byte) []byte { b[magicAt] = 3; return b },
		"impossible length 0":      func([]byte) []byte { return make([]byte, 100) },
		"above the limit":          func(b []byte) []byte { b[lengthAt] = 0x7f; return b },
		"impossible base offset":   func(b []byte) []byte { b[0] = 0x80; return b },
		"claims 9 records":         func(b []byte) []byte { b[60] = 9; return b },
		"100..104 is damaged":      func(b []byte) []byte { b[200]++; return b },
		"cut after 99":             func(b []byte) []byte { return b[:99] },
		"record 4 of 4":            func(b []byte) []byte { b[60] = 4; return withBody(b, 0, b[HeaderSize:]) },
		"follow its last record":   func(b []byte) []byte { b[60] = 2; return withBody(b, 0, b[HeaderSize:]) },
		"out of order":             func(b []byte) []byte { b[26] = 3; return withBody(b, 0, b[HeaderSize:]) },
		"codec 5 is unknown":       func(b []byte) []byte { return withBody(b, 5, nil) },
	} {
		if _, err := records(damage(sampleBatch())); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestAll(t *testing.T) {
	buf, seen := bytes.Repeat(sampleBatch(), 3), 0
	var last error
	allocs := testing.AllocsPerRun(1, func() {
		seen = 0
		for _, err := range All(buf) {
			seen, last = seen+1, err
		}
	})
	if seen != 3 || last != nil || allocs != 0 {
		t.Errorf("%d batches, %v, %v allocations", seen, last, allocs)
	}
	for _, err := range All(buf[:len(buf)-1]) {
		last = err
	}
	if !errors.Is(last, io.ErrUnexpectedEOF) {
		t.Errorf("a cut batch gave %v", last)
	}
}

func TestMarkersAndSetters(t *testing.T) {
	for _, want := range []Marker{Abort, Commit} {
		b, _ := cut(AppendMarker(nil, Header{BaseOffset: 8, LeaderEpoch: 4, ProducerID: 1}, want))
		b.SetLeaderEpoch(0)
		b.SetProducerID(1 << 62)
		if h, err := Check(b.Bytes); err != nil || h != b.Header || h.LeaderEpoch != 0 || h.ProducerID != 1<<62 || !h.Transactional() {
			t.Errorf("header %+v, %v", h, err)
		}
		if got, err := b.Marker(); got != want || err != nil {
			t.Errorf("marker %d, %v; want %d", got, err, want)
		}
	}
	emptied, _ := cut(Append(nil, Header{Attributes: AttrControl}, nil))
	if _, err := emptied.Marker(); !errors.Is(err, ErrNoMarker) {
		t.Errorf("an emptied control batch gave %v", err)
	}
}

func FuzzBatches(f *testing.F) {
	small := Append(nil, Header{BaseOffset: 100}, sample()[1:])
	f.Add(AppendMarker(slices.Clone(small), Header{BaseOffset: 105}, Commit))
	for _, raw := range compressed(f, small) {
		f.Add(raw)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for b, err := range All(data) {
			if err != nil {
				return
			}
			_, _ = b.Marker()
			var read []Record
			for r, err := range b.Records() {
				if err != nil {
					return
				}
				read = append(read, r)
			}
			if again, err := records(Append(nil, b.Header, read)); err != nil || !reflect.DeepEqual(again, read) {
				t.Fatalf("records changed when written again: %v", err)
			}
		}
	})
}
