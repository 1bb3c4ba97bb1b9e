package certs

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"go.uber.org/zap"

	"github.com/tierd-io/tierd/internal/config"
	"github.com/tierd-io/tierd/internal/usage"
)

const maxStoreBytes = 16 << 20

// inputs is all that material is made from. Reading it is cheap; decoding, with its password hashing, is not.
type inputs struct {
	keystore, keystorePassword, keyPassword string
	truststore, truststorePassword          string
}

type material struct {
	identity tls.Certificate // empty when the group has no key
	roots    *x509.CertPool  // nil for the system's
}

type source struct {
	ssl config.SSL
	log *zap.Logger

	mu      sync.Mutex
	seen    inputs
	good    *material
	warning string // the last one logged
}

func open(ssl config.SSL, log *zap.Logger) (*source, error) {
	s := &source{ssl: ssl, log: log}
	if _, err := s.reload(); err != nil {
		return nil, usage.Wrap(err)
	}
	return s, nil
}

func (s *source) current() *material {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch changed, err := s.reload(); {
	case err != nil && err.Error() != s.warning:
		s.warning = err.Error()
		s.log.Warn("keeping the previous certificates", zap.Error(err))
	case changed:
		s.warning = ""
		s.log.Info("loaded new certificates", zap.String("settings", s.ssl.Prefix+"*"))
	}
	return s.good
}

func (s *source) reload() (changed bool, err error) {
	in, err := s.read()
	if err != nil || s.good != nil && in == s.seen {
		return false, err
	}
	s.seen = in
	m, err := s.decode(in)
	if err != nil {
		return false, err
	}
	s.good = m
	return true, nil
}

func (s *source) read() (inputs, error) {
	var errs []error
	note := func(key string, read func() (string, error)) string {
		v, err := read()
		if err != nil {
			errs = append(errs, fmt.Errorf("%s%s: %w", s.ssl.Prefix, key, err))
		}
		return v
	}
	// Of a location and inline text, the settings allow only one.
	in := inputs{
		keystore: note("keystore.location", store(s.ssl.KeystoreLocation)) +
			note("keystore.key", s.ssl.KeystoreKey.Reveal) +
			note("keystore.certificate.chain", s.ssl.KeystoreCertificateChain.Reveal),
		keystorePassword: note("keystore.password", s.ssl.KeystorePassword.Reveal),
		keyPassword:      note("key.password", s.ssl.KeyPassword.Reveal),
		truststore: note("truststore.location", store(s.ssl.TruststoreLocation)) +
			note("truststore.certificates", s.ssl.TruststoreCertificates.Reveal),
		truststorePassword: note("truststore.password", s.ssl.TruststorePassword.Reveal),
	}
	return in, errors.Join(errs...)
}

func store(path string) func() (string, error) {
	return func() (string, error) {
		if path == "" {
			return "", nil
		}
		f, err := os.Open(path)
		if err != nil {
			return "", err
		}
		defer f.Close()
		b, err := io.ReadAll(io.LimitReader(f, maxStoreBytes+1))
		if len(b) > maxStoreBytes {
			return "", fmt.Errorf("%s is larger than %d MiB, so it is no store of certificates", path, maxStoreBytes>>20)
		}
		return string(b), err
	}
}

func (s *source) decode(in inputs) (m *material, err error) {
	m = &material{}
	if s.ssl.HasKey() {
		keyPassword := cmp.Or(in.keyPassword, in.keystorePassword)
		if m.identity, err = decodeIdentity(in.keystore, in.keystorePassword, keyPassword); err != nil {
			return nil, fmt.Errorf("%s: %w", s.name("keystore", s.ssl.KeystoreLocation, "key"), err)
		}
	}
	if s.ssl.HasTrust() {
		roots, err := decodeRoots(in.truststore, in.truststorePassword)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", s.name("truststore", s.ssl.TruststoreLocation, "certificates"), err)
		}
		m.roots = poolOf(roots)
	}
	return m, nil
}

func (s *source) name(store, location, inlineKey string) string {
	if location == "" {
		return s.ssl.Prefix + store + "." + inlineKey
	}
	return s.ssl.Prefix + store + ".location " + location
}
