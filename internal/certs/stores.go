package certs

import (
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"
)

// contents is what a store holds, whatever its format.
type contents struct {
	key   crypto.PrivateKey
	certs []*x509.Certificate
}

// The content decides the format, not ssl.*.type: Java reads PKCS#12 under its
// default type, JKS, so working client files often state the wrong one.
func isJKS(data string) bool { return strings.HasPrefix(data, "\xfe\xed\xfe\xed") }
func isPEM(data string) bool { return strings.Contains(data, "-----BEGIN ") }

func decodeIdentity(data, storePassword, keyPassword string) (tls.Certificate, error) {
	var c contents
	var err error
	switch {
	case isJKS(data):
		c, err = jksIdentity(data, storePassword, keyPassword)
	case isPEM(data):
		c, err = pemContents(data, keyPassword)
	default:
		c, err = pkcs12Identity(data, storePassword)
	}
	if err != nil {
		return tls.Certificate{}, err
	}
	return c.identity()
}

// identity puts the key's own certificate first.
func (c contents) identity() (tls.Certificate, error) {
	signer, ok := c.key.(crypto.Signer)
	if !ok {
		return tls.Certificate{}, errors.New("it holds no RSA, EC or Ed25519 private key; a PEM key store has the key and its certificates in one file")
	}
	public, ok := signer.Public().(interface{ Equal(crypto.PublicKey) bool })
	leaf := slices.IndexFunc(c.certs, func(cert *x509.Certificate) bool { return ok && public.Equal(cert.PublicKey) })
	if leaf < 0 {
		return tls.Certificate{}, errors.New("no certificate belongs to the private key; add the key's certificate")
	}
	id := tls.Certificate{PrivateKey: c.key, Leaf: c.certs[leaf], Certificate: [][]byte{c.certs[leaf].Raw}}
	for _, cert := range c.certs {
		if !cert.Equal(id.Leaf) {
			id.Certificate = append(id.Certificate, cert.Raw)
		}
	}
	return id, nil
}

func decodeRoots(data, password string) (roots []*x509.Certificate, err error) {
	switch {
	case isJKS(data):
		roots, err = jksRoots(data, password)
	case isPEM(data):
		roots, err = pemCertificates(data)
	default:
		roots, err = pkcs12Roots(data, password)
	}
	if err == nil && len(roots) == 0 {
		err = errors.New("it holds no certificate")
	}
	return roots, err
}

// encoding/pem needs line breaks, which PEM loses on its way through a properties file.
var pemBlock = regexp.MustCompile(`(?s)-----BEGIN ([A-Z0-9 ]+)-----(.*?)-----END [A-Z0-9 ]+-----`)

func pemBytes(body string) ([]byte, error) {
	return base64.StdEncoding.DecodeString(strings.Join(strings.Fields(body), ""))
}

func pemCertificates(data string) ([]*x509.Certificate, error) {
	var certs []*x509.Certificate
	for _, m := range pemBlock.FindAllStringSubmatch(data, -1) {
		if m[1] != "CERTIFICATE" {
			continue
		}
		der, err := pemBytes(m[2])
		if err == nil {
			certs, err = appendCertificate(certs, der)
		}
		if err != nil {
			return nil, fmt.Errorf("certificate %d is damaged: %w", len(certs)+1, err)
		}
	}
	return certs, nil
}

func appendCertificate(certs []*x509.Certificate, der []byte) ([]*x509.Certificate, error) {
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		return certs, err
	}
	return append(certs, cert), nil
}

func pemContents(data, password string) (c contents, err error) {
	for _, m := range pemBlock.FindAllStringSubmatch(data, -1) {
		if strings.HasSuffix(m[1], "PRIVATE KEY") {
			if c.key, err = pemKey(m[1], m[2], password); err != nil {
				return c, err
			}
			break
		}
	}
	c.certs, err = pemCertificates(data)
	return c, err
}

func pemKey(label, body, password string) (crypto.PrivateKey, error) {
	const convert = "convert it with: openssl pkcs8 -topk8 -v2 aes-256-cbc"
	der, err := pemBytes(body)
	if err != nil {
		return nil, errors.New("the private key is damaged, or encrypted in OpenSSL's old way; " + convert)
	}
	switch label {
	case "RSA PRIVATE KEY":
		return x509.ParsePKCS1PrivateKey(der)
	case "EC PRIVATE KEY":
		return x509.ParseECPrivateKey(der)
	case "ENCRYPTED PRIVATE KEY":
		if password == "" {
			return nil, errors.New("the private key is encrypted; set key.password")
		}
		key, err := pkcs8.ParsePKCS8PrivateKey(der, []byte(password))
		if err != nil {
			return nil, fmt.Errorf("%w; check key.password, and if it is right, %s", err, convert)
		}
		return key, nil
	}
	return x509.ParsePKCS8PrivateKey(der)
}

func pkcs12Identity(data, password string) (contents, error) {
	key, first, rest, err := pkcs12.DecodeChain([]byte(data), password)
	if err != nil {
		return contents{}, pkcs12Error(err)
	}
	return contents{key, append([]*x509.Certificate{first}, rest...)}, nil
}

func pkcs12Roots(data, password string) ([]*x509.Certificate, error) {
	roots, err := pkcs12.DecodeTrustStore([]byte(data), password)
	if err == nil {
		return roots, nil
	}
	// One file may serve as both stores.
	if c, keyErr := pkcs12Identity(data, password); keyErr == nil {
		return c.certs, nil
	}
	return nil, pkcs12Error(err)
}

func pkcs12Error(err error) error {
	if errors.Is(err, pkcs12.ErrIncorrectPassword) {
		return errors.New("the store's password is wrong or missing")
	}
	return fmt.Errorf("it is not a PEM, JKS or usable PKCS#12 store (%w); export it as PEM", err)
}

func loadJKS(data, password string) (keystore.KeyStore, error) {
	ks := keystore.New(keystore.WithOrderedAliases(), keystore.WithCaseExactAliases())
	err := ks.Load(strings.NewReader(data), []byte(password))
	switch {
	case err == nil:
		return ks, nil
	case !strings.Contains(err.Error(), "invalid digest"):
		return ks, fmt.Errorf("the JKS store is damaged: %w", err)
	case password == "":
		return ks, nil // as in Java, no password means no check of the digest
	}
	return ks, errors.New("the store's password is wrong")
}

func jksIdentity(data, storePassword, keyPassword string) (c contents, err error) {
	ks, err := loadJKS(data, storePassword)
	if err != nil {
		return c, err
	}
	aliases := slices.DeleteFunc(ks.Aliases(), func(a string) bool { return !ks.IsPrivateKeyEntry(a) })
	if len(aliases) != 1 {
		return c, fmt.Errorf("it holds %d private keys %q; use a store with exactly one", len(aliases), aliases)
	}
	entry, err := ks.GetPrivateKeyEntry(aliases[0], []byte(keyPassword))
	if err != nil {
		return c, fmt.Errorf("key %q does not open (%w); check key.password", aliases[0], err)
	}
	for _, cert := range entry.CertificateChain {
		if c.certs, err = appendCertificate(c.certs, cert.Content); err != nil {
			return c, err
		}
	}
	c.key, err = x509.ParsePKCS8PrivateKey(entry.PrivateKey)
	return c, err
}

// jksRoots trusts, as Java does, the trusted entries and each key's own certificate.
func jksRoots(data, password string) (roots []*x509.Certificate, err error) {
	ks, err := loadJKS(data, password)
	if err != nil {
		return nil, err
	}
	for _, alias := range ks.Aliases() {
		var der []byte
		if entry, err := ks.GetTrustedCertificateEntry(alias); err == nil {
			der = entry.Certificate.Content
		} else if chain, err := ks.GetPrivateKeyEntryCertificateChain(alias); err == nil && len(chain) > 0 {
			der = chain[0].Content
		}
		if roots, err = appendCertificate(roots, der); err != nil {
			return nil, fmt.Errorf("certificate %q: %w", alias, err)
		}
	}
	return roots, nil
}
