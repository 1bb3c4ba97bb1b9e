package gateway

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// linger is how long a client has to read its last reply and hang up. Closing
// a socket with unread input resets it, which discards what is yet to be sent.
const linger = time.Second

// conn is a client's connection and the one to the broker that serves it.
//
// One goroutine carries requests and another replies. A request that the
// gateway reads begins an exchange: the first goroutine takes the turn and
// sends its opening, and the second finishes it, asking the broker whatever
// else it must. Later requests wait for the turn, as they would in the broker,
// which works on one request of a connection at a time.
type conn struct {
	g              *Gateway
	client, broker net.Conn
	up, down       *pipe
	// abort closes both connections for the given reason.
	abort context.CancelCauseFunc

	turn     chan struct{}
	exchange atomic.Pointer[exchange]
	// bare allows the headerless tokens that follow SaslHandshake v0.
	bare bool
	// hungUp means that the gateway has told the broker that no request follows.
	hungUp atomic.Bool

	// Whoever has the turn owns the rest.
	request *request
	topics  map[topicKey]topic
	readers map[partitionKey]*reader
}

// exchange finishes a request. The reply to its opening is next in conn.down.
type exchange func(ctx context.Context) error

func (g *Gateway) serveConn(alive, draining context.Context, client net.Conn) {
	g.metrics.connections.Inc()
	defer g.metrics.connections.Dec()
	ctx, abort := context.WithCancelCause(alive)
	context.AfterFunc(ctx, func() { _ = client.Close() })
	defer func() { g.closed(client, context.Cause(ctx)) }()
	c := &conn{
		g: g, client: client, abort: abort, turn: make(chan struct{}, 1),
		topics: map[topicKey]topic{}, readers: map[partitionKey]*reader{},
	}
	if err := c.connect(ctx); err != nil {
		abort(err)
		return
	}
	defer context.AfterFunc(draining, c.up.stop)()

	requestsDone := make(chan struct{})
	go func() {
		defer close(requestsDone)
		c.endRequests(ctx, guard(ctx, c.carryRequests))
	}()
	err := guard(ctx, c.carryReplies)
	if _, ours := errors.AsType[*fault](err); !ours && ctx.Err() == nil {
		c.endReplies(ctx, requestsDone)
	}
	abort(err)
	<-requestsDone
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

func (c *conn) connect(ctx context.Context) error {
	broker, err := c.g.door.dial(ctx)
	if err != nil {
		return fmt.Errorf("%w: %w", errUpstream, err)
	}
	context.AfterFunc(ctx, func() { _ = broker.Close() })
	c.client, c.broker = newSocket(c.client), newSocket(broker)
	ctx, cancel := context.WithTimeout(ctx, c.g.stall)
	defer cancel()
	if config := c.g.opts.TLS; config != nil {
		secure := tls.Server(c.client, config)
		if err := secure.HandshakeContext(ctx); errors.Is(err, io.EOF) {
			return err // a health check
		} else if err != nil {
			return fmt.Errorf("%w: %w", errHandshake, err)
		}
		c.client = secure
	}
	if config := c.g.opts.UpstreamTLS; config != nil {
		secure := tls.Client(c.broker, config)
		if err := secure.HandshakeContext(ctx); err != nil {
			return fmt.Errorf("%w: %w", errUpstream, err)
		}
		c.broker = secure
	}
	c.up, c.down = newPipe(c.client, c.broker, c.g.stall), newPipe(c.broker, c.client, 0)
	return nil
}

// endRequests tells the broker that no request follows. It answers those that
// it has, which may be produces that expect no answer, and then hangs up.
func (c *conn) endRequests(ctx context.Context, err error) {
	if _, ours := errors.AsType[*fault](err); ours {
		c.abort(err)
		return
	}
	if errors.Is(err, errStopped) {
		_ = c.awaitTurn(ctx)
	} else {
		_ = c.broker.SetReadDeadline(time.Now().Add(c.g.stall))
	}
	c.hungUp.Store(errors.Is(err, errStopped) || errors.Is(err, io.EOF))
	closeWrite(c.broker)
}

// endReplies passes the broker's hanging up on to the client.
func (c *conn) endReplies(ctx context.Context, requestsDone <-chan struct{}) {
	if !c.hungUp.Load() {
		_ = c.g.door.knock(ctx)
	}
	defer time.AfterFunc(linger, func() { c.abort(nil) }).Stop()
	closeWrite(c.client)
	<-requestsDone
	_ = c.client.SetReadDeadline(time.Time{})
	_, _ = io.Copy(io.Discard, c.client)
}

func closeWrite(c net.Conn) {
	if half, ok := c.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	}
}

func (c *conn) takeTurn(ctx context.Context) error {
	select {
	case c.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// awaitTurn waits until no exchange is under way.
func (c *conn) awaitTurn(ctx context.Context) error {
	if len(c.turn) == 0 {
		return nil
	}
	if err := c.takeTurn(ctx); err != nil {
		return err
	}
	<-c.turn
	return nil
}

func (c *conn) carryRequests(ctx context.Context) error {
	for {
		if err := c.up.await(); err != nil {
			return err
		}
		if err := c.carryRequest(ctx); err != nil {
			return err
		}
	}
}

func (c *conn) carryRequest(ctx context.Context) error {
	head, err := c.up.peek(sizeLen)
	if err != nil {
		return err
	}
	size := frameSize(head)
	switch {
	case size < 0 || size < requestPrefix-sizeLen && !c.bare:
		return fmt.Errorf("%w: its size is %d", errMalformed, size)
	case int64(size) > c.g.opts.MaxRequestBytes:
		return fmt.Errorf("%w: it claims %d bytes and gateway.max.request.bytes is %d; or it is TLS or HTTP on a plaintext listener",
			errOversized, size, c.g.opts.MaxRequestBytes)
	}
	total := sizeLen + size
	c.g.metrics.received.Add(float64(total))
	if head, err = c.up.peek(min(total, requestPrefix)); err != nil {
		return err
	}
	if total >= requestPrefix {
		key := kmsg.Key(binary.BigEndian.Uint16(head[sizeLen:]))
		if _, read := newestVersion(key); read {
			return c.begin(ctx, total)
		}
		if binary.BigEndian.Uint32(head[sizeLen+4:]) == ownID {
			return fmt.Errorf("%w: its correlation ID is reserved", errMalformed)
		}
		c.bare = c.bare || key == kmsg.SASLHandshake && binary.BigEndian.Uint16(head[sizeLen+2:]) == 0
	}
	if err := c.awaitTurn(ctx); err != nil {
		return err
	}
	return c.up.pass(total)
}

func (c *conn) carryReplies(ctx context.Context) error {
	for {
		total, own, err := c.nextReply()
		switch {
		case err != nil:
		case own:
			err = c.finish(ctx)
		default:
			c.g.metrics.sent.Add(float64(total))
			err = c.down.pass(total)
		}
		if err != nil {
			return err
		}
	}
}

// nextReply waits for a frame from the broker. It returns its whole length,
// and whether it answers a request of the gateway's.
func (c *conn) nextReply() (total int, own bool, err error) {
	if err := c.down.await(); err != nil {
		return 0, false, err
	}
	head, err := c.down.peek(sizeLen)
	if err != nil {
		return 0, false, err
	}
	if total = sizeLen + frameSize(head); total < sizeLen {
		return 0, false, fmt.Errorf("%w: its size is negative", errReply)
	}
	if head, err = c.down.peek(min(total, replyPrefix)); err != nil {
		return 0, false, err
	}
	return total, total >= replyPrefix && binary.BigEndian.Uint32(head[sizeLen:]) == ownID, nil
}
