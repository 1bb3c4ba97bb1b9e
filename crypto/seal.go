package crypto

import (
	"crypto/cipher"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
)

// A sealed chunk is
//
//	body     the chunk as it is, or its ciphertext and a 16-byte tag
//	scheme   one byte
//	checksum CRC-32C of the label, the body and the scheme, big-endian
//
// The label is the segment's ID and then the chunk's number as a big-endian
// uint64. GCM authenticates it too; its nonce is four zeros and the number.
const (
	schemePlain = 1
	schemeGCM   = 2

	nonceSize    = 12
	tagSize      = 16
	checksumSize = 4
	trailerSize  = 1 + checksumSize
)

// Overhead is the most that sealing adds to a chunk.
const Overhead = tagSize + trailerSize

// Sealer seals and opens the chunks of one segment. It is safe for concurrent use.
type Sealer struct {
	segment [16]byte
	aead    cipher.AEAD
}

// NewSealer returns a Sealer that encrypts with key, or with the zero Key only
// adds checksums. A key must seal one segment only, and each chunk number once.
func NewSealer(segment [16]byte, key Key) *Sealer {
	s := &Sealer{segment: segment}
	if !key.IsZero() {
		s.aead = key.aead(cipher.NewGCM)
	}
	return s
}

// Format implements [fmt.Formatter], and hides the key.
func (s Sealer) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, "[sealer]") }

// Seal appends the sealed form of chunk n to dst. To seal in place, pass
// chunk[:0]; otherwise the two must not overlap.
func (s *Sealer) Seal(dst, chunk []byte, n int) []byte {
	label, start := s.label(n), len(dst)
	if s.aead == nil {
		dst = append(append(dst, chunk...), schemePlain)
	} else {
		dst = append(s.aead.Seal(dst, nonce(label), chunk, label), schemeGCM)
	}
	return binary.BigEndian.AppendUint32(dst, checksum(label, dst[start:]))
}

// Check confirms the checksum of chunk n, for which no key is needed. It fails
// with [ErrDamaged], also for a sound chunk of another segment or number.
func (s *Sealer) Check(sealed []byte, n int) error {
	end := len(sealed) - checksumSize
	if len(sealed) < trailerSize || checksum(s.label(n), sealed[:end]) != binary.BigEndian.Uint32(sealed[end:]) {
		return fmt.Errorf("%w: its checksum does not match", ErrDamaged)
	}
	return nil
}

// Open checks chunk n and opens it in place, which destroys sealed.
func (s *Sealer) Open(sealed []byte, n int) ([]byte, error) {
	if err := s.Check(sealed, n); err != nil {
		return nil, err
	}
	end := len(sealed) - trailerSize
	body, scheme := sealed[:end], sealed[end]
	switch {
	case scheme != schemePlain && scheme != schemeGCM:
		return nil, fmt.Errorf("%w: sealing scheme %d; upgrade tierd", ErrVersion, scheme)
	case scheme == schemeGCM && s.aead == nil:
		return nil, fmt.Errorf("%w: it is encrypted, though its segment is not", ErrDamaged)
	case scheme == schemePlain && s.aead != nil:
		return nil, fmt.Errorf("%w: it is not encrypted, though its segment is", ErrDamaged)
	case scheme == schemePlain:
		return body, nil
	}
	label := s.label(n)
	chunk, err := s.aead.Open(body[:0], nonce(label), body, label)
	if err != nil {
		return nil, fmt.Errorf("%w: it fails authentication", ErrDamaged)
	}
	return chunk, nil
}

func (s *Sealer) label(n int) []byte {
	label := append(make([]byte, 0, len(s.segment)+8), s.segment[:]...)
	return binary.BigEndian.AppendUint64(label, uint64(n)) //nolint:gosec // a chunk's number is never negative
}

func nonce(label []byte) []byte {
	return append(make([]byte, nonceSize-8, nonceSize), label[len(label)-8:]...)
}

func checksum(label, data []byte) uint32 {
	table := crc32.MakeTable(crc32.Castagnoli)
	return crc32.Update(crc32.Checksum(label, table), table, data)
}
