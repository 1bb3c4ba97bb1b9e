// Package certs makes TLS configurations from a group of ssl.* settings. Each
// handshake uses the files as they are then, so a renewed certificate needs no
// restart; while they cannot be read, the last good ones stay in use.
package certs

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"time"

	"go.uber.org/zap"

	"github.com/tierd-io/tierd/internal/config"
)

const dialTimeout = 10 * time.Second

// Server gives the configuration for a listener, or nil if the group does not enable TLS.
func Server(ssl config.SSL, log *zap.Logger) (*tls.Config, error) {
	if !ssl.Enabled {
		return nil, nil
	}
	src, err := open(ssl, log)
	if err != nil {
		return nil, err
	}
	auth := map[string]tls.ClientAuthType{
		"requested": tls.VerifyClientCertIfGiven,
		"required":  tls.RequireAndVerifyClientCert,
	}[ssl.ClientAuth]
	return &tls.Config{
		MinVersion: tls.VersionTLS12,
		GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
			m := src.current()
			return &tls.Config{
				MinVersion:   tls.VersionTLS12,
				Certificates: []tls.Certificate{m.identity},
				ClientAuth:   auth,
				ClientCAs:    m.roots,
				// A resumed session would outlive the removal of its authority.
				SessionTicketsDisabled: auth != tls.NoClientCert,
			}, nil
		},
	}, nil
}

// Client gives the configuration for connections to address (host:port), or
// nil if the group does not enable TLS.
func Client(ssl config.SSL, address string, log *zap.Logger) (*tls.Config, error) {
	if !ssl.Enabled {
		return nil, nil
	}
	src, err := open(ssl, log)
	if err != nil {
		return nil, err
	}
	return src.client(address)
}

// DialFunc opens a connection, as net.Dialer.DialContext does.
type DialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// Dialer is Client for addresses that are not known beforehand. It dials
// without TLS if the group does not enable it.
func Dialer(ssl config.SSL, log *zap.Logger) (DialFunc, error) {
	plain := &net.Dialer{Timeout: dialTimeout}
	if !ssl.Enabled {
		return plain.DialContext, nil
	}
	src, err := open(ssl, log)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		cfg, err := src.client(address)
		if err != nil {
			return nil, err
		}
		return (&tls.Dialer{NetDialer: plain, Config: cfg}).DialContext(ctx, network, address)
	}, nil
}

func (s *source) client(address string) (*tls.Config, error) {
	name := s.ssl.ServerName
	if name == "" {
		host, _, err := net.SplitHostPort(address)
		if err != nil {
			return nil, err
		}
		if name = host; name == "" {
			name = "localhost"
		}
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS12,
		ServerName: name,
		// The built-in check is tied to fixed roots; VerifyConnection does it with the current ones.
		InsecureSkipVerify: true, //nolint:gosec // see above
		VerifyConnection:   func(cs tls.ConnectionState) error { return s.verify(cs.PeerCertificates, name) },
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return &s.current().identity, nil
		},
	}, nil
}

// verify takes the name from its caller, because a connection's state has none for an IP address.
func (s *source) verify(chain []*x509.Certificate, name string) error {
	if len(chain) == 0 {
		return errors.New("the server showed no certificate")
	}
	opts := x509.VerifyOptions{Roots: s.current().roots, Intermediates: poolOf(chain[1:])}
	if !s.ssl.SkipHostnameCheck {
		opts.DNSName = name
	}
	if _, err := chain[0].Verify(opts); err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
	}
	return nil
}

func poolOf(certs []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, c := range certs {
		pool.AddCert(c)
	}
	return pool
}
