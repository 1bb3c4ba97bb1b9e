// Command tierd is tiered storage for unmodified Apache Kafka brokers.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

func main() {
	// Outside a container there is no limit to follow, and GOMEMLIMIT wins if set.
	_, _ = memlimit.Set()
	if _, set := os.LookupEnv("GOGC"); !set {
		limitGarbage(100)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal asks for a clean stop; a second one ends the process.
	context.AfterFunc(ctx, stop)
	os.Exit(execute(ctx, os.Args[1:], os.Environ(), os.Stdout, os.Stderr))
}
