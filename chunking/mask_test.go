package chunking

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/tierd-io/tierd/internal/batch"
)

func variedBatch() []byte {
	records := make([]batch.Record, 100)
	for i := range records {
		records[i] = batch.Record{Offset: int64(i), Key: make([]byte, i%3), Value: make([]byte, i)}
	}
	return batch.Append(nil, batch.Header{}, records)
}

func TestMaskTurnsUsualFieldsToZeros(t *testing.T) {
	log := batch.Append(nil, batch.Header{}, []batch.Record{{Key: []byte("k"), Value: []byte("a")}, {Offset: 1, Value: bytes.Repeat([]byte("b"), 70)}})
	mask(log)
	if want := "\x10\x00\x00\x00\x02k\x00a\x00" + "\x9a\x01\x00\x00\x00\x01\x80\x00bbb"; !bytes.HasPrefix(log[batch.HeaderSize:], []byte(want)) {
		t.Fatalf("got %q", log[batch.HeaderSize:])
	}
}

func maskUndoesItself(t *testing.T, original []byte) {
	twice := bytes.Clone(original)
	mask(twice)
	if mask(twice); !bytes.Equal(twice, original) {
		t.Fatalf("%x became %x", original, twice)
	}
}

// A batch's CRC vouches for its bytes, and not for their being records.
func TestMaskUndoesItselfOnMalformedRecords(t *testing.T) {
	random, good := rand.New(rand.NewPCG(1, 2)), variedBatch()
	for range 5000 {
		log := bytes.Clone(good)
		for range random.IntN(6) {
			at, value := random.IntN(400), byte(random.Uint32())
			copy(log[at:], bytes.Repeat([]byte{value}, 1+random.IntN(12)))
		}
		maskUndoesItself(t, log)
	}
}

func FuzzMask(f *testing.F) {
	f.Add(logOf(0, 3, 70))
	f.Fuzz(maskUndoesItself)
}
