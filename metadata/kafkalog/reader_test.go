package kafkalog

import (
	"slices"
	"testing"

	"github.com/tierd-io/tierd/internal/batch"
	"github.com/tierd-io/tierd/metadata"
)

func TestDeliver(t *testing.T) {
	record := func(offset int64, key string) batch.Record { return batch.Record{Offset: offset, Key: []byte(key)} }
	data := batch.Append(nil, batch.Header{LeaderEpoch: 1}, []batch.Record{record(0, "a"), record(2, "b")})
	data = batch.Append(data, batch.Header{BaseOffset: 5, LastOffsetDelta: 3, LeaderEpoch: 2}, nil) // emptied by compaction
	data = batch.Append(data, batch.Header{BaseOffset: 9, LeaderEpoch: 3}, []batch.Record{record(9, "c")})
	damaged := slices.Clone(data)
	damaged[len(damaged)-3] ^= 1

	for name, c := range map[string]struct {
		data       []byte
		from, next int64
		epoch      int32
		keys       string
		fails      bool
	}{
		"whole":          {data, 0, 10, 3, "abc", false},
		"inside a batch": {data, 1, 10, 3, "bc", false},
		"cut short":      {data[:len(data)-1], 0, 9, 2, "ab", false},
		"damaged":        {damaged, 0, 9, 2, "ab", true},
	} {
		r, keys := reader{next: c.from}, ""
		err := r.deliver(c.data, func(record metadata.Record) { keys += string(record.Key) })
		if keys != c.keys || r.next != c.next || r.lastEpoch != c.epoch || (err != nil) != c.fails {
			t.Errorf("%s: read %q to offset %d in epoch %d, %v", name, keys, r.next, r.lastEpoch, err)
		}
	}
}
