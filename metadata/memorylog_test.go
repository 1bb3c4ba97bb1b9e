package metadata_test

import (
	"testing"

	"github.com/tierd-io/tierd/metadata"
	"github.com/tierd-io/tierd/metadata/logtest"
)

func TestMemoryLog(t *testing.T) {
	logtest.Run(t, func(*testing.T) metadata.Log { return &metadata.MemoryLog{} })
}
