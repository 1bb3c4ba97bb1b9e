package archive

import (
	"bytes"
	"context"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tierd-io/tierd/internal/batch"
	"github.com/tierd-io/tierd/metadata"
)

func TestReadFromEveryOffset(t *testing.T) {
	f := newFixture(t, Options{Encrypt: true, ChunkSize: 1 << 10, Cache: defaultCache})
	old := metadata.History{{Number: 0, Start: 0}}
	now := metadata.History{{Number: 0, Start: 0}, {Number: 1, Start: 150}}
	aborts := []metadata.Abort{{ProducerID: 8, First: 30, Last: 500}, {ProducerID: 7, First: 10, Last: 24}, {ProducerID: 9, First: 300, Last: 400}}
	holed := slices.Concat(logOf(old, span(0, 40)), logOf(old, span(70, 85)))
	f.putLog(old, span(3, 100), holed, aborts...)
	f.putLog(old, span(100, 110), nil, aborts...)
	f.putLog(old, span(110, 200), logOf(old, span(110, 200)), aborts...) // superseded from 150
	f.putLog(now, span(130, 220), logOf(now, span(130, 220)), aborts...)
	layout := metadata.NewState(f.segments, nil).Layout(now)
	log := slices.Concat(holed, logOf(now, span(110, 220)))

	between := func(r metadata.Range) (want []byte) {
		for b := range batch.All(log) {
			if b.LastOffset() >= r.Start && b.BaseOffset < r.End {
				want = append(want, b.Bytes...)
			}
		}
		return want
	}
	for offset := int64(3); offset < 220; offset++ {
		c := must(f.Read(f.ctx, orders, layout, offset))
		if c.Offsets.Start != offset || c.Offsets.Empty() || c.Offsets.End > c.Piece.End || !bytes.Equal(c.Batches, between(c.Offsets)) {
			t.Fatalf("offset %d gave %s in %d bytes", offset, c.Offsets, len(c.Batches))
		}
		for _, abort := range aborts {
			if len(c.Batches) > 0 && abort.Touches(c.Offsets) != slices.Contains(c.Aborts, abort) {
				t.Fatalf("offsets %s have aborts %v", c.Offsets, c.Aborts)
			}
		}
		r := span(offset, min(offset+42, 220))
		wantLog(t, f.Scan(f.ctx, orders, layout, r), between(r))
	}
	for _, offset := range []int64{-1, 2, 220} {
		_, err := f.Read(f.ctx, orders, layout, offset)
		wantErr(t, err, ErrNotArchived, "orders-3")
	}
}

func TestScanStartsAtTheFloorAndStopsAtAGap(t *testing.T) {
	f := newFixture(t, Options{})
	f.put(0, 20)
	f.put(30, 40)
	layout := metadata.NewState(f.segments, []metadata.Note{{Floor: metadata.NewFloor(firstEpoch, 10)}}).Layout(firstEpoch)
	got, err := collect(f.Scan(f.ctx, orders, layout, span(0, 40)))
	if wantErr(t, err, ErrNotArchived, "20..29"); !bytes.Equal(got, logOf(firstEpoch, span(10, 20))) {
		t.Fatalf("read %d bytes before the gap", len(got))
	}
}

func TestABatchAcrossABranchIsNeitherServedNorSkipped(t *testing.T) {
	f := newFixture(t, Options{})
	f.put(0, 20)
	layout := metadata.NewState(f.segments, nil).Layout(metadata.History{{}, {Number: 1, Start: 12}})
	got, err := collect(reads(f.ctx, f.Archive, layout, span(0, 12)))
	if wantErr(t, err, ErrDamaged, "10..14", "--as-of-epoch 0"); !bytes.Equal(got, logOf(firstEpoch, span(0, 10))) {
		t.Fatalf("read %d bytes", len(got))
	}
}

func TestASpareStandsIn(t *testing.T) {
	f := newFixture(t, Options{Encrypt: true})
	preferred, spare := f.put(0, 40), f.put(0, 30)
	f.replace(f.dataKey(orders, preferred), make([]byte, preferred.Stored))
	got, err := collect(f.Scan(f.ctx, orders, f.layout(), span(0, 40)))
	if wantErr(t, err, ErrDamaged, "0..39"); !bytes.Equal(got, logOf(firstEpoch, span(0, 30))) {
		t.Fatalf("read %d bytes", len(got))
	}
	f.spy.intercept(func(_ context.Context, _, key string) error {
		if key == f.dataKey(orders, spare) {
			return errStore
		}
		return nil
	})
	_, err = f.Read(f.ctx, orders, f.layout(), 0)
	wantErr(t, err, errStore)
}

func TestSearchesAgreeWithLookingAtEveryRecord(t *testing.T) {
	f := newFixture(t, Options{Encrypt: true, ChunkSize: 256, Cache: defaultCache})
	history := metadata.History{{Number: 2, Start: 0}, {Number: 5, Start: 90}}
	random := rand.New(rand.NewPCG(3, 4))
	var all []Found
	for start := int64(0); start < 240; start += 60 {
		var log []byte
		for base := start; base < start+60; base += 3 {
			h := batch.Header{BaseOffset: base, LeaderEpoch: history.At(base)}
			if base%15 == 0 {
				h.Attributes, h.MaxTimestamp = batch.AttrLogAppendTime, random.Int64N(100)
			}
			records := make([]batch.Record, 3)
			for i := range records {
				records[i] = batch.Record{Offset: base + int64(i), Timestamp: random.Int64N(100) - 1}
				all = append(all, Found{records[i].Offset, records[i].Timestamp, h.LeaderEpoch})
				if h.LogAppendTime() {
					all[len(all)-1].Timestamp = h.MaxTimestamp
				}
			}
			log = batch.Append(log, h, records)
		}
		f.putLog(history, span(start, start+60), log)
	}
	layout := metadata.NewState(f.segments, nil).Layout(history)
	for range 1000 {
		start, timestamp := random.Int64N(240), random.Int64N(102)
		r := span(start, start+random.Int64N(241-start))
		var first, largest []Found
		for _, record := range all[r.Start:r.End] {
			if first == nil && record.Timestamp >= timestamp {
				first = []Found{record}
			}
			if record.Timestamp >= 0 && (largest == nil || record.Timestamp > largest[0].Timestamp) {
				largest = []Found{record}
			}
		}
		got, ok, err := f.OffsetForTime(f.ctx, orders, layout, r, timestamp)
		if check(t, err); ok != (first != nil) || ok && got != first[0] {
			t.Fatalf("time %d in %s: %v, want %v", timestamp, r, got, first)
		}
		got, ok, err = f.LargestTimestamp(f.ctx, orders, layout, r)
		if check(t, err); ok != (largest != nil) || ok && got != largest[0] {
			t.Fatalf("largest in %s: %v, want %v", r, got, largest)
		}
	}
}

func TestSearchesReadOneChunk(t *testing.T) {
	f := newFixture(t, Options{ChunkSize: 1 << 10})
	for start := int64(0); start < 1000; start += 200 {
		f.put(start, start+200)
	}
	f.spy.intercept(nil)
	found, _, err := f.OffsetForTime(f.ctx, orders, f.layout(), span(0, 1000), 7771)
	check(t, err)
	largest, _, err := f.LargestTimestamp(f.ctx, orders, f.layout(), span(0, 1000))
	if check(t, err); found.Offset != 778 || largest.Offset != 999 || f.spy.count("get.data") != 2 {
		t.Fatalf("found %v and %v in %d reads", found, largest, f.spy.count("get.data"))
	}
}
