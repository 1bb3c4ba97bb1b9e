package gateway

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
)

const (
	dialTimeout = 10 * time.Second
	knockEvery  = 200 * time.Millisecond
)

// door is a listener that is open only while the broker's is. A client whose
// connection is accepted and then dropped blames its TLS or SASL settings, and
// may give up; one that is refused waits for the broker to come back.
type door struct {
	address, upstream string
	log               *zap.Logger
	open              prometheus.Gauge

	mu       sync.Mutex
	listener net.Listener
}

func (d *door) bind(ctx context.Context) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(context.WithoutCancel(ctx), "tcp", d.address)
	if err != nil {
		return nil, fmt.Errorf("gateway.listen: %w", err)
	}
	return listener, nil
}

// try finds a wrong address at once, without waiting for the broker.
func (d *door) try(ctx context.Context) error {
	listener, err := d.bind(ctx)
	if err != nil {
		return err
	}
	return listener.Close()
}

// serve hands each connection to accept, which must not block, until ctx ends.
func (d *door) serve(ctx context.Context, accept func(net.Conn)) error {
	for d.awaitBroker(ctx) {
		listener, err := d.bind(ctx)
		if err != nil {
			return err
		}
		d.mu.Lock()
		d.listener = listener
		d.mu.Unlock()
		d.open.Set(1)
		d.log.Info("the gateway is listening", zap.String("address", d.address), zap.String("upstream", d.upstream))
		stop := context.AfterFunc(ctx, d.shut)
		d.acceptAll(ctx, listener, accept)
		stop()
		d.open.Set(0)
	}
	return nil
}

func (d *door) acceptAll(ctx context.Context, listener net.Listener, accept func(net.Conn)) {
	for {
		client, err := listener.Accept()
		switch {
		case err == nil:
			accept(client)
		case errors.Is(err, net.ErrClosed):
			return
		default:
			d.log.Warn("cannot accept a connection", zap.Error(err))
			sleep(ctx, knockEvery)
		}
	}
}

func (d *door) awaitBroker(ctx context.Context) bool {
	for first := true; ctx.Err() == nil; first = false {
		err := d.knock(ctx)
		if err == nil {
			return true
		}
		if first && ctx.Err() == nil {
			d.log.Warn("the gateway stays closed until the broker accepts connections at gateway.upstream", zap.Error(err))
		}
		sleep(ctx, knockEvery)
	}
	return false
}

// dial connects to the broker, and shuts the door if the broker refuses.
func (d *door) dial(ctx context.Context) (net.Conn, error) {
	broker, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", d.upstream)
	if errors.Is(err, syscall.ECONNREFUSED) {
		d.shut()
	}
	return broker, err
}

// knock is a dial that is hung up at once.
func (d *door) knock(ctx context.Context) error {
	broker, err := d.dial(ctx)
	if err != nil {
		return err
	}
	return broker.Close()
}

func (d *door) shut() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.listener != nil {
		_ = d.listener.Close()
		d.listener = nil
	}
}

// sleep waits for d, or until ctx ends.
func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
