package archive_test

// This is a second reader, which follows docs/format.md and imports nothing of tierd.

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"maps"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
)

const docCluster = "testdata/v1/store/c1/"

var be = binary.BigEndian

func sure[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func require(ok bool, what string) {
	if !ok {
		panic(what)
	}
}

func crc32c(parts ...[]byte) uint32 {
	return crc32.Checksum(slices.Concat(parts...), crc32.MakeTable(crc32.Castagnoli))
}

func gcmOpen(key, nonce, sealed, context []byte) []byte {
	return sure(sure(cipher.NewGCM(sure(aes.NewCipher(key)))).Open(nil, nonce, sealed, context))
}

type docHistory []struct{ Epoch, Start int64 }

func (h docHistory) span(epoch int64) (start, end int64) {
	for i, e := range h {
		if e.Epoch != epoch {
			continue
		}
		if end = math.MaxInt64; i+1 < len(h) {
			end = h[i+1].Start
		}
		if i > 0 {
			start = e.Start
		}
	}
	return start, end
}

type docHeader struct {
	Features []string
	Chunks   int
	Aborts   int
	Segment  struct{ ID, Key string }
	Wrap     struct {
		Provider string
		KeyID    string `json:"key_id"`
		Wrapped  []byte
	}
	Note struct {
		History docHistory
		Floor   struct {
			Offset  int64
			History docHistory
		}
	}
}

// docEnvelope returns the header, the bytes without their checksum, and the tail.
func docEnvelope(file, kind string) (h docHeader, body, tail []byte) {
	raw := sure(os.ReadFile(file))
	body = raw[:len(raw)-4]
	require(crc32c(body) == be.Uint32(raw[len(body):]) && string(raw[:8]) == "tierd"+kind+"\x00\x01", file)
	end := 12 + be.Uint32(raw[8:])
	require(json.Unmarshal(raw[12:end], &h) == nil && len(h.Features) == 0, file)
	return h, body, body[end:]
}

func docArchiveKey(id string) []byte {
	for _, file := range sure(filepath.Glob(docCluster + "@keys/" + id + "/*.key")) {
		h, _, _ := docEnvelope(file, "K")
		for line := range strings.Lines(string(sure(os.ReadFile("testdata/v1/keyring")))) {
			if words := strings.Fields(line); len(words) == 3 && words[0] == "key" && words[1] == h.Wrap.KeyID && h.Wrap.Provider == "keyring" {
				return gcmOpen(sure(base64.StdEncoding.DecodeString(words[2])), h.Wrap.Wrapped[:12], h.Wrap.Wrapped[12:], []byte(strings.TrimPrefix(file, docCluster)))
			}
		}
	}
	panic("no wrap of " + id)
}

func docUnmask(chunk []byte) []byte {
	xor := func(varint []byte, n int) {
		for i := range varint {
			varint[i] ^= byte(2 * n >> (7 * i) & 0x7f)
		}
	}
	for rest := chunk; len(rest) > 0; {
		batch := rest[:12+be.Uint32(rest[8:])]
		rest = rest[len(batch):]
		at := 61
		next := func() (value int, varint []byte) {
			v, width := binary.Varint(batch[at:])
			at += width
			return int(v), batch[at-width : at]
		}
		for place := 0; at < len(batch) && batch[22]&7 == 0; place++ {
			length, _ := next()
			end := at + length
			at++
			next()
			_, offsetDelta := next()
			xor(offsetDelta, place)
			keyLength, _ := next()
			at += max(keyLength, 0)
			_, valueLength := next()
			xor(valueLength, max(end-at-1, 0))
			at = end
		}
	}
	return chunk
}

func docSegment(manifest string) (batches []byte) {
	h, body, tail := docEnvelope(manifest, "M")
	var dataKey []byte
	if wrapped := tail[33*h.Chunks+24*h.Aborts:]; h.Segment.Key != "" {
		digest := sha256.Sum256(body[:len(body)-60])
		dataKey = gcmOpen(docArchiveKey(h.Segment.Key), wrapped[:12], wrapped[12:], digest[:])
	}
	data := sure(os.ReadFile(strings.TrimSuffix(manifest, ".manifest") + ".data"))
	decoder := sure(zstd.NewReader(nil))
	defer decoder.Close()
	for n := range h.Chunks {
		entry := tail[33*n:]
		sealed := data[:be.Uint32(entry[28:])]
		data = data[len(sealed):]
		label := be.AppendUint64(sure(hex.DecodeString(h.Segment.ID)), uint64(n))
		chunk, scheme := sealed[:len(sealed)-5], sealed[len(sealed)-5]
		require(crc32c(label, sealed[:len(sealed)-4]) == be.Uint32(sealed[len(sealed)-4:]), "a chunk's checksum")
		require(scheme == 1 && dataKey == nil || scheme == 2 && dataKey != nil, "a chunk's scheme")
		if dataKey != nil {
			chunk = gcmOpen(dataKey, append(make([]byte, 4), label[16:]...), chunk, label)
		}
		switch entry[32] {
		case 0:
			chunk = docUnmask(sure(decoder.DecodeAll(chunk, nil)))
		case 1:
			chunk = docUnmask(sure(s2.Decode(nil, chunk)))
		}
		require(len(chunk) == int(be.Uint32(entry[24:])), "a chunk's size")
		batches = append(batches, chunk...)
	}
	return batches
}

func docRead(partition string, h docHistory) []byte {
	var floor int64
	for _, file := range sure(filepath.Glob(partition + "/notes/*.floor")) {
		header, _, _ := docEnvelope(file, "N")
		for _, e := range h {
			start, end := h.span(e.Epoch)
			floorStart, floorEnd := header.Note.Floor.History.span(e.Epoch)
			if end = min(end, floorEnd, header.Note.Floor.Offset); max(start, floorStart) < end {
				floor = max(floor, end)
			}
		}
	}
	good := map[int64][]byte{}
	for _, manifest := range sure(filepath.Glob(partition + "/*.manifest")) {
		for rest := docSegment(manifest); len(rest) > 0; {
			batch := rest[:12+be.Uint32(rest[8:])]
			rest = rest[len(batch):]
			last := int64(be.Uint64(batch)) + int64(be.Uint32(batch[23:]))
			if start, end := h.span(int64(be.Uint32(batch[12:]))); last >= max(start, floor) && last < end {
				good[last] = batch
			}
		}
	}
	var log []byte
	for _, last := range slices.Sorted(maps.Keys(good)) {
		log = append(log, good[last]...)
	}
	return log
}

func TestTheDocumentIsEnoughToReadTheSample(t *testing.T) {
	partition := path.Join(docCluster, "orders", fmt.Sprintf("01%030d", 0), "3")
	histories := sure(filepath.Glob(partition + "/notes/*.history"))
	header, _, _ := docEnvelope(histories[len(histories)-1], "N")
	for name, h := range map[string]docHistory{"current": header.Note.History, "as-of-epoch-0": header.Note.History[:1]} {
		if !bytes.Equal(docRead(partition, h), sure(os.ReadFile("testdata/v1/"+name+".batches"))) {
			t.Errorf("the %s batches differ", name)
		}
	}
}
