package local

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"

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
