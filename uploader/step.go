package uploader

import (
	"fmt"

	"github.com/tierd-io/tierd/metadata"
)

// action is a kind of step. Its value labels the errors metric.
type action string

const (
	record  action = "record"  // write a note to the store, then to the log
	settle  action = "settle"  // adopt an attempt if it is whole, else abandon it
	remove  action = "remove"  // delete segments' objects and records
	replace action = "replace" // delete a broken segment that others have replaced
	expire  action = "expire"  // raise the floor
	trim    action = "trim"    // delete archived records from the broker
	copying action = "copy"    // archive offsets of one file
	prune   action = "prune"   // delete notes that say nothing any more
	audit   action = "audit"   // compare the store's listing with the catalog
)

// step is one thing to do to a partition.
type step struct {
	action   action
	notes    []metadata.Note     // record, expire, prune
	segments []*metadata.Segment // settle, remove, replace
	offsets  metadata.Range      // copy, trim
	due      int64               // trim: where retention would have it end
	file     file                // copy
}

func (s step) String() string {
	switch s.action {
	case record:
		if gap := s.notes[0].Gap; gap != nil {
			return fmt.Sprintf("record the gap %s", gap)
		}
		return fmt.Sprintf("record the %s", s.notes[0].Kind())
	case expire:
		return fmt.Sprintf("expire the archive below offset %d", s.notes[0].Floor.Offset)
	case prune:
		return fmt.Sprintf("prune %d notes", len(s.notes))
	case copying, trim:
		return fmt.Sprintf("%s offsets %s", s.action, s.offsets)
	case audit:
		return "compare the store with the catalog"
	default:
		if more := len(s.segments) - 1; more > 0 {
			return fmt.Sprintf("%s %s and %d more", s.action, s.segments[0], more)
		}
		return fmt.Sprintf("%s %s", s.action, s.segments[0])
	}
}
