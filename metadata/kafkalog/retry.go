package kafkalog

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierd-io/tierd/metadata"
)

const (
	attemptTimeout = 10 * time.Second
	electionWait   = 15 * time.Second
)

var errLeftOut = errors.New("the broker's answer left it out")

// lastingError is a fault that waiting will not mend.
type lastingError struct{ error }

func (e lastingError) Unwrap() error { return e.error }

func lasting(format string, args ...any) error { return lastingError{fmt.Errorf(format, args...)} }

// persist repeats try, which must be safe to repeat, for as long as an election may take.
func persist(ctx context.Context, try func(ctx context.Context) error) error {
	giveUp := time.Now().Add(electionWait)
	for pause := 20 * time.Millisecond; ctx.Err() == nil; pause = min(2*pause, 500*time.Millisecond) {
		attempt, cancel := context.WithTimeout(ctx, attemptTimeout)
		err := try(attempt)
		cancel()
		if err == nil || hopeless(err) || time.Now().After(giveUp) {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return fmt.Errorf("%w, after: %w", ctx.Err(), err)
		}
	}
	return ctx.Err()
}

func hopeless(err error) bool {
	_, lasts := errors.AsType[lastingError](err)
	return lasts || errors.Is(err, metadata.ErrReplay) || errors.Is(err, kgo.ErrClientClosed) ||
		errors.Is(err, kerr.SaslAuthenticationFailed)
}

// refusal explains an error code, which may be 0. The request needed the ACL operation op.
func (l *Log) refusal(code int16, op string) error {
	err := kerr.ErrorForCode(code)
	switch code {
	case kerr.TopicAuthorizationFailed.Code, kerr.ClusterAuthorizationFailed.Code:
		return lasting("tierd's user lacks %s on it; allow it with kafka-acls.sh --add --allow-principal USER --operation %[1]s --topic %s (%w)", op, l.cfg.Topic, err)
	case kerr.InvalidTopicException.Code:
		return lasting("Kafka does not allow that name; change metadata.topic (%w)", err)
	case kerr.NotEnoughReplicas.Code, kerr.NotEnoughReplicasAfterAppend.Code, kerr.LeaderNotAvailable.Code:
		return fmt.Errorf("too few of its replicas are in sync; bring their brokers back (%w)", err)
	}
	return err
}
