package throttle

import (
	"bytes"
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierd-io/tierd/backend"
	"github.com/tierd-io/tierd/backend/storetest"
	"github.com/tierd-io/tierd/internal/stores/memory"
)

func TestKeepsTheContract(t *testing.T) {
	storetest.Run(t, func(*testing.T) backend.Store { return Reads(memory.New(), 1<<40) })
}

func TestReadsKeepToTheRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := Reads(memory.New(), 500)
		if err := s.Put(t.Context(), "a", bytes.NewReader(make([]byte, 5000))); err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
		defer cancel()
		start := time.Now()
		for _, want := range []struct {
			took time.Duration
			err  error
		}{{10 * time.Second, nil}, {15 * time.Second, context.DeadlineExceeded}} {
			r, err := s.GetRange(ctx, "a", 0, -1)
			if err == nil {
				_, err = io.ReadAll(r)
			}
			if took := time.Since(start).Round(time.Second); took != want.took || !errors.Is(err, want.err) {
				t.Errorf("got %v after %v, want %+v", err, took, want)
			}
		}
	})
}
