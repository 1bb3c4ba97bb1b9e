package archive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/tierd-io/tierd/internal/panics"
)

// stallLimit ends a request that makes no progress, should the store's own
// deadlines fail to. Every reader of its chunks would otherwise wait for ever.
const stallLimit = 2 * time.Minute

var errStalled = fmt.Errorf("the store sent nothing for %s", stallLimit)

// fetch finishes neighbouring slots of one segment: from the disk cache where it
// has them, and each run of the others with one request.
func (r *reader) fetch(slots []*slot) {
	done := 0
	deliver := func(sealed []byte) {
		s := slots[done]
		r.finish(s, sealed, nil)
		if done++; s.opensInPlace() {
			_, _ = r.decoded(s) // while it is in this core's cache; its reader meets the error again
		}
	}
	err := panics.Catch(func() error {
		if first := slots[0]; !first.guessed { // the others have their room on the ahead shelf
			size := min(int64(first.seg.Chunks[first.n].Stored), demandMemory)
			if err := r.demand.Acquire(r.ctx, size); err != nil {
				return err
			}
			defer r.demand.Release(size)
		}
		for done < len(slots) {
			rest := slots[done:]
			if sealed := r.disk.get(rest[0].seg, rest[0].n); sealed != nil {
				rest[0].fromDisk = true
				deliver(sealed)
				continue
			}
			if i := slices.IndexFunc(rest[1:], func(s *slot) bool { return r.disk.has(s.key()) }); i >= 0 {
				rest = rest[:i+1]
			}
			if err := r.request(rest[0].seg, rest[0].n, len(rest), deliver); err != nil {
				return err
			}
		}
		return nil
	})
	for _, s := range slots[done:] {
		r.finish(s, nil, err)
	}
}

// request reads count chunks in one range, and delivers each as it arrives.
func (r *reader) request(seg *openSegment, first, count int, deliver func([]byte)) error {
	ctx, cancel := context.WithCancelCause(r.ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(stallLimit, func() { cancel(errStalled) })
	defer watchdog.Stop()

	key, chunks := r.archive.dataKey(seg.partition, seg.Segment), seg.Chunks[first:first+count]
	start, last := chunks[0].Position, chunks[count-1]
	end := last.Position + int64(last.Stored)
	r.metrics.requests.Add(1)
	body, err := r.store.GetRange(ctx, key, start, end-start)
	if err != nil {
		return r.explain(ctx, key, end, err)
	}
	defer body.Close()
	for i, c := range chunks {
		sealed := make([]byte, c.Stored)
		if _, err := io.ReadFull(watched{body, watchdog}, sealed); err != nil {
			return r.explain(ctx, key, end, err)
		}
		r.metrics.fetchedBytes.Add(int64(c.Stored))
		r.disk.put(seg, first+i, sealed)
		deliver(sealed)
	}
	return nil
}

// explain tells a short object from a broken connection, which look the same.
func (r *reader) explain(ctx context.Context, key string, end int64, err error) error {
	if r.ctx.Err() == nil {
		r.metrics.failures.Add(1)
	}
	if cause := context.Cause(ctx); cause != nil {
		return at(key, cause)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		if obj, statErr := r.store.Stat(ctx, key); statErr == nil && obj.Size < end {
			return at(key, damaged("it is cut after %d bytes", obj.Size))
		}
		// Callers take io.EOF for the end of a segment.
		return fmt.Errorf("%s: the reply ended early: %v", key, err) //nolint:errorlint // see above
	}
	return at(key, err)
}

// watched puts off a watchdog at each read.
type watched struct {
	io.Reader
	watchdog *time.Timer
}

func (w watched) Read(p []byte) (int, error) {
	w.watchdog.Reset(stallLimit)
	return w.Reader.Read(p)
}
