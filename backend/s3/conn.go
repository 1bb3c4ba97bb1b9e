package s3

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"sync"
)

// sendSize is how much of a body goes to the kernel at once.
const sendSize = 256 << 10

// dialTLS makes t's connections send many TLS records with each system call,
// where crypto/tls makes one for each 16 KiB.
func dialTLS(t *http.Transport) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		raw, err := t.DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		config, below := t.TLSClientConfig.Clone(), &gatherer{Conn: raw}
		config.ServerName, _, _ = net.SplitHostPort(addr) // it has just been dialled
		secured := tls.Client(below, config)
		ctx, cancel := context.WithTimeout(ctx, t.TLSHandshakeTimeout)
		defer cancel()
		if err := secured.HandshakeContext(ctx); err != nil {
			_ = raw.Close()
			return nil, err
		}
		return bulkConn{secured, below}, nil
	}
}

// bulkConn is a TLS connection. net/http hands it each body through ReadFrom.
type bulkConn struct {
	net.Conn
	below *gatherer
}

func (c bulkConn) ReadFrom(body io.Reader) (int64, error) {
	c.below.gather()
	n, err := io.Copy(c.Conn, body)
	return n, cmp.Or(err, c.below.flush())
}

// Close sends no goodbye, which could wait behind a body that the store does not read.
func (c bulkConn) Close() error { return c.below.Close() }

// gatherer holds back what is written between gather and flush, up to sendSize.
type gatherer struct {
	net.Conn
	mu   sync.Mutex // TLS may write while it reads
	held *bufio.Writer
}

func (g *gatherer) gather() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.held = bufio.NewWriterSize(g.Conn, sendSize)
}

func (g *gatherer) Write(p []byte) (int, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.held == nil {
		return g.Conn.Write(p)
	}
	return g.held.Write(p)
}

func (g *gatherer) flush() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	held := g.held
	g.held = nil
	return held.Flush()
}
