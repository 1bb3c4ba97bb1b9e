package memory_test

import (
	"testing"

	"github.com/tierd-io/tierd/backend"
	"github.com/tierd-io/tierd/backend/storetest"
	"github.com/tierd-io/tierd/internal/stores/memory"
)

func TestConformance(t *testing.T) {
	storetest.Run(t, func(*testing.T) backend.Store { return memory.New() })
}
