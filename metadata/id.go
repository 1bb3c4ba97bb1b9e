package metadata

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"slices"
)

// ID identifies a topic, a segment, a note, an archive or an archive key.
// Its text form is 32 hexadecimal digits.
type ID [16]byte

// NewID returns a random ID.
func NewID() ID {
	var id ID
	_, _ = rand.Read(id[:]) // documented never to fail
	return id
}

// ParseID reads 32 hexadecimal digits, or the 22 base64 characters in which
// Kafka shows a topic ID.
func ParseID(text string) (ID, error) {
	decode := hex.DecodeString
	if len(text) == base64.RawURLEncoding.EncodedLen(len(ID{})) {
		decode = base64.RawURLEncoding.DecodeString
	}
	raw, err := decode(text)
	if err != nil || len(raw) != len(ID{}) {
		return ID{}, fmt.Errorf("%.64q is not an ID: give 22 characters as kafka-topics.sh shows them, or 32 hexadecimal digits", text)
	}
	return ID(raw), nil
}

// String returns the ID in hexadecimal.
func (id ID) String() string { return hex.EncodeToString(id[:]) }

// Base64 returns the ID as Kafka's tools show a topic ID.
func (id ID) Base64() string { return base64.RawURLEncoding.EncodeToString(id[:]) }

// Compare orders IDs by their bytes.
func (id ID) Compare(other ID) int { return slices.Compare(id[:], other[:]) }

// MarshalText implements [encoding.TextMarshaler].
func (id ID) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, id[:]), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (id *ID) UnmarshalText(text []byte) (err error) {
	*id, err = ParseID(string(text))
	return err
}

// Partition names one partition of one life of a topic: a topic that is
// deleted and created again has a new TopicID and shares nothing with the old.
type Partition struct {
	Topic   string `json:"topic"`
	TopicID ID     `json:"topic_id"`
	Index   int32  `json:"partition"`
}

// String returns the name as Kafka writes it, such as "orders-3".
func (p Partition) String() string { return fmt.Sprintf("%s-%d", p.Topic, p.Index) }

// Compare orders partitions by topic, topic ID and index.
func (p Partition) Compare(other Partition) int {
	return cmp.Or(cmp.Compare(p.Topic, other.Topic), p.TopicID.Compare(other.TopicID), cmp.Compare(p.Index, other.Index))
}
