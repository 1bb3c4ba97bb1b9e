package local

import (
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/tierd-io/tierd/metadata"
)

// Open returns the bytes of the whole batches from the one that holds or
// follows r.Start to the last one below r.End. r must lie between Base and Next.
//
// The reader gives [io.EOF] only if the file holds no other batch in r. It
// fails if the file is cut, damaged or truncated before r.End, if a batch
// straddles r.End, or if an active segment has no batch that ends at r.End.
// It checks how batches are framed and ordered; their CRCs are left to the caller.
//
// On Linux, pages that were not cached before are dropped from the page cache.
func (s Segment) Open(r metadata.Range) (io.ReadCloser, error) {
	if r.Empty() || r.Start < s.Base || !s.active() && r.End > s.Next {
		return nil, fmt.Errorf("%s cannot hold offsets %s", s.Partition.Dir.path(s.file(logSuffix)), r)
	}
	w, err := s.walk()
	if err != nil {
		return nil, err
	}
	in := &reader{w: w, want: r}
	w.skipToward(r.Start)
	for in.err == nil && w.next <= r.Start {
		in.pos = w.pos
		in.advance()
	}
	if w.next <= r.Start {
		in.pos = in.approved
	}
	if ignoreEOF(in.err) != nil {
		w.close()
		return nil, in.err
	}
	w.readAhead()
	return in, nil
}

// reader hands out only bytes of batches that its walker has approved.
type reader struct {
	w    *walker
	want metadata.Range
	// The bytes from pos to approved are yet to be handed out; then comes err, if it is set.
	pos, approved int64
	err           error
	closed        bool
}

// advance approves one more batch or sets err, or both if that batch is the last.
func (r *reader) advance() {
	w, before := r.w, r.w.place
	r.approved = before.pos
	h, err := w.step()
	active := w.segment.active()
	switch {
	case errors.Is(err, io.EOF) && active && w.pos < w.log.size:
		err = w.damaged("no whole batch follows")
	case errors.Is(err, io.EOF) && active:
		err = w.fault("the file ends")
	case err != nil:
	case h.LastOffset() < r.want.End:
		if err = r.checkRest(); ignoreEOF(err) == nil {
			r.approved = before.pos + int64(h.Size())
		}
	case h.BaseOffset >= r.want.End && !active:
		w.place, err = before, io.EOF
	default:
		w.place = before
		err = w.fault("the next batch is %d..%d, and none ends at %d", h.BaseOffset, h.LastOffset(), r.want.Last())
		if h.BaseOffset > before.next {
			err = fmt.Errorf("%w; its offset may be %w", err, ErrDamaged)
		}
	}
	if r.err = err; ignoreEOF(err) != nil {
		r.err = fmt.Errorf("read offsets %s: %w", r.want, err)
	}
}

// checkRest returns [io.EOF] if the range is complete, and nil if it is not.
func (r *reader) checkRest() error {
	switch w := r.w; {
	case w.next < r.want.End:
		return nil
	case w.next == w.segment.Next:
		_, err := w.step() // no batch can be valid here
		return err
	}
	return io.EOF
}

// Read implements [io.Reader].
func (r *reader) Read(p []byte) (int, error) {
	w := r.w
	switch {
	case r.closed:
		return 0, fs.ErrClosed
	case r.err == nil && r.pos == r.approved:
		r.advance()
	}
	limit := w.log.size
	if r.err != nil {
		limit = r.approved
	}
	if r.pos == limit {
		return 0, r.err
	}
	p = p[:min(int64(len(p)), limit-r.pos)]
	if err := w.log.read(p, r.pos); err != nil {
		r.approved, r.err = r.pos, fmt.Errorf("read offsets %s from byte %d: %w", r.want, r.pos, err)
		return 0, r.err
	}
	// The headers are checked in the very bytes that the caller gets.
	for r.err == nil && r.approved < r.pos+int64(len(p)) {
		w.window, w.windowPos = p, r.pos
		r.advance()
	}
	w.window = nil
	n := min(int64(len(p)), r.approved-r.pos)
	r.pos += n
	return int(n), nil
}

// Close implements [io.Closer].
func (r *reader) Close() error {
	if !r.closed {
		r.closed = true
		r.w.close()
	}
	return nil
}
