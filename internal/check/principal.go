package check

import (
	"cmp"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"strings"

	"go.uber.org/zap"

	"github.com/tierd-io/tierd/internal/certs"
	"github.com/tierd-io/tierd/internal/config"
	"github.com/tierd-io/tierd/internal/kafkaopts"
)

const unknownUser = "USER"

// principal gives the name by which Kafka knows tierd, under the broker's default mapping rules.
func principal(k config.Kafka, log *zap.Logger) string {
	switch {
	case strings.HasPrefix(k.SecurityProtocol, "SASL_"):
		return "User:" + cmp.Or(kafkaopts.User(k.SASL), unknownUser)
	case k.SSL.Enabled && k.SSL.HasKey():
		return "User:" + certificateName(k, log)
	}
	return "User:ANONYMOUS"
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
