package archive

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/tierd-io/tierd/metadata"
)

// NoteRef names a note in the store.
type NoteRef struct {
	ID  metadata.ID
	Key string
}

type noteHeader struct {
	metadata.Partition
	Note metadata.Note `json:"note"`
}

// RefOf returns the name that a note has in the store.
func (a *Archive) RefOf(p metadata.Partition, n metadata.Note) NoteRef {
	return NoteRef{n.ID, a.partitionDir(p) + noteName(n.LeaderEpoch, n.Counter, n.ID, n.Kind())}
}

// PutNote stores a note.
func (a *Archive) PutNote(ctx context.Context, p metadata.Partition, n metadata.Note) error {
	err := errors.Join(checkPartition(p), n.Validate())
	if err == nil {
		err = putRecord(ctx, a, a.RefOf(p, n).Key, kindNote, noteHeader{p, n})
	}
	return aboutNote(p, err)
}

// ReadNote reads a note.
func (a *Archive) ReadNote(ctx context.Context, p metadata.Partition, ref NoteRef) (metadata.Note, error) {
	h, err := getRecord[noteHeader](ctx, a, ref.Key, kindNote)
	if err == nil {
		err = at(ref.Key, a.checkNote(h, p, ref))
	}
	if err != nil {
		return metadata.Note{}, aboutNote(p, err)
	}
	return h.Note, nil
}

func (a *Archive) checkNote(h noteHeader, p metadata.Partition, ref NoteRef) error {
	switch kind := metadata.NoteKind(ref.Key[strings.LastIndexByte(ref.Key, '.')+1:]); kind {
	case metadata.HistoryNote, metadata.FloorNote, metadata.GapNote, metadata.TopicNote:
	default:
		return fmt.Errorf("%w: a note of the kind %.64q; upgrade tierd", ErrVersion, kind)
	}
	if err := h.Note.Validate(); err != nil {
		return damaged("%v", err)
	}
	if h.Partition != p || a.RefOf(p, h.Note) != ref {
		return errMisnamed
	}
	return nil
}

// DeleteNote removes a note, if it is there.
func (a *Archive) DeleteNote(ctx context.Context, p metadata.Partition, n metadata.Note) error {
	return aboutNote(p, a.store.Delete(ctx, a.RefOf(p, n).Key))
}

func aboutNote(p metadata.Partition, err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, ErrDamaged) {
		return fmt.Errorf("%s: note: %w; put a good copy back, or delete that object, which a daemon writes again if the metadata log has it", p, err)
	}
	return fmt.Errorf("%s: note: %w", p, err)
}
