package local

import (
	"encoding/binary"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/tierd-io/tierd/metadata"
)

// The first entry is one that a follower of Kafka 4.4 wrote as it caught up.
func TestAbortsOfAFollowerWithAStableOffsetPastTheMarker(t *testing.T) {
	var index []byte
	for _, entry := range [][]uint64{{7, 26, 32, 38}, {8, 38, 44, 45}} {
		index = append(index, 0, 0)
		for _, field := range entry {
			index = binary.BigEndian.AppendUint64(index, field)
		}
	}
	dir := Dir{Path: "logs", FS: fstest.MapFS{
		"orders-0/00000000000000000000.log":      {},
		"orders-0/00000000000000000000.txnindex": {Data: index},
	}}
	partitions, err := dir.Partitions()
	if err != nil {
		t.Fatal(err)
	}
	both := []metadata.Abort{{ProducerID: 7, First: 26, Last: 32}, {ProducerID: 8, First: 38, Last: 44}}
	for end, want := range map[int64][]metadata.Abort{30: both[:1], 38: both[:1], 45: both} {
		if got, err := partitions[0].Aborts(metadata.Range{End: end}); err != nil || !slices.Equal(got, want) {
			t.Errorf("below %d: got %v, %v; want %v", end, got, err, want)
		}
	}
}
