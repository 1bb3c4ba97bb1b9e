package stores

import (
	"bytes"
	"context"
	"errors"
	"io"
	"iter"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/tierd-io/tierd/backend"
)

// measure returns s with its calls counted and timed in reg, which can take one
// store. Put it inside [backend.Retry] to see every attempt.
func measure(s backend.Store, reg prometheus.Registerer) backend.Store {
	auto := promauto.With(reg)
	moved := auto.NewCounterVec(prometheus.CounterOpts{
		Name: "tierd_store_bytes_total",
		Help: "Bytes handed to the store (write) and taken from it (read).",
	}, []string{"direction"})
	m := &measured{
		Store: s,
		requests: auto.NewCounterVec(prometheus.CounterOpts{
			Name: "tierd_store_requests_total",
			Help: "Store operations by outcome: ok, not_found, canceled or error.",
		}, []string{"operation", "outcome"}),
		duration: auto.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "tierd_store_request_duration_seconds",
			Help:    "Time that a store operation took; for get and list, until the first answer.",
			Buckets: prometheus.ExponentialBuckets(0.001, 3, 12),
		}, []string{"operation"}),
		written: moved.WithLabelValues("write"),
		read:    moved.WithLabelValues("read"),
	}
	// A series that starts at zero lets rate() see the first error.
	for _, op := range []string{"put", "get", "stat", "list", "delete"} {
		m.requests.WithLabelValues(op, "ok")
		m.requests.WithLabelValues(op, "error")
	}
	return m
}

type measured struct {
	backend.Store
	requests      *prometheus.CounterVec
	duration      *prometheus.HistogramVec
	written, read prometheus.Counter
}

func (m *measured) time(op string, start time.Time) {
	m.duration.WithLabelValues(op).Observe(time.Since(start).Seconds())
}

func (m *measured) count(op string, err error) error {
	outcome := "error"
	switch {
	case err == nil:
		outcome = "ok"
	case errors.Is(err, backend.ErrNotFound):
		outcome = "not_found"
	case errors.Is(err, context.Canceled):
		outcome = "canceled"
	}
	m.requests.WithLabelValues(op, outcome).Inc()
	return err
}

func (m *measured) Put(ctx context.Context, key string, src io.Reader) error {
	defer m.time("put", time.Now())
	if r, ok := src.(*bytes.Reader); ok { // Stores exploit this type, so it stays as it is.
		m.written.Add(float64(r.Len()))
	} else {
		src = countedSource{src, m.written}
	}
	return m.count("put", m.Store.Put(ctx, key, src))
}

func (m *measured) Stat(ctx context.Context, key string) (backend.Object, error) {
	defer m.time("stat", time.Now())
	obj, err := m.Store.Stat(ctx, key)
	return obj, m.count("stat", err)
}

func (m *measured) Delete(ctx context.Context, key string) error {
	defer m.time("delete", time.Now())
	return m.count("delete", m.Store.Delete(ctx, key))
}

func (m *measured) List(ctx context.Context, dir string, recursive bool) iter.Seq2[backend.Object, error] {
	return measureSeq(m, m.Store.List(ctx, dir, recursive))
}

func (m *measured) Unfinished(ctx context.Context, dir string) iter.Seq2[string, error] {
	if s, ok := m.Store.(backend.Sweeper); ok {
		return measureSeq(m, s.Unfinished(ctx, dir))
	}
	return func(func(string, error) bool) {}
}

func measureSeq[T any](m *measured, seq iter.Seq2[T, error]) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		start, answered := time.Now(), false
		var last error
		for v, err := range seq {
			if !answered {
				m.time("list", start)
			}
			answered, last = true, err
			if !yield(v, err) {
				break
			}
		}
		if !answered {
			m.time("list", start)
		}
		_ = m.count("list", last)
	}
}

func (m *measured) GetRange(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	defer m.time("get", time.Now())
	body, err := m.Store.GetRange(ctx, key, offset, length)
	if err != nil {
		return nil, m.count("get", err)
	}
	return &measuredReader{m: m, body: body}, nil
}

// measuredReader counts its get when it is closed, once the outcome is known.
type measuredReader struct {
	m      *measured
	body   io.ReadCloser
	err    error
	closed bool
}

func (r *measuredReader) Read(p []byte) (int, error) {
	n, err := r.body.Read(p)
	r.m.read.Add(float64(n))
	if err != nil && !errors.Is(err, io.EOF) {
		r.err = err
	}
	return n, err
}

func (r *measuredReader) Close() error {
	if !r.closed {
		r.closed = true
		_ = r.m.count("get", r.err)
	}
	return r.body.Close()
}

// countedSource counts the bytes that leave a Put's source.
type countedSource struct {
	r     io.Reader
	bytes prometheus.Counter
}

func (c countedSource) Read(p []byte) (int, error) {
	n, err := c.r.Read(p)
	c.bytes.Add(float64(n))
	return n, err
}

// WriteTo keeps the source's own WriteTo free of copies.
func (c countedSource) WriteTo(w io.Writer) (int64, error) {
	return io.Copy(countedWriter{w, c.bytes}, c.r)
}

type countedWriter struct {
	w     io.Writer
	bytes prometheus.Counter
}

func (c countedWriter) Write(p []byte) (int, error) {
	c.bytes.Add(float64(len(p)))
	return c.w.Write(p)
}
