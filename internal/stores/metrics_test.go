package stores

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tierd-io/tierd/backend"
	"github.com/tierd-io/tierd/backend/storetest"
	"github.com/tierd-io/tierd/internal/stores/memory"
)

func TestMeasureKeepsTheContract(t *testing.T) {
	storetest.Run(t, func(*testing.T) backend.Store { return measure(memory.New(), nil) })
}

// brittle breaks every read that gets as far as three bytes.
type brittle struct{ backend.Store }

func (b brittle) GetRange(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	r, err := b.Store.GetRange(ctx, key, offset, length)
	if err != nil {
		return nil, err
	}
	head := make([]byte, 3)
	if n, _ := io.ReadFull(r, head); n < len(head) {
		return io.NopCloser(bytes.NewReader(head[:n])), nil
	}
	return io.NopCloser(io.MultiReader(bytes.NewReader(head), iotest.ErrReader(errors.New("store down")))), nil
}

func TestEveryAttemptIsCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reg := prometheus.NewRegistry()
		s := backend.Retry(measure(brittle{memory.New()}, reg), time.Minute)
		if err := s.Put(t.Context(), "k", strings.NewReader("0123456789")); err != nil {
			t.Fatal(err)
		}
		for _, length := range []int64{-1, 6} {
			r, err := s.GetRange(t.Context(), "k", 2, length)
			if err != nil {
				t.Fatal(err)
			}
			if _, err := io.ReadAll(r); err != nil || r.Close() != nil {
				t.Errorf("reading %d bytes: %v", length, err)
			}
		}
		_, _ = s.Stat(t.Context(), "absent")
		got := map[string]float64{}
		families, _ := reg.Gather()
		for _, f := range families {
			for _, m := range f.GetMetric() {
				name := strings.TrimPrefix(f.GetName(), "tierd_store_")
				for _, l := range m.GetLabel() {
					name += " " + l.GetValue()
				}
				got[name] = m.GetCounter().GetValue() + float64(m.GetHistogram().GetSampleCount())
			}
		}
		for name, want := range map[string]float64{
			"bytes_total write": 10, "bytes_total read": 14, "request_duration_seconds get": 6,
			"requests_total put ok": 1, "requests_total get ok": 2, "requests_total get error": 4, "requests_total stat not_found": 1,
		} {
			if got[name] != want {
				t.Errorf("%s = %v, want %v", name, got[name], want)
			}
		}
	})
}
