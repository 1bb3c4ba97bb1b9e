package broker

import (
	"errors"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

// These are the answers that the brokers of the end-to-end tests never give.

func TestOldBrokerIsRefusedByName(t *testing.T) {
	err := checkVersions(4, kversion.V2_7_0())
	if !errors.Is(err, ErrTooOld) || !strings.Contains(err.Error(), "broker 4 (v2.7) lacks topic IDs") {
		t.Errorf("Kafka 2.7: %v", err)
	}
	if err := checkVersions(4, kversion.V2_8_0()); err != nil {
		t.Errorf("Kafka 2.8: %v", err)
	}
	if err := topicFrom(kmsg.MetadataResponseTopic{Topic: new("orders")}).Err; !errors.Is(err, ErrTooOld) {
		t.Errorf("a topic without an ID: %v", err)
	}
}

func TestSilenceIsNotAnAnswer(t *testing.T) {
	names := []string{"orders"}
	_, absent := listed{}.of(Replica{Topic: "orders"})
	_, negative := listed{{"orders", 0}: {Offset: -1}}.of(Replica{Topic: "orders"})
	blank := &kmsg.DescribeConfigsResponse{Resources: []kmsg.DescribeConfigsResponseResource{{ResourceName: "orders"}}}
	for what, err := range map[string]error{
		"no topic":          topicsIn(new(kmsg.MetadataResponse), names)["orders"].Err,
		"no resource":       configsIn(new(kmsg.DescribeConfigsResponse), names)["orders"].Err,
		"no settings":       configsIn(blank, names)["orders"].Err,
		"no offset":         absent,
		"a negative offset": negative,
		"a loading group":   groupError(kerr.CoordinatorLoadInProgress.Code, "g"),
		"a failed commit":   positions{}.note(question{}, "orders", 0, Position{}, kerr.UnknownServerError.Code),
	} {
		if err == nil || errors.Is(err, ErrNoTopic) {
			t.Errorf("%s: %v", what, err)
		}
	}
}
