// Package check tries each thing that tierd needs, and says how to mend what
// fails. It changes nothing in Kafka. In the store it writes and deletes one
// small object.
package check

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/tierd-io/tierd/backend"
	"github.com/tierd-io/tierd/crypto"
	"github.com/tierd-io/tierd/internal/config"
	"github.com/tierd-io/tierd/local"
	"github.com/tierd-io/tierd/metadata"
	"github.com/tierd-io/tierd/uploader"
)

// stepTimeout bounds each step, so that a server that hangs hides no other fault.
const stepTimeout = 2 * time.Minute

// Level says how a check went.
type Level string

// The levels. Only Fail means that tierd cannot do its job.
const (
	OK   Level = "ok"
	Warn Level = "warn"
	Fail Level = "fail"
	// Skip is a check that an earlier fault made impossible.
	Skip Level = "skip"
)

// Finding is one result of a check.
type Finding struct {
	Check   string `json:"check"`
	Level   Level  `json:"level"`
	Message string `json:"message"`
	// Details are further lines of the message.
	Details []string `json:"details,omitempty"`
	// Fix is text to paste: commands, a policy or settings.
	Fix string `json:"fix,omitempty"`
}

// checker runs the steps. Each leaves for later ones what it found in order,
// and nil for what it did not.
type checker struct {
	cfg    *config.Config
	log    *zap.Logger
	daemon uploader.Config
	report func(Finding)
	step   string

	identity   *local.Identity
	diskTopics map[string]bool
	kafkaOpts  []kgo.Opt
	kafka      *kgo.Client
	store      backend.Store
	keyring    *crypto.Keyring
	// Before the first run, metaLog is an empty one in memory.
	metaLog metadata.Log
	catalog *metadata.Catalog
	root    metadata.Root
	// forecast is the dry run's view of this broker's partitions.
	forecast []uploader.PartitionStatus
	scanned  bool
	// metadataDenied says that the metadata topic cannot be read for want of an ACL.
	metadataDenied bool
	failed         bool
	closers        []func()
}

// Run makes every check, and reports each finding as it is made. Daemon is what
// the settings alone give the daemon's uploader. Run fails only if ctx ends.
func Run(ctx context.Context, cfg *config.Config, log *zap.Logger, daemon uploader.Config, report func(Finding)) error {
	c := &checker{cfg: cfg, log: log, daemon: daemon, report: report, diskTopics: map[string]bool{}}
	defer func() {
		for _, closeOne := range c.closers {
			closeOne()
		}
	}()
	for _, step := range []struct {
		name string
		run  func(context.Context)
	}{
		{"settings", c.checkSettings},
		{"log dirs", c.checkLogDirs},
		{"broker", c.checkBroker},
		{"permissions", c.checkPermissions},
		{"metadata topic", c.checkMetadata},
		{"store", c.checkStore},
		{"keyring", c.checkKeyring},
		{"archive", c.checkArchive},
		{"dry run", c.checkDryRun},
		{"trim permissions", c.checkTrimPermissions},
		{"gateway", c.checkGateway},
	} {
		c.step = step.name
		limited, cancel := context.WithTimeout(ctx, stepTimeout)
		step.run(limited)
		cancel()
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return nil
}

func (c *checker) add(f Finding) {
	f.Check, c.failed = c.step, c.failed || f.Level == Fail
	c.report(f)
}

func (c *checker) say(level Level, format string, args ...any) {
	c.mend(level, "", format, args...)
}

func (c *checker) mend(level Level, fix, format string, args ...any) {
	c.add(Finding{Level: level, Message: fmt.Sprintf(format, args...), Fix: fix})
}

var shellSafe = regexp.MustCompile(`^[\w.,:/@=-]+$`)

// quote makes text one word of a shell command.
func quote(text string) string {
	if shellSafe.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// some names the first few of a list.
func some(names []string) string {
	const shown = 5
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }
