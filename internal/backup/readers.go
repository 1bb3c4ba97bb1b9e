package backup

import (
	"cmp"
	"context"
	"errors"
	"io"

	"golang.org/x/time/rate"

	"github.com/tierd-io/tierd/internal/batch"
)

// meterStep is the most that is read at once.
const meterStep = 1 << 20

type meter struct {
	progress func(int64)
	limit    *rate.Limiter
}

type meteredReader struct {
	ctx context.Context
	src io.Reader
	meter
}

func (m meteredReader) Read(p []byte) (int, error) {
	n, err := m.src.Read(p[:min(len(p), meterStep)])
	m.progress(int64(n))
	return n, cmp.Or(m.limit.WaitN(m.ctx, n), err)
}

var errNotPlain = errors.New("the log has a transaction or a fault")

// plainReader passes batches on, and fails with errNotPlain before the records
// of one that belongs to a transaction. It gives that for its source's errors too.
type plainReader struct {
	src io.Reader
	// header is the start of the next batch, and body what is left of the last.
	header []byte
	body   int
}

func (r *plainReader) Read(p []byte) (int, error) {
	n, err := r.src.Read(p)
	if err != nil && err != io.EOF {
		return 0, errNotPlain
	}
	rest := p[:n]
	for len(rest) > r.body {
		rest, r.body = rest[r.body:], 0
		part := min(batch.HeaderSize-len(r.header), len(rest))
		r.header, rest = append(r.header, rest[:part]...), rest[part:]
		if len(r.header) == batch.HeaderSize {
			h, err := batch.ParseHeader(r.header)
			if err != nil || h.Transactional() || h.Control() {
				return 0, errNotPlain
			}
			r.header, r.body = r.header[:0], h.Size()-batch.HeaderSize
		}
	}
	r.body -= len(rest)
	return n, err
}
