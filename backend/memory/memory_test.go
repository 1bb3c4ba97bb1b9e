package memory_test

import (
	"testing"

	"github.com/tierd-io/tierd/backend"
	"github.com/tierd-io/tierd/backend/memory"
	"github.com/tierd-io/tierd/backend/storetest"
)

func TestConformance(t *testing.T) {
	storetest.Run(t, func(*testing.T) backend.Store { return memory.New() })
}
