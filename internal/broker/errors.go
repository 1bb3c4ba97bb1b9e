package broker

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var (
	// ErrNoTopic means that the broker said that the topic does not exist. A
	// missing permission or an outage never wraps it.
	ErrNoTopic = errors.New("the topic does not exist")

	// ErrTooOld means that the broker lacks something that tierd needs to be safe.
	ErrTooOld = errors.New("this Kafka is too old to be tiered safely")

	errLeftOut = errors.New("the broker's answer left it out")
)

func unanswered(node int32, req kmsg.Request, err error) error {
	return fmt.Errorf("broker %d did not answer %s: %w; check that it runs, and that bootstrap.servers and the security settings suit its listener",
		node, kmsg.NameForKey(req.Key()), err)
}

// refusal explains the error code, which may be 0, in an answer about a topic
// or one of its partitions. The request needed the ACL operation op.
func refusal(code int16, topic, op string) error {
	err := kerr.ErrorForCode(code)
	switch code {
	case kerr.TopicAuthorizationFailed.Code:
		return fmt.Errorf("tierd's user lacks %s on the topic; allow it with kafka-acls.sh --add --allow-principal USER --operation %[1]s --topic %s (%w)", op, topic, err)
	case kerr.NotLeaderForPartition.Code, kerr.FencedLeaderEpoch.Code, kerr.UnknownLeaderEpoch.Code,
		kerr.LeaderNotAvailable.Code, kerr.OffsetNotAvailable.Code:
		return fmt.Errorf("its leadership is changing, which passes by itself (%w)", err)
	case kerr.KafkaStorageError.Code:
		return fmt.Errorf("its log directory has failed; see the broker's log (%w)", err)
	case kerr.PolicyViolation.Code:
		return fmt.Errorf("the topic's cleanup.policy must include delete (%w)", err)
	}
	return err
}

// topicError is refusal for an answer about a whole topic. About a partition,
// UNKNOWN_TOPIC_OR_PARTITION does not show that the topic is gone.
func topicError(code int16, topic, op string) error {
	switch code {
	case 0:
		return nil
	case kerr.UnknownTopicOrPartition.Code:
		return fmt.Errorf("topic %s: %w", topic, ErrNoTopic)
	}
	return fmt.Errorf("topic %s: %w", topic, refusal(code, topic, op))
}
