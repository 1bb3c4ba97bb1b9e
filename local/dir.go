// Package local reads the log directories of a Kafka broker, which may be
// running. It never writes or locks there, and only the reader that
// [Segment.Open] returns holds a file beyond one call.
package local

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/magiconair/properties"

	"github.com/tierd-io/tierd/metadata"
)

// ErrDamaged is wrapped by every error about a file whose content is not what
// a broker writes.
var ErrDamaged = errors.New("damaged")

// Dir is one of a broker's log.dirs. Files are read through FS, and must
// implement [io.ReaderAt]; Path names them in errors.
type Dir struct {
	Path string
	FS   fs.FS
}

// OpenDir returns the directory at path, without looking at it.
func OpenDir(path string) Dir { return Dir{path, os.DirFS(path)} }

// Identity says whose directory it is.
type Identity struct {
	// ClusterID is empty if the broker is too old to record one.
	ClusterID string
	NodeID    int32
}

// Identity reads meta.properties. The error wraps [fs.ErrNotExist] if the
// directory has not been formatted.
func (d Dir) Identity() (Identity, error) { return parseFile(d, "meta.properties", parseIdentity) }

func parseIdentity(text []byte) (Identity, error) {
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	props, err := loader.LoadBytes(text)
	if err != nil {
		return Identity{}, err
	}
	values := props.Map()
	node, err := strconv.ParseInt(strings.TrimSpace(cmp.Or(values["node.id"], values["broker.id"])), 10, 32)
	if err != nil {
		return Identity{}, errors.New("neither node.id nor broker.id is a number")
	}
	return Identity{strings.TrimSpace(values["cluster.id"]), int32(node)}, nil
}

// Partitions lists the current replicas in the directory, without those that
// are deleted, stray or still being moved in, and without the KRaft log.
func (d Dir) Partitions() ([]Partition, error) {
	entries, err := fs.ReadDir(d.FS, ".")
	if err != nil {
		return nil, d.explain(".", err)
	}
	var partitions []Partition
	for _, entry := range entries {
		topic, index, ok := splitPartition(entry.Name())
		if ok && entry.Type()&(fs.ModeDir|fs.ModeSymlink) != 0 {
			partitions = append(partitions, Partition{d, topic, index})
		}
	}
	return partitions, nil
}

// splitPartition relies on the broker's other directories ending in a word.
func splitPartition(name string) (topic string, index int32, ok bool) {
	hyphen := strings.LastIndexByte(name, '-')
	if hyphen < 1 {
		return "", 0, false
	}
	topic, digits := name[:hyphen], name[hyphen+1:]
	n, err := strconv.ParseInt(digits, 10, 32)
	return topic, int32(n), err == nil && strconv.FormatInt(n, 10) == digits && topic != "__cluster_metadata"
}

// Usage returns the bytes used on the directory's file system, and those plus
// the bytes that are still free to ordinary users.
func (d Dir) Usage() (used, total int64, err error) {
	used, free, err := diskSpace(d.Path)
	if err != nil {
		return 0, 0, d.explain(".", err)
	}
	return used, used + free, nil
}

func (d Dir) path(name string) string { return filepath.Join(d.Path, filepath.FromSlash(name)) }

// explain names the file in full, where an [fs.FS] gives only its last part.
func (d Dir) explain(name string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return &fs.PathError{Op: "read", Path: d.path(name), Err: err}
}

func parseFile[T any](d Dir, name string, parse func([]byte) (T, error)) (T, error) {
	var none T
	content, err := fs.ReadFile(d.FS, name)
	if err != nil {
		return none, d.explain(name, err)
	}
	value, err := parse(content)
	if err != nil {
		return none, fmt.Errorf("%s is %w: %w", d.path(name), ErrDamaged, err)
	}
	return value, nil
}

// Partition is the directory of one replica.
type Partition struct {
	Dir   Dir
	Topic string
	Index int32
}

// Path returns where the directory is.
func (p Partition) Path() string { return p.Dir.path(p.name()) }

func (p Partition) name() string { return p.Topic + "-" + strconv.Itoa(int(p.Index)) }

func (p Partition) file(name string) string { return path.Join(p.name(), name) }

// Modified returns when one of the partition's files was last made, replaced or removed.
func (p Partition) Modified() (time.Time, error) {
	info, err := fs.Stat(p.Dir.FS, p.name())
	if err != nil {
		return time.Time{}, p.Dir.explain(p.name(), err)
	}
	return info.ModTime(), nil
}

// TopicID reads partition.metadata. The error wraps [fs.ErrNotExist] if there
// is no such file, as on older brokers.
func (p Partition) TopicID() (metadata.ID, error) {
	return parseFile(p.Dir, p.file("partition.metadata"), parseTopicID)
}

func parseTopicID(text []byte) (metadata.ID, error) {
	words := strings.Fields(string(text))
	if len(words) < 4 || words[0] != "version:" || words[1] != "0" || words[2] != "topic_id:" {
		return metadata.ID{}, errors.New("it does not give version 0 and a topic_id")
	}
	return metadata.ParseID(words[3])
}
