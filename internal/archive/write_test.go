package archive

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/tierd-io/tierd/chunking"
	"github.com/tierd-io/tierd/metadata"
)

func TestRoundTrip(t *testing.T) {
	history := metadata.History{{Number: 0, Start: 0}, {Number: 4, Start: 300}}
	r := span(100, 1100)
	log := logOf(history, r)
	for _, codec := range []chunking.Codec{chunking.Zstd, chunking.S2, chunking.None} {
		for _, encrypt := range []bool{true, false} {
			t.Run(fmt.Sprint(codec, " encrypted ", encrypt), func(t *testing.T) {
				f := newFixture(t, Options{Compression: codec, Encrypt: encrypt, ChunkSize: 4 << 10})
				s := f.putLog(history, r, log)
				if s.Size != int64(len(log)) || s.MaxTimestamp != 10990 || s.FileTime != 7 || (s.Key != metadata.ID{}) != encrypt {
					t.Fatalf("segment %#v", s)
				}
				if compressed := s.Stored < s.Size/2; compressed != (codec != chunking.None) {
					t.Fatalf("%d bytes are stored in %d", s.Size, s.Stored)
				}
				stored := must(f.open(Options{}).State(f.ctx, orders))
				if !reflect.DeepEqual(stored.Segments, f.segments) {
					t.Fatalf("the store alone gives %v", stored.Segments)
				}
				must(f.Confirm(f.ctx, orders, s))
				wantLog(t, f.Scan(f.ctx, orders, stored.Layout(history), r), log)
				wantLog(t, reads(f.ctx, f.Archive, stored.Layout(history), r), log)
				wantLog(t, f.readSegment(f.ctx, orders, stored.Listing.Entries[0].Segment), log)
				readable := slices.ContainsFunc(f.keysBelow(""), func(key string) bool { return bytes.Contains(f.object(key), []byte("confidential")) })
				if readable && encrypt || !readable && !encrypt && codec == chunking.None {
					t.Fatalf("records are readable in the store: %v", readable)
				}
			})
		}
	}
}

func TestPutDataRefusesBadSource(t *testing.T) {
	log := func(start, end int64) []byte { return logOf(firstEpoch, span(start, end)) }
	flipped, old := log(100, 200), log(100, 200)
	flipped[len(flipped)-3]++
	old[16] = 1
	for name, c := range map[string]struct {
		log  []byte
		says string
	}{
		"bad CRC":      {flipped, "195..199 is damaged"},
		"torn batch":   {log(100, 200)[:len(flipped)-1], "195..199 is cut"},
		"torn header":  {append(log(100, 150), 0, 0, 0), "after offset 149"},
		"zero tail":    {append(log(100, 150), make([]byte, 100)...), "impossible length"},
		"old format":   {old, "old message format"},
		"repeated":     {append(log(100, 150), log(145, 200)...), "out of order"},
		"wholly below": {log(95, 200), "95..99 does not end within"},
		"beyond":       {log(102, 202), "197..201 does not end within"},
		"wrong epoch":  {logOf(metadata.History{{}, {Number: 2, Start: 150}}, span(100, 200)), "150..154 has leader epoch 2"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, Options{ChunkSize: 1 << 10})
			_, err := f.PutData(f.ctx, orders, planOf(firstEpoch, span(100, 200)), bytes.NewReader(c.log))
			wantErr(t, err, ErrSource, "orders-3", "100..199", c.says)
			if keys := f.keysBelow(""); len(keys) > 0 {
				t.Fatalf("stored %v", keys)
			}
		})
	}
}

func TestPutDataPassesOtherErrorsOn(t *testing.T) {
	f := newFixture(t, Options{ChunkSize: 1 << 10})
	log, plan := logOf(firstEpoch, span(0, 500)), planOf(firstEpoch, span(0, 500))
	for _, cause := range []error{errors.New("bad disk"), io.ErrUnexpectedEOF, fmt.Errorf("shrunk: %w", io.EOF)} {
		_, err := f.PutData(f.ctx, orders, plan, io.MultiReader(bytes.NewReader(log[:5000]), iotest.ErrReader(cause)))
		wantErr(t, err, cause)
	}
	f.spy.intercept(func(context.Context, string, string) error { return errStore })
	_, err := f.PutData(f.ctx, orders, plan, bytes.NewReader(log))
	wantErr(t, err, errStore, "orders-3")

	_, err = f.with(nil).PutData(f.ctx, orders, plan, bytes.NewReader(log))
	wantErr(t, err, ErrKey, "keyring.file")
	if _, err = f.PutData(f.ctx, metadata.Partition{Topic: "@keys"}, plan, bytes.NewReader(log)); err == nil || errors.Is(err, errStore) {
		t.Fatalf("a topic named @keys: %v", err)
	}
}

func TestDeleteTakesTheManifestFirst(t *testing.T) {
	f := newFixture(t, Options{})
	s := f.put(0, 10)
	f.spy.intercept(func(_ context.Context, op, key string) error {
		if strings.HasSuffix(key, dataSuffix) {
			return errStore
		}
		return nil
	})
	wantErr(t, f.Delete(f.ctx, orders, s), errStore)
	e := must(f.List(f.ctx, orders)).Entries[0]
	if e.HasManifest || !e.HasData || e.DataSize != s.Stored {
		t.Fatalf("left %+v", e)
	}
	f.spy.intercept(nil)
	check(t, f.Delete(f.ctx, orders, e.Segment))
	if keys := f.keysBelow(""); len(keys) > 0 {
		t.Fatalf("left %v", keys)
	}
}

func TestBatchCRC(t *testing.T) {
	f := newFixture(t, Options{Encrypt: true, ChunkSize: 1 << 10})
	s := f.putLog(firstEpoch, span(2, 120), append(logOf(firstEpoch, span(0, 40)), logOf(firstEpoch, span(60, 100))...))
	m := must(f.Confirm(f.ctx, orders, s))
	for offset, want := range map[int64]struct{ base, reads int64 }{2: {0, 0}, 5: {5, 1}, 39: {35, 1}, 45: {60, 1}, 95: {95, 0}, 99: {95, 0}} {
		f.spy.intercept(nil)
		offsets, crc, err := f.BatchCRC(f.ctx, orders, m, offset)
		check(t, err)
		if offsets != span(want.base, want.base+perBatch) || fmt.Sprintf("%08x", crc) != fmt.Sprintf("%x", logOf(firstEpoch, offsets)[17:21]) || f.spy.count("get.data") != int(want.reads) {
			t.Errorf("offset %d: batch %s, CRC %08x, %d reads", offset, offsets, crc, f.spy.count("get.data"))
		}
	}
	_, _, err := f.BatchCRC(f.ctx, orders, m, 100)
	wantErr(t, err, io.EOF)
}
