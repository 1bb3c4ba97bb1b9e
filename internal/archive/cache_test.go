package archive

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/tierd-io/tierd/chunking"
)

// putNoise adds segments of so many 16 KiB batches each, and returns their end.
func (f *fixture) putNoise(segments, batches int64) int64 {
	for i := range segments {
		r := span(i*batches, (i+1)*batches)
		f.putLog(firstEpoch, r, noiseOf(r, 16<<10))
	}
	return segments * batches
}

// delay makes each request take a while, by the clock of a synctest bubble.
func (f *fixture) delay(d time.Duration) {
	f.spy.intercept(func(context.Context, string, string) error {
		time.Sleep(d)
		return nil
	})
}

func TestConcurrentReadersShareARequestThatOutlivesThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, Options{Cache: defaultCache})
		f.put(0, 100)
		f.delay(time.Second)
		layout := f.layout()
		var readers sync.WaitGroup
		for i := range int64(50) {
			readers.Go(func() {
				ctx, cancel := context.WithTimeout(f.ctx, 1500*time.Millisecond)
				defer cancel()
				_, err := f.Read(ctx, orders, layout, i)
				wantErr(t, err, context.DeadlineExceeded)
			})
		}
		readers.Wait()
		time.Sleep(time.Second)
		wantLog(t, reads(f.ctx, f.Archive, layout, span(0, 100)), logOf(firstEpoch, span(0, 100)))
		if n := f.spy.count(""); n != 2 {
			t.Fatalf("%d requests for a manifest and a chunk", n)
		}
	})
}

func TestFailuresAreNotKept(t *testing.T) {
	f := newFixture(t, Options{Encrypt: true, Cache: defaultCache})
	s := f.put(0, 100)
	for _, suffix := range []string{manifestSuffix, wrapSuffix, dataSuffix} {
		f.spy.intercept(func(_ context.Context, _, key string) error {
			if strings.HasSuffix(key, suffix) {
				return errStore
			}
			return nil
		})
		_, err := f.Read(f.ctx, orders, f.layout(), 0)
		wantErr(t, err, errStore)
	}
	f.spy.intercept(func(context.Context, string, string) error { panic("a bug in the store") })
	if _, err := f.Read(f.ctx, orders, f.layout(), 0); err == nil || !strings.Contains(err.Error(), "a bug") {
		t.Fatalf("a panic gave %v", err)
	}
	f.spy.intercept(nil)
	good := f.object(f.dataKey(orders, s))
	f.replace(f.dataKey(orders, s), make([]byte, len(good)))
	_, err := f.Read(f.ctx, orders, f.layout(), 0)
	wantErr(t, err, ErrDamaged)
	f.replace(f.dataKey(orders, s), good)
	wantLog(t, reads(f.ctx, f.Archive, f.layout(), span(0, 100)), logOf(firstEpoch, span(0, 100)))
}

func TestAHungRequestEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, Options{Cache: defaultCache})
		f.put(0, 10)
		f.spy.intercept(func(ctx context.Context, _, key string) error {
			if strings.HasSuffix(key, dataSuffix) {
				<-ctx.Done()
			}
			return ctx.Err()
		})
		_, err := f.Read(f.ctx, orders, f.layout(), 0)
		wantErr(t, err, errStalled)
		time.AfterFunc(time.Second, f.Close)
		_, err = f.Read(f.ctx, orders, f.layout(), 0)
		wantErr(t, err, context.Canceled)
		_, err = f.Read(f.ctx, orders, f.layout(), 0)
		wantErr(t, err, errClosed)
	})
}

// A reader that takes 4 ms a chunk should wait for the store only at its start.
func TestReadAheadHidesLatency(t *testing.T) {
	for name, c := range map[string]struct{ segments, batches, requests int64 }{
		"large segments": {2, 2048, 2*4 + 2},
		"small segments": {40, 63, 40*2 + 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t, Options{Compression: chunking.None, Cache: defaultCache})
				r := span(0, f.putNoise(c.segments, c.batches))
				for _, chunks := range []func(func(Chunk, error) bool){reads(f.ctx, f.Archive, f.layout(), r), f.Scan(f.ctx, orders, f.layout(), r)} {
					f.delay(50 * time.Millisecond)
					start, work := time.Now(), time.Duration(0)
					for _, err := range chunks {
						check(t, err)
						time.Sleep(4 * time.Millisecond)
						work += 4 * time.Millisecond
					}
					if waited := time.Since(start) - work; waited > 300*time.Millisecond || int64(f.spy.count("")) > c.requests {
						t.Errorf("waited %s, and made %d requests", waited, f.spy.count(""))
					}
				}
			})
		})
	}
}

func TestAFullCacheStillFetchesEachChunkOnce(t *testing.T) {
	f := newFixture(t, Options{ChunkSize: 64 << 10, Cache: CacheOptions{MemoryBytes: 2 << 20, PrefetchBytes: 32 << 20}})
	end := f.putNoise(2, 300)
	for offset := range end { // a batch at a time, as with a small fetch size
		must(f.Read(f.ctx, orders, f.layout(), offset))
	}
	if got, want := f.reader.metrics.fetchedBytes.Load(), f.segments[0].Stored+f.segments[1].Stored; got != want || f.spy.count("get.data") > 30 {
		t.Fatalf("fetched %d of %d bytes in %d requests", got, want, f.spy.count("get.data"))
	}
}

func TestACutObjectIsReadUpToTheCut(t *testing.T) {
	f := newFixture(t, Options{ChunkSize: 400, Compression: chunking.None, Cache: defaultCache})
	key := f.dataKey(orders, f.put(0, 100))
	data := f.object(key)
	f.replace(key, data[:len(data)-1])
	got, err := collect(reads(f.ctx, f.Archive, f.layout(), span(0, 100)))
	if wantErr(t, err, ErrDamaged, "95..99", "cut"); !bytes.Equal(got, logOf(firstEpoch, span(0, 95))) {
		t.Fatalf("read %d bytes", len(got))
	}
}

func heapInUse() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestManyReadersStayWithinTheCache(t *testing.T) {
	const readers, batches, limit = 200, 24, 8 << 20
	f := newFixture(t, Options{ChunkSize: 64 << 10, Compression: chunking.None, Cache: CacheOptions{MemoryBytes: limit, PrefetchBytes: 32 << 20}})
	f.putNoise(readers, batches)
	layout, before := f.layout(), heapInUse()
	var running sync.WaitGroup
	for _, s := range f.segments {
		running.Go(func() {
			for _, err := range reads(f.ctx, f.Archive, layout, s.Offsets) {
				if memory, _ := f.reader.sizes(); err != nil || memory > 1.5*limit {
					t.Errorf("%v, with %.0f bytes cached", err, memory)
				}
			}
		})
	}
	running.Wait()
	f.Close()
	if grown := heapInUse() - before; grown > limit+2<<20 {
		t.Errorf("the heap grew by %d bytes", grown)
	}
	if got, stored := f.reader.metrics.fetchedBytes.Load(), readers*f.segments[0].Stored; got > stored*3/2 {
		t.Errorf("fetched %d bytes to read %d", got, stored)
	}
}

func TestThrottle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache := defaultCache
		cache.FetchBytesPerSecond = 10 << 10
		f := newFixture(t, Options{Cache: cache})
		end, start := f.putNoise(1, 130), time.Now()
		must(collect(reads(f.ctx, f.Archive, f.layout(), span(0, end))))
		if rate := float64(f.segments[0].Stored) / time.Since(start).Seconds(); rate < 10000 || rate > 10300 {
			t.Fatalf("read %.0f bytes a second", rate)
		}
	})
}

func TestDiskCache(t *testing.T) {
	f := newFixture(t, Options{Encrypt: true, ChunkSize: 400, Compression: chunking.None})
	s, dir := f.put(0, 50), filepath.Join(t.TempDir(), "cache")
	core, logged := observer.New(zap.WarnLevel)
	restartAndRead := func(limit int64, wantRequests int) []string {
		t.Helper()
		f.spy.intercept(nil)
		a := f.open(Options{Keyring: f.keys.source, Logger: zap.New(core), Cache: CacheOptions{Dir: dir, DiskBytes: limit}})
		wantLog(t, reads(f.ctx, a, f.layout(), s.Offsets), logOf(firstEpoch, s.Offsets))
		if a.Close(); wantRequests >= 0 && f.spy.count("get.data") != wantRequests {
			t.Fatalf("%d requests, want %d", f.spy.count("get.data"), wantRequests)
		}
		return must(filepath.Glob(filepath.Join(dir, "*"+chunkSuffix)))
	}
	files := restartAndRead(1<<20, 10)
	for _, file := range files {
		if !bytes.Contains(f.object(f.dataKey(orders, s)), must(os.ReadFile(file))) {
			t.Fatalf("%s is not as in the store", file)
		}
	}
	restartAndRead(1<<20, 0)

	check(t, os.WriteFile(files[0], must(os.ReadFile(files[1])), 0o600))
	check(t, os.Truncate(files[2], 10))
	restartAndRead(1<<20, 2)
	restartAndRead(1<<20, 0)

	other := filepath.Join(dir, "not-ours.chunk")
	check(t, os.WriteFile(other, nil, 0o600))
	if files = restartAndRead(3*blockSize, -1); len(files) > 3+1 || files[len(files)-1] != other {
		t.Fatalf("the cache holds %v", files)
	}

	logged.TakeAll()
	dir = filepath.Join(other, "unwritable")
	if restartAndRead(1<<20, 10); logged.Len() != 1 {
		t.Fatalf("warnings: %v", logged.All())
	}
}

func TestMetrics(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	f := newFixture(t, Options{Cache: defaultCache, Registerer: registry})
	s := f.put(0, 10)
	for range 3 {
		must(f.Read(f.ctx, orders, f.layout(), 0))
	}
	got := map[string]float64{}
	for _, family := range must(registry.Gather()) {
		got[family.GetName()] = family.GetMetric()[0].GetCounter().GetValue() + family.GetMetric()[0].GetGauge().GetValue()
	}
	if got["tierd_cache_hits_total"] != 2 || got["tierd_cache_misses_total"] != 1 || got["tierd_cache_fetched_bytes_total"] != float64(s.Stored) || got["tierd_cache_memory_bytes"] < float64(s.Size) {
		t.Fatal(got)
	}
	f.Close()
	f.open(Options{Registerer: registry})
}
