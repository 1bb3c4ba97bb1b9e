package config

import (
	"fmt"
	"io"
	"strings"
)

const mask = "[hidden]"

// Secret is a value that is never printed, and that is read anew at each use,
// so that a changed file takes effect without a restart.
type Secret struct {
	// A function, because fmt cannot print what one holds.
	read func() (string, error)
}

// FileSecret gives a Secret that is a file's text, less the line break at its end.
func FileSecret(path string) Secret {
	return Secret{func() (string, error) {
		s, err := readText(path)
		return strings.TrimRight(s, "\r\n"), err
	}}
}

// IsSet reports whether the setting was given.
func (s Secret) IsSet() bool { return s.read != nil }

// Reveal gives the current value, which is empty if the setting was not given.
func (s Secret) Reveal() (string, error) {
	if s.read == nil {
		return "", nil
	}
	return s.read()
}

// Format prints a mask for every verb.
func (s Secret) Format(f fmt.State, _ rune) {
	if s.IsSet() {
		_, _ = io.WriteString(f, mask)
	}
}
