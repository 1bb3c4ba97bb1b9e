package crypto

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// A keyring file is lines of words:
//
//	version 1
//	key <ID> <32 bytes in base64>
//	active <ID>
//
// The active line is written last, so that a file which is cut does not parse.
const (
	keyringVersion = 1
	maxKeyringSize = 1 << 20
)

func (r *Keyring) text() []byte {
	text := fmt.Appendf(nil, "# tierd keyring. Keep it secret, and keep a copy: the archive cannot be read without it.\nversion %d\n", keyringVersion)
	for _, k := range r.keys {
		text = fmt.Appendf(text, "key %s %s\n", k.id, base64.StdEncoding.EncodeToString(k.key.secret()))
	}
	return fmt.Appendf(text, "active %s\n", r.active)
}

// parseKeyring quotes nothing of a bad line, since any word may be a secret.
func parseKeyring(text string) (*Keyring, error) {
	switch {
	case len(text) > maxKeyringSize:
		return nil, fmt.Errorf("it is larger than %d MiB, which no keyring is", maxKeyringSize>>20)
	case !utf8.ValidString(text) || strings.ContainsRune(text, 0):
		return nil, errors.New("it is not text in UTF-8")
	}
	p := parser{seen: map[string]bool{}}
	for i, line := range strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n") {
		if words := strings.Fields(line); len(words) > 0 && !strings.HasPrefix(words[0], "#") {
			if err := p.line(words); err != nil {
				return nil, fmt.Errorf("line %d: %w", i+1, err)
			}
		}
	}
	switch {
	case len(p.ring.keys) == 0:
		return nil, errors.New("it holds no key")
	case p.ring.active == "":
		return nil, errors.New(`it has no "active" line, and may have been cut`)
	case !p.seen[p.ring.active]:
		return nil, errors.New(`its "active" line names a key that it does not hold`)
	}
	return &p.ring, nil
}

type parser struct {
	ring      Keyring
	versioned bool
	seen      map[string]bool
}

func (p *parser) line(words []string) error {
	switch {
	case !p.versioned:
		return p.version(words)
	case words[0] == "key" && len(words) == 3:
		return p.key(words[1], words[2])
	case words[0] != "active" || len(words) != 2:
		return errors.New(`expected "key ID SECRET" or "active ID"`)
	case p.ring.active != "":
		return errors.New("only one key can be active")
	}
	p.ring.active = words[1]
	return nil
}

func (p *parser) version(words []string) error {
	version, err := strconv.ParseUint(words[len(words)-1], 10, 16)
	if words[0] != "version" || len(words) != 2 || err != nil {
		return errors.New(`expected "version 1", with which a keyring from "tierd keys init" starts`)
	}
	if version != keyringVersion {
		return fmt.Errorf("%w: version %d, and this tierd reads version %d; upgrade tierd", ErrVersion, version, keyringVersion)
	}
	p.versioned = true
	return nil
}

func (p *parser) key(id, encoded string) error {
	secret, err := base64.StdEncoding.Strict().DecodeString(encoded)
	switch {
	case !validKeyID.MatchString(id):
		return errors.New("a key's ID is up to 40 letters, digits, dots, hyphens and underscores")
	case err != nil || len(secret) != keySize:
		return fmt.Errorf("the secret is not %d bytes in base64", keySize)
	case p.seen[id]:
		return errors.New("an earlier key has the same ID")
	}
	p.seen[id] = true
	p.ring.keys = append(p.ring.keys, namedKey{id, keyOf(secret)})
	return nil
}
