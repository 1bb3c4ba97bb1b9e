package archive

import (
	"bytes"
	"reflect"
	"strings"
	"testing"

	"github.com/tierd-io/tierd/crypto"
	"github.com/tierd-io/tierd/metadata"
)

// The targets add the checksum themselves, or no input would get past it.

func FuzzManifest(f *testing.F) {
	fx := newFixture(f, Options{ChunkSize: 400})
	s := fx.putLog(firstEpoch, span(0, 15), logOf(firstEpoch, span(0, 15)), metadata.Abort{ProducerID: 1, First: 2, Last: 9})
	key := fx.manifestKey(orders, s)
	seed := fx.object(key)
	f.Add(seed[:len(seed)-checksumSize])
	f.Fuzz(func(t *testing.T, raw []byte) {
		raw = finishEnvelope(bytes.Clone(raw))
		m, p, err := decodeManifest(raw)
		if err != nil {
			if !unreadable(err) {
				t.Fatal(err)
			}
			return
		}
		if p != orders || m.Segment.Stored > 1<<20 || m.Segment.Size > 1<<20 {
			return
		}
		// The name is random, and so differs between the fuzzer's processes.
		m.Segment.ID, m.Segment.Key = s.ID, metadata.ID{}
		fx.t, fx.ctx = t, t.Context()
		fx.replace(key, must(m.encode(orders, crypto.Key{}, crypto.Key{})))
		if again, _, err := decodeManifest(fx.object(key)); err != nil || !reflect.DeepEqual(again.Chunks, m.Chunks) {
			t.Fatalf("written again, it differs: %v", err)
		}
		if _, err := collect(fx.readSegment(t.Context(), orders, s)); err != nil && !unreadable(err) {
			t.Fatal(err)
		}
	})
}

func FuzzNote(f *testing.F) {
	for _, n := range []metadata.Note{{History: firstEpoch}, {Floor: metadata.NewFloor(firstEpoch, 5)}, {Gap: new(span(1, 2))}, {Topic: &metadata.Description{Partitions: 1}}} {
		f.Add(must(startEnvelope(kindNote, noteHeader{orders, n})))
	}
	a := newFixture(f, Options{})
	segments := []*metadata.Segment{planOf(firstEpoch, span(0, 10))}
	f.Fuzz(func(t *testing.T, raw []byte) {
		h, _, err := openEnvelope[noteHeader](finishEnvelope(bytes.Clone(raw)), kindNote)
		if err == nil {
			err = a.checkNote(h, orders, a.RefOf(orders, h.Note))
		}
		if err != nil {
			if !unreadable(err) {
				t.Fatal(err)
			}
			return
		}
		if id, ok := parseNote(strings.TrimPrefix(a.RefOf(orders, h.Note).Key, a.partitionDir(orders))); !ok || id != h.Note.ID {
			t.Fatalf("%+v would not be listed", h.Note)
		}
		state := metadata.NewState(segments, []metadata.Note{h.Note})
		state.Layout(state.History())
		state.Layout(firstEpoch)
	})
}
