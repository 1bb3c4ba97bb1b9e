package main

import (
	"context"
	"fmt"
	"runtime"
	"slices"

	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/tierd-io/tierd/internal/systemd"
	"github.com/tierd-io/tierd/internal/usage"
)

const (
	roleAll      = "all"
	roleUploader = "uploader"
	roleGateway  = "gateway"
)

func newRunCommand(a *app) *cobra.Command {
	roles := []string{roleAll, roleUploader, roleGateway}
	var role string
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the daemon beside a broker",
		Long: `Copy the partitions that this broker leads to the store, trim its log to
local.retention.ms and local.retention.bytes, expire the archive, and with
gateway.listen serve archived offsets to consumers.

The daemon waits for its broker and its store as long as it takes, and stops
cleanly on SIGTERM. "tierd status" says what it is waiting for.`,
		Example: `  tierd run -c /etc/tierd/tierd.properties
  tierd run -c /etc/tierd/tierd.properties --dry-run
  tierd run --log-dir /var/lib/kafka --set bootstrap.servers=localhost:9092 --remote s3://bucket/kafka --keyring keyring`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !slices.Contains(roles, role) {
				return usage.Errorf("--role is %q; choose all, uploader or gateway", role)
			}
			if dryRun && role == roleGateway {
				return usage.Errorf("--dry-run shows what the uploader would do, and --role gateway runs none; drop one of them")
			}
			return a.run(cmd.Context(), role, dryRun)
		},
	}
	cmd.Flags().StringVar(&role, "role", roleAll, "what to run: all, uploader or gateway")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "change nothing, and log what would be done")
	_ = cmd.RegisterFlagCompletionFunc("role", cobra.FixedCompletions(roles, cobra.ShellCompDirectiveNoFileComp)) // the flag exists
	return cmd
}

func (a *app) run(ctx context.Context, role string, dryRun bool) error {
	required := []string{"bootstrap.servers", "remote.url", "log.dirs"}
	if role == roleGateway {
		required = []string{"bootstrap.servers", "remote.url", "gateway.listen"}
	}
	cfg, log, err := a.load(required...)
	if err != nil {
		return err
	}
	d := &daemon{cfg: cfg, log: log, role: role, dryRun: dryRun}
	defer d.close()
	if err := d.open(ctx); err != nil {
		return err
	}
	log.Info("starting", zap.String("version", version()), zap.String("role", role), zap.String("store", d.storeURL()), zap.Bool("dry_run", dryRun),
		zap.Int("cores", runtime.GOMAXPROCS(0)), memoryLimit())
	for _, warning := range d.warnings() {
		log.Warn(warning.Message)
	}
	defer systemd.Notify(ctx, d.alive, log)()

	group, ctx := errgroup.WithContext(ctx)
	for _, part := range d.parts {
		group.Go(func() error { return part(ctx) })
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("stopped: %w", err)
	}
	log.Info("stopped")
	return nil
}
