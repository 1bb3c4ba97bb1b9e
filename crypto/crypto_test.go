package crypto

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestSealedChunksOpenOnlyAsTheyWereSealed(t *testing.T) {
	chunk := []byte("a confidential record")
	for _, key := range []Key{NewKey(), {}} {
		s := NewSealer([16]byte{1}, key)
		sealed := s.Seal(nil, chunk, 7)
		inPlace := append(make([]byte, 0, len(chunk)+Overhead), chunk...)
		if again := s.Seal(inPlace[:0], inPlace, 7); !bytes.Equal(again, sealed) || &again[0] != &inPlace[0] {
			t.Fatal("sealing in place differs, or moves the chunk")
		}
		if bytes.Contains(sealed, chunk) != key.IsZero() || !bytes.Equal(must(s.Open(bytes.Clone(sealed), 7)), chunk) {
			t.Fatalf("sealed as %q", sealed)
		}
		if err := NewSealer([16]byte{1}, Key{}).Check(sealed, 7); err != nil {
			t.Fatalf("the checksum needs a key: %v", err)
		}
		refused := func(s *Sealer, sealed []byte, n int) {
			t.Helper()
			if got, err := s.Open(bytes.Clone(sealed), n); !errors.Is(err, ErrDamaged) || got != nil {
				t.Fatalf("opened %q, %v", got, err)
			}
		}
		refused(s, sealed, 8)
		refused(NewSealer([16]byte{2}, key), sealed, 7)
		refused(NewSealer([16]byte{1}, NewKey()), sealed, 7)
		for i := range sealed {
			flipped := bytes.Clone(sealed)
			flipped[i]++
			refused(s, flipped, 7)
			refused(s, sealed[:i], 7)
		}
	}
}

func TestARightChecksumDoesNotPassForAuthentication(t *testing.T) {
	key := NewKey()
	s := NewSealer([16]byte{1}, key)
	sealed := s.Seal(nil, []byte("record"), 0)
	body := sealed[:len(sealed)-checksumSize]
	for _, other := range []struct {
		*Sealer
		n int
	}{{s, 1}, {NewSealer([16]byte{2}, key), 0}} {
		moved := binary.BigEndian.AppendUint32(bytes.Clone(body), checksum(other.label(other.n), body))
		if _, err := other.Open(moved, other.n); !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), "authentication") {
			t.Fatal(err)
		}
	}
	body[len(body)-1] = 9
	if _, err := s.Open(binary.BigEndian.AppendUint32(body, checksum(s.label(0), body)), 0); !errors.Is(err, ErrVersion) {
		t.Fatal(err)
	}
}

func TestWraps(t *testing.T) {
	old, key, context := NewKeyring(), NewKey(), []byte("context")
	w := old.Wrap(key, context)
	ring := must(must(old.Add("next")).Activate("next"))
	if !bytes.Equal(must(ring.Unwrap(w, context)).secret(), key.secret()) || ring.Wrap(key, nil).KeyID != "next" || len(old.IDs()) != 1 {
		t.Fatal("a rotation lost a key, or changed the old keyring")
	}
	for _, other := range []*Keyring{nil, NewKeyring(), must(NewKeyring().Add(w.KeyID))} {
		if _, err := other.Unwrap(w, context); !errors.Is(err, ErrKey) || !strings.Contains(err.Error(), w.KeyID) {
			t.Error(err)
		}
	}
	if _, err := ring.Unwrap(w, nil); !errors.Is(err, ErrKey) {
		t.Errorf("another context: %v", err)
	}
	for _, id := range []string{"", "next", "a/b", "a b", ".a", strings.Repeat("a", 41)} {
		if _, err := ring.Add(id); err == nil {
			t.Errorf("added %q", id)
		}
	}
	if _, err := ring.Activate("absent"); err == nil {
		t.Error("activated a key that is not there")
	}
}

func TestKeysNeverPrint(t *testing.T) {
	ring := NewKeyring()
	key := ring.keys[0].key
	type holder struct {
		key    Key
		ring   Keyring
		sealer *Sealer
	}
	sealer := NewSealer([16]byte{}, key)
	var printed string
	for _, value := range []any{key, &key, ring, *ring, sealer, holder{key, *ring, sealer}} {
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%x", "%d", "%q"} {
			printed += fmt.Sprintf(verb, value)
		}
		printed += string(must(json.Marshal(value)))
	}
	secret := key.secret()
	for _, form := range []string{string(secret), hex.EncodeToString(secret[:8]), base64.StdEncoding.EncodeToString(secret[:9]), strings.Trim(fmt.Sprint(secret[:8]), "[]")} {
		if strings.Contains(printed, form) {
			t.Fatal("a secret was printed")
		}
	}
}

func BenchmarkSeal(b *testing.B) {
	s, chunk := NewSealer([16]byte{}, NewKey()), make([]byte, 1<<20, 1<<20+Overhead)
	b.SetBytes(int64(len(chunk)))
	for n := 0; b.Loop(); n++ {
		s.Seal(chunk[:0], chunk, n)
	}
}
