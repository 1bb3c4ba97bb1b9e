package gateway

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime/debug"

	"go.uber.org/zap"
)

// fault is a reason for the gateway itself to end a connection.
type fault struct{ label, text string }

func (f *fault) Error() string { return f.text }

var (
	errTooMany   = &fault{"limit", "there are too many connections; raise gateway.max.connections"}
	errOversized = &fault{"oversized", "the request is too large"}
	errMalformed = &fault{"malformed", "the request is malformed"}
	errStalled   = &fault{"stalled", "the peer stopped in the middle of a frame"}
	errUnread    = &fault{"unread", "the client left a reply unread while others waited for its memory"}
	errHandshake = &fault{"tls", "the TLS handshake with the client failed"}
	errUpstream  = &fault{"upstream", "the broker cannot be reached; check gateway.upstream and gateway.upstream.ssl.*"}
	errReply     = &fault{"reply", "the broker's reply cannot be read"}
	errPanic     = &fault{"panic", "the gateway has a bug"}
)

// closed reports why a connection ended, unless one of its ends chose that.
func (g *Gateway) closed(client net.Conn, err error) {
	if f, ok := errors.AsType[*fault](err); ok {
		g.metrics.closed.WithLabelValues(f.label).Inc()
		g.log.Warn("closed a client's connection: "+f.label, zap.Stringer("client", client.RemoteAddr()), zap.Error(err))
	}
}

// guard keeps one connection's panic from ending the process.
func guard(ctx context.Context, f func(context.Context) error) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("%w: %v\n%s", errPanic, r, debug.Stack())
		}
	}()
	return f(ctx)
}
