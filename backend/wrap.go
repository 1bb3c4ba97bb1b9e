package backend

import (
	"bytes"
	"context"
	"io"
	"iter"
)

// wrapper passes every call to the store inside.
type wrapper struct{ Store }

func (w wrapper) Unfinished(ctx context.Context, dir string) iter.Seq2[string, error] {
	if s, ok := w.Store.(Sweeper); ok {
		return s.Unfinished(ctx, dir)
	}
	return func(func(string, error) bool) {}
}

// observe returns src with see told of the bytes that leave it. It keeps what
// stores exploit: a *bytes.Reader stays one, and WriteTo stays free of copies.
func observe(src io.Reader, see func(n int) error) (io.Reader, error) {
	if r, ok := src.(*bytes.Reader); ok {
		return r, see(r.Len())
	}
	return observedSource{observedReader{src, see}}, nil
}

type observedReader struct {
	r   io.Reader
	see func(n int) error
}

func (o observedReader) Read(p []byte) (int, error) {
	n, err := o.r.Read(p)
	if err := o.see(n); err != nil {
		return n, err
	}
	return n, err
}

type observedSource struct{ observedReader }

func (o observedSource) WriteTo(w io.Writer) (int64, error) {
	return io.Copy(observedWriter{w, o.see}, o.r)
}

type observedWriter struct {
	w   io.Writer
	see func(n int) error
}

func (o observedWriter) Write(p []byte) (int, error) {
	if err := o.see(len(p)); err != nil {
		return 0, err
	}
	return o.w.Write(p)
}
