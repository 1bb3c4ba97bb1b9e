package archive

import (
	"bytes"
	"context"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/tierd-io/tierd/backend"
	"github.com/tierd-io/tierd/chunking"
	"github.com/tierd-io/tierd/crypto"
	"github.com/tierd-io/tierd/metadata"
)

// readAll reads everything afresh, as a command would.
func (f *fixture) readAll(r metadata.Range) ([]byte, error) {
	a := must(New(f.spy, "c1", Options{Keyring: f.keys.source}))
	defer a.Close()
	if _, err := a.Root(f.ctx); err != nil {
		return nil, err
	}
	stored, err := a.State(f.ctx, orders)
	if err != nil {
		return nil, err
	}
	for _, u := range stored.Unreadable {
		return nil, u.Err
	}
	return collect(a.Scan(f.ctx, orders, stored.Layout(stored.History()), r))
}

func (f *fixture) describe(h metadata.History) metadata.Note {
	note := metadata.Note{ID: metadata.NewID(), History: h}
	check(f.t, f.CreateRoot(f.ctx, Root{metadata.NewID(), Tiered}))
	check(f.t, f.PutNote(f.ctx, orders, note))
	return note
}

func TestEveryFlipAndCutIsDamage(t *testing.T) {
	for _, opts := range []Options{{Encrypt: true}, {Compression: chunking.None}} {
		opts.ChunkSize = 400
		f := newFixture(t, opts)
		f.describe(firstEpoch)
		log := logOf(firstEpoch, span(0, 15))
		f.putLog(firstEpoch, span(0, 15), log, metadata.Abort{ProducerID: 1, First: 2, Last: 9})
		for _, key := range f.keysBelow("") {
			good := f.object(key)
			for i := range good {
				flipped := bytes.Clone(good)
				flipped[i] ^= 1 << (i % 8)
				for _, bad := range [][]byte{flipped, good[:i]} {
					f.replace(key, bad)
					got, err := f.readAll(span(0, 15))
					if wantErr(t, err, ErrDamaged); !bytes.HasPrefix(log, got) {
						t.Fatalf("%s, byte %d: wrong bytes were read", key, i)
					}
				}
			}
			f.replace(key, good)
		}
		if got := must(f.readAll(span(0, 15))); !bytes.Equal(got, log) {
			t.Fatal("the mended archive differs")
		}
	}
}

func TestSwapsAreDamage(t *testing.T) {
	for _, encrypt := range []bool{true, false} {
		f := newFixture(t, Options{Encrypt: encrypt, Compression: chunking.None, ChunkSize: 400})
		note := f.describe(firstEpoch)
		s, twin := f.put(100, 110), f.put(100, 110)
		data, manifest := f.dataKey(orders, s), f.manifestKey(orders, s)
		chunks := f.object(data)
		for _, swap := range []struct {
			key     string
			content []byte
		}{
			{data, slices.Concat(chunks[len(chunks)/2:], chunks[:len(chunks)/2])},
			{data, f.object(f.dataKey(orders, twin))},
			{manifest, f.object(f.manifestKey(orders, twin))},
			{manifest, f.object(f.RefOf(orders, note).Key)},
		} {
			good := f.object(swap.key)
			f.replace(swap.key, swap.content)
			got, err := collect(f.readSegment(f.ctx, orders, s))
			if wantErr(t, err, ErrDamaged, "orders-3", "100..109"); len(got) > 0 {
				t.Fatal("bytes were read")
			}
			f.replace(swap.key, good)
		}
		other := metadata.Partition{Topic: "orders", TopicID: metadata.ID{2}, Index: 3}
		f.replace(f.manifestKey(other, s), f.object(manifest))
		f.replace(f.RefOf(other, note).Key, f.object(f.RefOf(orders, note).Key))
		_, err := f.Manifest(f.ctx, other, s)
		wantErr(t, err, ErrDamaged, "its name")
		_, err = f.State(f.ctx, other)
		wantErr(t, err, ErrDamaged, "its name")
	}
}

func TestAnEditedManifestFailsAuthentication(t *testing.T) {
	f := newFixture(t, Options{Encrypt: true})
	s := f.putLog(firstEpoch, span(0, 10), logOf(firstEpoch, span(0, 10)), metadata.Abort{ProducerID: 1, First: 2, Last: 9})
	key := f.manifestKey(orders, s)
	f.replace(key, rechecksum(f.object(key), func(raw []byte) []byte {
		raw[len(raw)-crypto.WrappedSize-abortEntrySize+7]++
		return raw
	}))
	if m := must(f.Manifest(f.ctx, orders, s)); m.Aborts[0].ProducerID != 2 {
		t.Fatalf("the edit gave %v", m.Aborts)
	}
	_, err := f.Confirm(f.ctx, orders, s)
	wantErr(t, err, ErrDamaged, "authentication")
	_, err = f.Read(f.ctx, orders, f.layout(), 0)
	wantErr(t, err, ErrDamaged, "authentication")
}

func TestLaterFormatsAreRefusedByName(t *testing.T) {
	f := newFixture(t, Options{Encrypt: true})
	note := f.describe(firstEpoch)
	s := f.put(0, 10)
	refused := func(key, says string, edit func([]byte) []byte) {
		t.Helper()
		good := f.object(key)
		f.replace(key, rechecksum(good, edit))
		_, err := f.readAll(span(0, 10))
		wantErr(t, err, ErrVersion, says, "upgrade")
		f.replace(key, good)
	}
	swap := func(from, to string) func([]byte) []byte {
		return func(raw []byte) []byte {
			raw[headerAt-1] += byte(len(to) - len(from))
			return bytes.Replace(raw, []byte(from), []byte(to), 1)
		}
	}
	for _, key := range f.keysBelow("") {
		if !strings.HasSuffix(key, dataSuffix) {
			refused(key, "version 9", func(raw []byte) []byte { raw[versionAt+1] = 9; return raw })
		}
	}
	refused(f.manifestKey(orders, s), `"merged"`, swap(`"features":[]`, `"features":["merged"]`))
	refused(f.manifestKey(orders, s), "codec 7", func(raw []byte) []byte { raw[len(raw)-crypto.WrappedSize-1] = 7; return raw })
	refused(f.keysBelow("c1/" + keysDir)[0], `"somekms"`, swap(`"keyring"`, `"somekms"`))
	refused(f.keysBelow("c1/" + rootDir)[0], `"mirror"`, swap(`"tiered"`, `"mirror"`))

	key := f.RefOf(orders, note).Key
	f.replace(strings.Replace(key, ".history", ".hold", 1), f.object(key))
	_, err := f.State(f.ctx, orders)
	wantErr(t, err, ErrVersion, `"hold"`)
}

func TestConfirmTrustsNothingThatItHasSeen(t *testing.T) {
	f := newFixture(t, Options{Encrypt: true, Cache: defaultCache})
	s := f.put(0, 10)
	must(f.Read(f.ctx, orders, f.layout(), 0))
	confirm := func(s *metadata.Segment) error {
		_, err := f.Confirm(f.ctx, orders, s)
		return err
	}
	for _, key := range f.keysBelow("") {
		check(t, confirm(s))
		good := f.object(key)
		check(t, f.spy.Delete(f.ctx, key))
		wantErr(t, confirm(s), ErrMissing, "orders-3", "0..9")
		f.replace(key, append(bytes.Clone(good), 0))
		wantErr(t, confirm(s), ErrDamaged, key)
		f.replace(key, good)
	}
	differs := *s
	differs.Epochs = metadata.History{{Number: 1}}
	wantErr(t, confirm(&differs), ErrDamaged, "differs")

	active := f.ring.Active()
	f.ring = crypto.NewKeyring()
	wantErr(t, confirm(s), ErrKey, active, "lacks")
	f.ring = must(f.ring.Add(active))
	wantErr(t, confirm(s), ErrKey, active, "does not open")
	f.ring = nil
	wantErr(t, confirm(s), ErrKey, active, "no keyring")
}

// brokenReplies cuts every reply, as a lost connection does.
type brokenReplies struct {
	backend.Store
	suffix string
}

func (s brokenReplies) GetRange(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	body, err := s.Store.GetRange(ctx, key, offset, length)
	if err != nil || !strings.HasSuffix(key, s.suffix) {
		return body, err
	}
	return io.NopCloser(io.MultiReader(io.LimitReader(body, 20), iotest.ErrReader(io.ErrUnexpectedEOF))), nil
}

func TestALostConnectionIsNotDamage(t *testing.T) {
	f := newFixture(t, Options{Encrypt: true})
	f.put(0, 10)
	for _, suffix := range []string{dataSuffix, manifestSuffix, wrapSuffix} {
		a := must(New(brokenReplies{f.spy, suffix}, "c1", Options{Keyring: f.keys.source}))
		if _, err := a.Read(f.ctx, orders, f.layout(), 0); err == nil || unreadable(err) {
			t.Errorf("%s: %v", suffix, err)
		}
		a.Close()
	}
}
