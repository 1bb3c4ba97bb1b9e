package check

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"regexp"
	"strings"

	"go.uber.org/zap"

	"github.com/tierd-io/tierd/internal/certs"
	"github.com/tierd-io/tierd/internal/config"
)

const unknownUser = "USER"

// principal gives the name by which Kafka knows tierd, under the broker's default mapping rules.
func principal(k config.Kafka, log *zap.Logger) string {
	switch {
	case strings.HasPrefix(k.SecurityProtocol, "SASL_"):
		return "User:" + loginName(k.SASL)
	case k.SSL.Enabled && k.SSL.HasKey():
		return "User:" + certificateName(k, log)
	}
	return "User:ANONYMOUS"
}

// jaasOption takes each value whole, so nothing inside a password passes for an option.
var jaasOption = regexp.MustCompile(`([\w.$-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s"';]+))`)

func loginName(s config.SASL) string {
	text, _ := s.JAASConfig.Reveal() // The broker's check reports a login that cannot be read.
	options := map[string]string{}
	for _, m := range jaasOption.FindAllStringSubmatch(text, -1) {
		options[m[1]] = m[2] + m[3] + m[4]
	}
	name := options["username"]
	if s.Mechanism == "GSSAPI" {
		name, _, _ = strings.Cut(options["principal"], "@")
		name, _, _ = strings.Cut(name, "/")
	}
	if name == "" || strings.EqualFold(options["tokenauth"], "true") {
		return unknownUser
	}
	return name
}

func certificateName(k config.Kafka, log *zap.Logger) string {
	client, err := certs.Client(k.SSL, k.BootstrapServers[0], log)
	if err != nil {
		return unknownUser
	}
	own, err := client.GetClientCertificate(nil)
	if err != nil || len(own.Certificate) == 0 {
		return unknownUser
	}
	leaf, err := x509.ParseCertificate(own.Certificate[0])
	if err != nil {
		return unknownUser
	}
	// Java keeps the certificate's order of attributes, which leaf.Subject does not.
	var subject pkix.RDNSequence
	if _, err := asn1.Unmarshal(leaf.RawSubject, &subject); err != nil {
		return unknownUser
	}
	return subject.String()
}
