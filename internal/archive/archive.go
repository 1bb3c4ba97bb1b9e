// Package archive writes and reads tierd's format in a store: segments, notes,
// keys and the root. docs/format.md describes it.
package archive

import (
	"errors"
	"fmt"
	"net/url"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/tierd-io/tierd/backend"
	"github.com/tierd-io/tierd/chunking"
	"github.com/tierd-io/tierd/crypto"
	"github.com/tierd-io/tierd/metadata"
)

// Errors are wrapped. One that is none of these is the store's trouble, and may pass.
var (
	// ErrMissing means that an object is definitely absent.
	ErrMissing = errors.New("missing from the store")
	// ErrDamaged means that an object is flipped, cut, short or not what its name says.
	ErrDamaged = crypto.ErrDamaged
	// ErrKey means that a keyring key is lacking or wrong.
	ErrKey = crypto.ErrKey
	// ErrVersion means that an object has an unknown version or feature.
	ErrVersion = crypto.ErrVersion
	// ErrSource means that the batches given to PutData are damaged or do not fit the plan.
	ErrSource = chunking.ErrBadBatch
	// ErrNotArchived means that no piece of the layout holds an offset.
	ErrNotArchived = errors.New("not in the archive")
	// ErrNoRoot means that the store definitely has no root for the cluster.
	ErrNoRoot = errors.New("the store holds no archive of this cluster")
	// ErrRootConflict means that the store has, or would get, roots that exclude each other.
	ErrRootConflict = errors.New("two archives cannot share one place")
)

// Options configure an [Archive]. Zero values give defaults.
type Options struct {
	// Keyring returns the current keyring. It may be nil, or return nil.
	Keyring func() *crypto.Keyring
	// Encrypt applies to new segments. Both kinds are always read.
	Encrypt     bool
	Compression chunking.Codec
	ChunkSize   int
	// MemoryBytes bounds the buffers of all running PutData calls together.
	MemoryBytes int64
	Cache       CacheOptions
	Logger      *zap.Logger
	Registerer  prometheus.Registerer
}

// CacheOptions configure [Archive.Read]. The zero value keeps nothing, reads
// nothing ahead and has no limit on speed.
type CacheOptions struct {
	// MemoryBytes bounds the chunks in memory, those read ahead included.
	MemoryBytes int64
	// Dir holds up to DiskBytes of chunks, as they are in the store.
	Dir       string
	DiskBytes int64
	// PrefetchBytes is how far a sequential reader is read ahead, in stored bytes.
	PrefetchBytes int64
	// FetchBytesPerSecond limits the chunks that all readers take from the store.
	FetchBytesPerSecond int64
}

// Archive is one cluster's part of a store. It is safe for concurrent use.
type Archive struct {
	store backend.Store
	// prefix is the cluster's directory, with its slash.
	prefix  string
	encrypt bool
	chunker *chunking.Chunker
	keys    keyCache
	reader  *reader
	// registry is nil if there is none.
	registry prometheus.Registerer
}

// New returns the archive of a cluster. It does not touch the store.
func New(store backend.Store, cluster string, opts Options) (*Archive, error) {
	if cluster == "" || cluster[0] == '.' {
		return nil, fmt.Errorf("the cluster ID %q is empty or starts with a dot", cluster)
	}
	chunker, err := chunking.New(chunking.Options{Codec: opts.Compression, ChunkSize: opts.ChunkSize, MemoryBytes: opts.MemoryBytes})
	if err != nil {
		return nil, err
	}
	a := &Archive{store: store, prefix: url.QueryEscape(cluster) + "/", encrypt: opts.Encrypt, chunker: chunker}
	a.keys.source = opts.Keyring
	if a.reader, err = newSharedReader(a, opts); err != nil {
		return nil, err
	}
	if a.registry = opts.Registerer; a.registry != nil {
		if err := a.registry.Register(collector{a.reader}); err != nil {
			return nil, err
		}
	}
	return a, nil
}

// Close ends the reads that are under way, and withdraws the metrics. It leaves
// the store open.
func (a *Archive) Close() {
	a.reader.close()
	if a.registry != nil {
		a.registry.Unregister(collector{a.reader})
	}
}

// about names the partition and segment in an error, if there is one.
func about(p metadata.Partition, s *metadata.Segment, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %s: %w", p, s, err)
}

// unreadable reports whether err is a lasting fault of an object, which no
// retry mends, as opposed to the store's trouble.
func unreadable(err error) bool {
	return errors.Is(err, ErrMissing) || errors.Is(err, ErrDamaged) || errors.Is(err, ErrKey) || errors.Is(err, ErrVersion)
}
