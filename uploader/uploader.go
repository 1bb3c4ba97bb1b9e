// Package uploader tiers the partitions of one Kafka broker: it copies decided
// records to a store, trims the broker's log, and expires the archive.
//
// The loop is level-triggered. For each partition it looks at the broker, the
// catalog and the disk; makes a plan, which is a pure function of that; takes
// one step; and looks again.
package uploader

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/tierd-io/tierd/backend"
	"github.com/tierd-io/tierd/chunking"
	"github.com/tierd-io/tierd/crypto"
	"github.com/tierd-io/tierd/internal/archive"
	"github.com/tierd-io/tierd/internal/broker"
	"github.com/tierd-io/tierd/local"
	"github.com/tierd-io/tierd/metadata"
)

// Every wait has a bound, so that one partition's trouble only delays the others.
const (
	requestTimeout = time.Minute
	listTimeout    = 10 * time.Second
	stepTimeout    = 5 * time.Minute
	stallTimeout   = 5 * time.Minute
	giveUpTimeout  = 5 * time.Second

	diskReads = 4  // looks at one log directory at once
	parallel  = 16 // requests to the broker, and steps other than copies, at once

	// soonAfter is the pause before a look that is brought forward, which goes
	// on for at most soonFor. Trouble that lasts is logged every repeatLogAfter.
	soonAfter      = 500 * time.Millisecond
	soonFor        = 5 * time.Second
	repeatLogAfter = 10 * time.Minute
)

// Config sets up an [Uploader]. The first five fields are needed; the zero
// value of any other stands for its default.
type Config struct {
	// LogDirs are the broker's log.dirs.
	LogDirs []string
	// Kafka says how to reach the cluster.
	Kafka []kgo.Opt
	Store backend.Store
	// Catalog follows the metadata log. The uploader decides what it keeps.
	Catalog *metadata.Catalog
	// Keyring returns the current keyring. With NoEncryption it may be nil.
	Keyring      func() *crypto.Keyring
	NoEncryption bool

	Policy *Policy
	// DryRun changes nothing, and does not touch Catalog, which may be nil.
	DryRun bool

	Compression chunking.Codec
	ChunkSize   int
	// Concurrency copies run at once, within MemoryBytes of chunk buffers, and
	// together read at most CopyBytesPerSecond.
	Concurrency        int
	MemoryBytes        int64
	CopyBytesPerSecond int64

	// ScanInterval is the loop's period, and AuditInterval how often the store's
	// listing is compared with the catalog.
	ScanInterval, AuditInterval time.Duration
	// AbandonAfter is how long another sidecar's attempt at the current leader
	// epoch is watched before it is abandoned.
	AbandonAfter time.Duration

	Logger     *zap.Logger
	Registerer prometheus.Registerer
}

// Uploader is the sidecar of one broker.
type Uploader struct {
	cfg      Config
	cluster  cluster
	catalog  *metadata.Catalog
	disks    []*disk
	metrics  *metrics
	throttle *rate.Limiter
	copies   *turns
	requests slots
	steps    slots
	wake     chan struct{}
	passes   sync.WaitGroup
	close    func()

	// A simulation replaces the clock and runs every goroutine in line.
	now    func() time.Time
	inline bool
	watch  func(paths []string)

	// These are set once, before connected closes.
	connected chan struct{}
	archive   *archive.Archive
	clusterID string
	node      int32

	storeTurn sync.Mutex
	scanTurn  sync.Mutex
	kept      map[metadata.Partition]bool
	stewarded []metadata.Partition

	mu          sync.Mutex
	store       storeView
	scanned     time.Time
	scanTrouble error
	workers     map[metadata.Partition]*worker
	byPath      map[string]*worker
	logged      map[string]loggedTrouble
	flushes     chan flushRequest
}

// New returns an uploader that has not yet touched the broker or the store.
// Call [Uploader.Close] when done with it.
func New(cfg Config) (*Uploader, error) {
	switch {
	case len(cfg.LogDirs) == 0:
		return nil, errors.New("uploader: Config.LogDirs is empty")
	case cfg.Store == nil || cfg.Catalog == nil && !cfg.DryRun:
		return nil, errors.New("uploader: Config needs a Store and a Catalog")
	case cfg.Keyring == nil && !cfg.NoEncryption:
		return nil, errors.New("uploader: Config needs a Keyring, or NoEncryption")
	}
	client, err := broker.New(cfg.Kafka)
	if err != nil {
		return nil, fmt.Errorf("uploader: %w", err)
	}
	var dirs []local.Dir
	for _, path := range cfg.LogDirs {
		dirs = append(dirs, local.OpenDir(path))
	}
	u := newUploader(cfg, client, dirs)
	u.close = client.Close
	return u, nil
}

func newUploader(cfg Config, c cluster, dirs []local.Dir) *Uploader {
	cfg.Policy = cmp.Or(cfg.Policy, DefaultPolicy())
	cfg.Logger = cmp.Or(cfg.Logger, zap.NewNop())
	cfg.ScanInterval = cmp.Or(cfg.ScanInterval, 30*time.Second)
	cfg.AuditInterval = cmp.Or(cfg.AuditInterval, time.Hour)
	cfg.AbandonAfter = cmp.Or(cfg.AbandonAfter, 10*time.Minute)
	if cfg.DryRun {
		cfg.Catalog = metadata.NewCatalog(&metadata.MemoryLog{})
	}
	u := &Uploader{
		cfg: cfg, cluster: c, catalog: cfg.Catalog, metrics: newMetrics(cfg.Registerer),
		copies: &turns{free: cmp.Or(cfg.Concurrency, 2)}, requests: make(slots, parallel), steps: make(slots, parallel),
		wake: make(chan struct{}, 1), now: time.Now, watch: func([]string) {}, connected: make(chan struct{}), node: -1,
		store: storeView{trouble: errUnchecked}, scanTrouble: errors.New("the first scan"),
		workers: map[metadata.Partition]*worker{}, logged: map[string]loggedTrouble{}, flushes: make(chan flushRequest),
	}
	u.catalog.Keep(func(metadata.Partition) bool { return false })
	if limit := cfg.CopyBytesPerSecond; limit > 0 {
		const maxBurst = 4 << 20
		u.throttle = rate.NewLimiter(rate.Limit(limit), int(max(min(limit/4, maxBurst), 1)))
	}
	for _, dir := range dirs {
		u.disks = append(u.disks, newDisk(dir))
	}
	return u
}

// Catalog returns the catalog that the uploader keeps up to date: in a dry run
// its own, which it fills from the store.
func (u *Uploader) Catalog() *metadata.Catalog { return u.catalog }

// Close ends the connections to the broker.
func (u *Uploader) Close() { u.close() }

func (u *Uploader) newWorker(p metadata.Partition) *worker {
	return &worker{
		uploader: u, partition: p, log: u.cfg.Logger.WithLazy(zap.Stringer("partition", p)),
		report: report{status: blankStatus(p), logged: map[string]time.Time{}},
	}
}

// spawn runs a pass, which a stop waits for.
func (u *Uploader) spawn(f func()) {
	if u.inline {
		f()
	} else {
		u.passes.Go(f)
	}
}

// detach runs a call that may hang on a dead disk.
func (u *Uploader) detach(f func()) {
	if u.inline {
		f()
	} else {
		go f()
	}
}

// fan runs one of a step's parallel calls.
func (u *Uploader) fan(group *errgroup.Group, f func() error) {
	if u.inline {
		err := f()
		f = func() error { return err }
	}
	group.Go(f)
}
