// Package crypto holds tierd's keyring, wraps keys in other keys, and seals
// chunks. Its one cipher is AES-256-GCM. docs/format.md gives the bytes.
package crypto

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
)

const keySize = 32

// WrappedSize is the size of a wrapped key: a nonce, the key and a tag.
const WrappedSize = nonceSize + keySize + tagSize

var (
	// ErrKey means that a key is lacking, or is not the one that was used.
	ErrKey = errors.New("the key is lacking or wrong")
	// ErrDamaged means that sealed bytes are not the ones that were written.
	ErrDamaged = errors.New("damaged")
	// ErrVersion means that a later release wrote something that this one cannot read.
	ErrVersion = errors.New("unknown format")
)

// Key is a secret of 256 bits, which never prints. The zero Key is no key.
type Key struct {
	// secret is a function because fmt, which follows pointers even in
	// unexported fields, cannot look into one.
	secret func() []byte
}

// NewKey returns a random key.
func NewKey() Key {
	secret := make([]byte, keySize)
	_, _ = rand.Read(secret) // documented never to fail
	return keyOf(secret)
}

func keyOf(secret []byte) Key { return Key{func() []byte { return secret }} }

// IsZero reports whether k is no key.
func (k Key) IsZero() bool { return k.secret == nil }

// Format implements [fmt.Formatter], and hides the secret.
func (k Key) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, "[secret]") }

// Wrap encrypts inner under k, and authenticates context along with it.
// Neither key may be zero.
func (k Key) Wrap(inner Key, context []byte) []byte {
	return k.aead(cipher.NewGCMWithRandomNonce).Seal(nil, nil, inner.secret(), context)
}

// Unwrap undoes [Key.Wrap]. It fails with [ErrKey] if the key, the wrapped
// bytes or the context differ; only a checksum of the caller's can tell which.
func (k Key) Unwrap(wrapped, context []byte) (Key, error) {
	if k.IsZero() || len(wrapped) != WrappedSize {
		return Key{}, ErrKey
	}
	secret, err := k.aead(cipher.NewGCMWithRandomNonce).Open(nil, nil, wrapped, context)
	if err != nil {
		return Key{}, ErrKey
	}
	return keyOf(secret), nil
}

func (k Key) aead(mode func(cipher.Block) (cipher.AEAD, error)) cipher.AEAD {
	block, err := aes.NewCipher(k.secret())
	if err != nil {
		panic(err) // every Key has the right size
	}
	aead, err := mode(block)
	if err != nil {
		panic(err) // the block is AES
	}
	return aead
}
