package chunking

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/tierd-io/tierd/internal/batch"
	"github.com/tierd-io/tierd/internal/panics"
)

const (
	// Compression is tried on a chunk of which at least a part in minPlain is
	// batches that the producer did not compress, and kept if it saves a part
	// in minSaving.
	minPlain  = 8
	minSaving = 32

	// patience is how long a stream's reader waits for memory that other streams
	// hold. Their readers may hang, or wait for something that this one holds.
	patience = 100 * time.Millisecond
)

// Stream is the sealed chunks of one source, end to end. Close it when done.
type Stream struct {
	cutter cutter
	seal   func(dst, chunk []byte, n int) []byte
	ctx    context.Context
	cancel context.CancelFunc
	// queue has the jobs in order. The last job closes it.
	queue chan *job

	mu      sync.Mutex
	current *job
	chunks  []Chunk
	stored  int64
	// err is io.EOF once the whole stream has been read.
	err error
}

// job is one chunk on its way through a stream.
type job struct {
	Chunk
	buffer
	// plain counts the bytes of uncompressed batches.
	plain int
	// patience is how long the job waits for memory. hurry ends it.
	patience context.Context
	hurry    context.CancelFunc
	// sealed, what is left to read of it, and err are set before done is closed.
	sealed []byte
	err    error
	done   chan struct{}
}

// Cut starts to read src, which holds whole batches in rising order. Errors of
// src end the stream as they are.
func (c *Chunker) Cut(ctx context.Context, src io.Reader, hooks Hooks) *Stream {
	s := &Stream{cutter: cutter{Chunker: c, src: src, accept: hooks.Accept}, seal: hooks.Seal, queue: make(chan *job, c.window)}
	s.ctx, s.cancel = context.WithCancel(ctx)
	go s.work(0)
	return s
}

// work reads chunk n, hands the source to the next goroutine, and finishes the
// chunk while it is still in this core's cache.
func (s *Stream) work(n int) {
	j := &job{done: make(chan struct{})}
	j.patience, j.hurry = context.WithCancel(s.ctx)
	defer j.hurry()
	defer close(j.done)
	s.queue <- j
	j.err = panics.Catch(func() error { return s.cutter.cut(s.ctx, j) })
	if j.err != nil || s.cutter.done() {
		close(s.queue)
	} else {
		go s.work(n + 1)
	}
	if j.err == nil && j.Size > 0 {
		j.err = panics.Catch(func() error { return s.finish(j, n) })
	}
}

func (s *Stream) finish(j *job, n int) error {
	c, chunk := s.cutter.Chunker, j.bytes[:j.Size]
	compress := c.codec != None && j.plain >= j.Size/minPlain
	for rest := chunk; len(rest) > 0; {
		h, err := batch.Check(rest)
		if err != nil {
			return fmt.Errorf("%w: %w", ErrBadBatch, err)
		}
		if compress {
			mask(rest[:h.Size()]) // while the check has left it in the nearest cache
		}
		rest = rest[h.Size():]
	}
	j.Codec = None
	if compress {
		if err := c.encoding.Acquire(s.ctx, 1); err != nil {
			return err
		}
		defer c.encoding.Release(1)
		e := cmp.Or(encoders.get(encoderSize), new(encoder))
		defer e.release()
		compressed, err := e.encode(c.codec, chunk)
		if err != nil {
			return err
		}
		if len(compressed) < j.Size-j.Size/minSaving {
			j.Codec, chunk = c.codec, compressed
		} else {
			mask(chunk)
		}
	}
	j.sealed = s.seal(j.bytes[:0], chunk, n)
	j.Stored = len(j.sealed)
	return nil
}

// advance waits until the current job has bytes to read, or the stream has ended.
func (s *Stream) advance() error {
	for s.err == nil && (s.current == nil || len(s.current.sealed) == 0) {
		s.drop()
		if s.current = <-s.queue; s.current == nil {
			s.err = io.EOF
			break
		}
		j := s.current
		timer := time.AfterFunc(patience, j.hurry)
		<-j.done
		timer.Stop()
		if s.err = j.err; s.err == nil && j.Size > 0 {
			j.Position = s.stored
			s.stored += int64(j.Stored)
			s.chunks = append(s.chunks, j.Chunk)
		}
	}
	return s.err
}

func (s *Stream) drop() {
	if s.current != nil {
		<-s.current.done
		s.cutter.release(&s.current.buffer)
		s.current = nil
	}
}

// Read implements [io.Reader].
func (s *Stream) Read(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.advance(); err != nil {
		return 0, err
	}
	n := copy(p, s.current.sealed)
	s.current.sealed = s.current.sealed[n:]
	return n, nil
}

// WriteTo implements [io.WriterTo]. It writes each chunk from its own buffer.
func (s *Stream) WriteTo(w io.Writer) (total int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.advance() == nil {
		n, err := w.Write(s.current.sealed)
		s.current.sealed = s.current.sealed[n:]
		if total += int64(n); err != nil {
			return total, err
		}
		if len(s.current.sealed) > 0 {
			return total, io.ErrShortWrite
		}
	}
	if s.err == io.EOF { //nolint:errorlint // a wrapped EOF is a failure
		return total, nil
	}
	return total, s.err
}

// Close stops the stream, and returns once its source is no longer being read.
// It returns the chunks if the stream was read to its end. Otherwise it returns
// the error that its reader met, or [io.ErrClosedPipe] if there was none.
func (s *Stream) Close() ([]Chunk, error) {
	s.cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drop()
	for s.current = range s.queue {
		s.drop()
	}
	if s.err == nil {
		s.err = io.ErrClosedPipe
	}
	if s.err != io.EOF { //nolint:errorlint // a wrapped EOF is a failure
		return nil, s.err
	}
	return s.chunks, nil
}
