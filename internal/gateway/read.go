package gateway

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"github.com/tierd-io/tierd/internal/archive"
	"github.com/tierd-io/tierd/internal/batch"
	"github.com/tierd-io/tierd/metadata"
)

const (
	// The most that one reply takes from the archive.
	replyArchiveBytes = 8 << 20
	replyArchiveReads = 16
	// chunkBytes is what a read is taken to hold, however little it sends.
	chunkBytes = 1 << 20

	// grace is how long a reply that has something else to say waits for the
	// archive. A partition that uses it up gets shortGrace until graceEvery has passed.
	grace      = 200 * time.Millisecond
	graceEvery = 2 * time.Second
	shortGrace = 10 * time.Millisecond
	// recently is how old a catch-up may be that ends in OFFSET_OUT_OF_RANGE.
	// It must outlast a client's pause between fetches, or none would count.
	recently = 5 * time.Second
)

// outcome is what became of a partition that the broker found out of range.
type outcome int

const (
	pending     outcome = iota // not read, since the reply has no room
	served                     // from the archive
	outOfRange                 // as the broker said
	unavailable                // the store, the catalog or the broker gave no answer
	damaged                    // the archive cannot give what the catalog lists
	hole                       // no batch lies between the offset and the log start
	tooOld                     // the client's version cannot carry batches
)

var outcomeNames = [...]string{"no_room", "served", "out_of_range", "unavailable", "damaged", "hole", "old_client"}

// read is one partition's part in a merge.
type read struct {
	key    partitionKey
	asked  *kmsg.FetchRequestTopicPartition
	reader *reader
	at     located
	// tooOld says that the fetch is of a version before record batches.
	tooOld bool

	outcome outcome
	// runs are whole batches, and aborts those of their chunks.
	runs    [][]byte
	aborts  []metadata.Abort
	release func()
}

// place decides the reads that the broker's log start is enough to decide.
func (r *read) place(version int16) {
	r.at, r.tooOld = r.reader.at, version < fetchBatches
	switch {
	case r.at == located{}:
		r.outcome = unavailable
	case r.asked.FetchOffset >= r.at.start || r.asked.FetchOffset < 0:
		r.outcome = outOfRange
	case r.tooOld:
		r.reader.asked = time.Now() // it has no use for watermarks
	}
}

// readArchive runs the pending reads that fit the reply, all at once. Reads that
// take too long are left to the cache, where the next fetch finds them.
func (m *merge) readArchive(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan *read, replyArchiveReads)
	running, patience := 0, shortGrace
	room := min(int(m.req.MaxBytes), replyArchiveBytes)
	for _, r := range m.reads {
		if r.outcome != pending {
			continue
		}
		if r.reader.asked.IsZero() {
			r.outcome = unavailable
			continue
		}
		if running == replyArchiveReads || running > 0 && room <= 0 {
			continue
		}
		limit := max(min(int(r.asked.PartitionMaxBytes), room), 0)
		room -= limit
		running++
		if time.Since(r.reader.waited) > graceEvery {
			patience = grace
		}
		go func() {
			m.c.g.read(ctx, r, limit)
			done <- r
		}()
	}
	soon := time.Now().Add(patience)
	timer := time.AfterFunc(patience, cancel)
	defer timer.Stop()
	if len(m.parts) == 0 {
		timer.Reset(max(time.Until(m.deadline), grace))
	}
	for range running {
		r := <-done
		if r.outcome == served {
			r.reader.waited, m.releases = time.Time{}, append(m.releases, r.release)
		} else if patience == grace {
			r.reader.waited = time.Now()
		}
		if r.outcome != unavailable && r.outcome != damaged {
			timer.Reset(time.Until(soon))
		}
	}
}

// read decides r, with about limit bytes of batches if it is served.
func (g *Gateway) read(ctx context.Context, r *read, limit int) {
	err := guard(ctx, func(ctx context.Context) error {
		try := func(since time.Time) error { return g.readBy(ctx, r, limit, since) }
		switch err := try(time.Time{}); {
		case errors.Is(err, archive.ErrNotArchived):
			return try(time.Now().Add(-recently)) // the segment may be new
		case errors.Is(err, archive.ErrMissing):
			return g.retryMissing(ctx, r.at.Partition, try)
		default:
			return err
		}
	})
	report := func(message string) {
		g.log.Error(message, zap.Stringer("partition", r.at.Partition), zap.Int64("offset", r.asked.FetchOffset), zap.Error(err))
	}
	switch {
	case err == nil:
	case errors.Is(err, archive.ErrNotArchived):
		r.outcome = outOfRange
	case isDamage(err):
		r.outcome = damaged
		report("a consumer has reached damage in the archive; run tierd verify --deep")
	default:
		r.outcome = unavailable
		if !errors.Is(err, context.Canceled) {
			report("a consumer is waiting for the archive")
		}
	}
}

// readBy reads by a layout that has caught up with the log since the given time.
func (g *Gateway) readBy(ctx context.Context, r *read, limit int, since time.Time) error {
	layout, err := g.tiers.settle(ctx, r.at, since)
	switch {
	case err != nil:
		return err
	case len(layout.Within(metadata.Range{Start: r.asked.FetchOffset, End: r.asked.FetchOffset + 1})) == 0:
		return archive.ErrNotArchived
	case r.tooOld:
		r.outcome = tooOld
		return nil
	}
	release, err := g.archived.take(ctx, max(limit, chunkBytes))
	if err != nil {
		return err
	}
	defer func() {
		if r.outcome == served {
			r.release = release
		} else {
			release()
		}
	}()
	return g.readChunks(ctx, r, layout, limit)
}

// readChunks stops at the broker's log start: above it the broker's log is the
// truth, and an election may have changed it since the history was recorded.
func (g *Gateway) readChunks(ctx context.Context, r *read, layout *metadata.Layout, limit int) error {
	offset, size := r.asked.FetchOffset, 0
	var first metadata.Piece
	for offset < r.at.start {
		chunk, err := g.opts.Archive.Read(ctx, r.at.Partition, layout, offset)
		if err != nil && size > 0 {
			break // the next fetch starts here, and meets the error itself
		} else if err != nil {
			return err
		}
		run, err := cut(chunk.Batches, limit-size, size == 0, r.at.start)
		if err != nil {
			return fmt.Errorf("%w: %w", archive.ErrDamaged, err)
		}
		if size == 0 && len(run) > 0 {
			first = chunk.Piece
			// With batches in hand, only a chunk that is at hand is worth a wait.
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, shortGrace)
			defer cancel()
		}
		if len(run) > 0 {
			r.runs, size = append(r.runs, run), size+len(run)
			r.aborts = slices.Concat(r.aborts, chunk.Aborts)
		}
		offset = chunk.Offsets.End
		// Two segments may know one abort by different first offsets, so a reply takes from one.
		if len(run) < len(chunk.Batches) || size > 0 && (size >= limit || offset >= first.End) {
			break
		}
	}
	if r.outcome = served; size == 0 {
		r.outcome = hole
	}
	return nil
}

// cut returns the batches at the start of run that begin below end and fit in
// limit bytes. With atLeastOne, the first need not fit. An error comes with the
// batches before it.
func cut(run []byte, limit int, atLeastOne bool, end int64) ([]byte, error) {
	size := 0
	for b, err := range batch.All(run) {
		if err != nil {
			return run[:size], err
		}
		if b.BaseOffset >= end || size+len(b.Bytes) > limit && (size > 0 || !atLeastOne) {
			break
		}
		size += len(b.Bytes)
	}
	return run[:size], nil
}
