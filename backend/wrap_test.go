package backend_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tierd-io/tierd/backend"
	"github.com/tierd-io/tierd/backend/memory"
	"github.com/tierd-io/tierd/backend/storetest"
)

func wrapped(s backend.Store, reg prometheus.Registerer) backend.Store {
	return backend.Limit(backend.Retry(backend.Measure(s, reg), time.Minute), 1<<40, 1<<40)
}

func TestWrappersKeepTheContract(t *testing.T) {
	storetest.Run(t, func(*testing.T) backend.Store { return wrapped(memory.New(), nil) })
}

var errDown = errors.New("store down")

// flaky fails its next few Puts, and breaks every read after three bytes.
type flaky struct {
	backend.Store
	failures, calls int
	err             error
}

func (f *flaky) Put(ctx context.Context, key string, src io.Reader) error {
	if f.calls++; f.calls <= f.failures {
		_, _ = src.Read(make([]byte, 2))
		return f.err
	}
	return f.Store.Put(ctx, key, src)
}

func (f *flaky) GetRange(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	r, err := f.Store.GetRange(ctx, key, offset, length)
	if err != nil {
		return nil, err
	}
	data, _ := io.ReadAll(r)
	r2 := io.Reader(bytes.NewReader(data))
	if len(data) >= 3 {
		r2 = iotest.DataErrReader(io.MultiReader(bytes.NewReader(data[:3]), iotest.ErrReader(errDown)))
	}
	return io.NopCloser(r2), nil
}

func (f *flaky) Unfinished(context.Context, string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		if f.calls++; f.calls == 1 || yield("left", nil) {
			yield("", errDown)
		}
	}
}

func TestRetryPut(t *testing.T) {
	for name, c := range map[string]struct {
		store            flaky
		src              io.Reader
		want             error
		minCall, maxCall int
	}{
		"rewinds":     {flaky{failures: 3, err: errDown}, strings.NewReader("hello"), nil, 4, 4},
		"cannot seek": {flaky{failures: 3, err: errDown}, bytes.NewBufferString("hello"), errDown, 1, 1},
		"refused":     {flaky{failures: 3, err: fs.ErrPermission}, strings.NewReader("hello"), fs.ErrPermission, 1, 1},
		"gives up":    {flaky{failures: 999, err: errDown}, strings.NewReader("hello"), errDown, 30, 70},
	} {
		synctest.Test(t, func(t *testing.T) {
			c.store.Store = memory.New()
			err := backend.Retry(&c.store, time.Minute).Put(t.Context(), "k", c.src)
			if !errors.Is(err, c.want) || c.store.calls < c.minCall || c.store.calls > c.maxCall {
				t.Errorf("%s: %v after %d calls", name, err, c.store.calls)
			}
			if obj, _ := c.store.Stat(t.Context(), "k"); err == nil && obj.Size != 5 {
				t.Errorf("%s: stored %d bytes", name, obj.Size)
			}
		})
	}
}

func TestBrokenReadsResumeAndAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reg := prometheus.NewRegistry()
		s := wrapped(&flaky{Store: memory.New()}, reg)
		if err := s.Put(t.Context(), "k", strings.NewReader("0123456789")); err != nil {
			t.Fatal(err)
		}
		for length, want := range map[int64]string{-1: "23456789", 6: "234567"} {
			r, err := s.GetRange(t.Context(), "k", 2, length)
			if err != nil {
				t.Fatal(err)
			}
			if got, err := io.ReadAll(r); string(got) != want || err != nil || r.Close() != nil {
				t.Errorf("read %q, %v, want %q", got, err, want)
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

func TestListingIsRetriedOnlyBeforeItYields(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var keys []string
		var last error
		for key, err := range wrapped(&flaky{}, nil).(backend.Sweeper).Unfinished(t.Context(), "") {
			keys, last = append(keys, key), err
		}
		if len(keys) != 2 || keys[0] != "left" || !errors.Is(last, errDown) {
			t.Errorf("got %q, %v, want one key and then the error", keys, last)
		}
	})
}

func TestLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := backend.Limit(memory.New(), 1000, 500)
		start := time.Now()
		err := errors.Join(
			s.Put(t.Context(), "a", bytes.NewReader(make([]byte, 5000))),
			s.Put(t.Context(), "b", bytes.NewBuffer(make([]byte, 5000))))
		if took := time.Since(start).Round(time.Second); err != nil || took != 10*time.Second {
			t.Fatalf("writing took %v, %v", took, err)
		}
		r, _ := s.GetRange(t.Context(), "a", 0, -1)
		_, err = io.ReadAll(r)
		if took := time.Since(start).Round(time.Second); err != nil || took != 20*time.Second {
			t.Errorf("writing and reading took %v, %v", took, err)
		}
	})
}
