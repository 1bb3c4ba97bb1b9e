package local

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"

	"github.com/tierd-io/tierd/internal/batch"
	"github.com/tierd-io/tierd/metadata"
)

// A .txnindex entry is an int16 version and four int64: producer ID, first
// offset, the marker's offset, and the last stable offset after the abort.
// A follower appends many batches at once, so there the stable offset can be
// the start of a transaction that comes after the marker.
const txnEntrySize = 34

type txnEntry struct {
	metadata.Abort
	stable int64
}

var errRebuilding = errors.New("the broker is rebuilding this index; if it is not, delete the segment's .index file while the broker is stopped")

// Aborts returns the aborted transactions that touch r, in the order of their
// markers, from the broker's transaction indexes. The answer is complete only
// if r lies below the last stable offset.
func (p Partition) Aborts(r metadata.Range) ([]metadata.Abort, error) {
	entries, err := p.list()
	if err != nil {
		return nil, err
	}
	segments := p.names(entries)
	segments = segments[max(slices.IndexFunc(segments, func(s Segment) bool { return s.active() || s.Next > r.Start }), 0):]
	if len(segments) == 0 || segments[0].Base > r.Start {
		return nil, fmt.Errorf("%s no longer holds offset %d, so the aborts of %s are unknown", p.Path(), r.Start, r)
	}
	indexes := map[int64]fs.DirEntry{}
	for _, entry := range entries {
		if base, ok := baseOf(entry.Name(), txnIndexSuffix); ok {
			indexes[base] = entry
		} else if _, ok := baseOf(entry.Name(), txnIndexSuffix+".swap"); ok {
			return nil, p.Dir.explain(p.file(entry.Name()), errRebuilding)
		}
	}
	aborts, err := collectAborts(segments, indexes, r)
	if err != nil {
		return nil, err
	}
	// The broker deletes oldest first, and a log before its indexes: if this one is still there, the listing lacked none.
	if _, err := fs.Stat(p.Dir.FS, segments[0].file(logSuffix)); err != nil {
		return nil, p.Dir.explain(segments[0].file(logSuffix), err)
	}
	return aborts, nil
}

func collectAborts(segments []Segment, indexes map[int64]fs.DirEntry, r metadata.Range) (aborts []metadata.Abort, _ error) {
	for _, s := range segments {
		listed, ok := indexes[s.Base]
		if !ok {
			continue
		}
		entries, err := s.readTxnIndex(listed)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			// Older brokers also index a marker that aborts no batch.
			if entry.First < entry.Last && entry.Touches(r) {
				aborts = append(aborts, entry.Abort)
			}
			// Reading on is always right, so only a stable offset that the entry itself bears out ends the search.
			if entry.stable >= r.End && entry.stable-1 <= entry.Last {
				return aborts, nil
			}
		}
	}
	return aborts, nil
}

func (s Segment) readTxnIndex(listed fs.DirEntry) ([]txnEntry, error) {
	dir, name := s.Partition.Dir, s.file(txnIndexSuffix)
	before, err := listed.Info()
	if err != nil {
		return nil, dir.explain(name, err)
	}
	entries, err := parseFile(dir, name, func(raw []byte) ([]txnEntry, error) { return parseTxnIndex(raw, s.Base) })
	if err != nil {
		return nil, err
	}
	expected := int(before.Size() / txnEntrySize)
	rebuilding := len(entries) < expected || len(entries) > expected && !s.active()
	if len(entries) == 0 {
		// A truncation leaves an empty index too; the batches tell which it is.
		found, _, err := ScanTransactions([]Segment{s}, metadata.Range{Start: s.Base, End: math.MaxInt64})
		if err != nil {
			return nil, err
		}
		rebuilding = rebuilding || len(found) > 0
	}
	if rebuilding {
		return nil, dir.explain(name, errRebuilding)
	}
	return entries, nil
}

func parseTxnIndex(raw []byte, base int64) ([]txnEntry, error) {
	entries := make([]txnEntry, 0, len(raw)/txnEntrySize)
	for lowest := base; len(raw) >= txnEntrySize; raw = raw[txnEntrySize:] {
		field := func(i int) int64 { return int64(binary.BigEndian.Uint64(raw[2+8*i:])) }
		e := txnEntry{metadata.Abort{ProducerID: field(0), First: field(1), Last: field(2)}, field(3)}
		if version := binary.BigEndian.Uint16(raw); version != 0 {
			return nil, fmt.Errorf("entry %d has the unknown version %d", len(entries), version)
		}
		if e.ProducerID < 0 || e.First < 0 || e.First > e.Last || e.Last < lowest {
			return nil, fmt.Errorf("entry %d is impossible: producer %d, offsets %d..%d, stable offset %d", len(entries), e.ProducerID, e.First, e.Last, e.stable)
		}
		entries, lowest = append(entries, e), e.Last
	}
	return entries, nil
}

// ScanTransactions works out from the batches in r, with no index and no
// broker, which transactions were aborted and below which offset all are
// decided. That offset is r.Start or the border of a batch or file. A
// transaction that began below r counts from its first batch in r. With an
// error, both results hold for the batches before the fault.
func ScanTransactions(segments []Segment, r metadata.Range) (aborts []metadata.Abort, stable int64, err error) {
	scan := txnScan{want: r, reached: r.Start, open: map[int64]int64{}}
	for _, s := range segments {
		if s.Base < r.End && (s.active() || s.Next > r.Start) && err == nil {
			err = scan.segment(s)
		}
	}
	stable = scan.reached
	for _, first := range scan.open {
		stable = min(stable, max(first, r.Start))
	}
	return scan.aborts, stable, err
}

type txnScan struct {
	want    metadata.Range
	reached int64
	open    map[int64]int64 // first offsets by producer ID
	aborts  []metadata.Abort
}

func (t *txnScan) segment(s Segment) error {
	w, err := s.walk()
	if err != nil {
		return err
	}
	defer w.close()
	w.skipToward(t.want.Start)
	for w.next < t.want.End {
		h, err := w.step()
		if ignoreEOF(err) != nil {
			return err
		}
		if err != nil || h.LastOffset() >= t.want.End {
			if err != nil && s.Next <= t.want.End {
				t.reached = max(t.reached, s.Next)
			}
			break
		}
		if h.LastOffset() >= t.want.Start {
			if err := t.batch(w, h); err != nil {
				return err
			}
			t.reached = w.next
		}
	}
	return nil
}

func (t *txnScan) batch(w *walker, h batch.Header) error {
	first, open := t.open[h.ProducerID]
	if !h.Control() {
		if h.Transactional() && h.RecordCount > 0 && !open {
			t.open[h.ProducerID] = h.BaseOffset
		}
		return nil
	}
	raw, err := w.log.slice(w.pos-int64(h.Size()), h.Size())
	if err != nil {
		return err
	}
	if _, err := batch.Check(raw); err != nil {
		return w.damaged("%w", err)
	}
	marker, err := batch.Batch{Header: h, Bytes: raw}.Marker()
	switch {
	case errors.Is(err, batch.ErrNoMarker):
	case err != nil:
		return w.damaged("%w", err)
	case marker == batch.Abort && open:
		t.aborts = append(t.aborts, metadata.Abort{ProducerID: h.ProducerID, First: first, Last: h.BaseOffset})
		delete(t.open, h.ProducerID)
	case marker == batch.Commit:
		delete(t.open, h.ProducerID)
	}
	return nil
}
