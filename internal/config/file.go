package config

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/magiconair/properties"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFileBytes = 4 << 20

func readFile(path string, decoder transform.Transformer) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	b, err := io.ReadAll(io.LimitReader(transform.NewReader(f, decoder), maxFileBytes+1))
	if len(b) > maxFileBytes {
		return "", fmt.Errorf("%s is larger than %d MiB, so it cannot be a settings file", path, maxFileBytes>>20)
	}
	return string(b), err
}

func readText(path string) (string, error) {
	return readFile(path, unicode.BOMOverride(unicode.UTF8.NewDecoder()))
}

// readProperties reads a file that people write for tierd: UTF-8, or what its BOM says.
func readProperties(path string) (map[string]string, error) {
	s, err := readText(path)
	if err != nil {
		return nil, err
	}
	return parseProperties(path, s)
}

// readBrokerProperties reads ISO 8859-1, as the broker does, so that both arrive at the same paths.
func readBrokerProperties(path string) (map[string]string, error) {
	s, err := readFile(path, charmap.ISO8859_1.NewDecoder())
	if err != nil {
		return nil, err
	}
	return parseProperties(path, s)
}

func parseProperties(path, s string) (map[string]string, error) {
	// The library cuts a continuation line short at CRLF, and would empty ${file:…}.
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	p, err := loader.LoadBytes([]byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(s) + "\n"))
	if err != nil {
		return nil, fmt.Errorf("%s is not a Java properties file: %w", path, err)
	}
	m := p.Map()
	for key, v := range m {
		m[key] = strings.TrimSpace(v)
	}
	return m, nil
}
