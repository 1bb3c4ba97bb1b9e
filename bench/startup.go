//go:build linux

package main

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierd-io/tierd/internal/harness"
	"github.com/tierd-io/tierd/metadata"
	"github.com/tierd-io/tierd/metadata/kafkalog"
)

// recordSegments writes the start and the finish of so many segments to d's
// metadata log. They have no objects, which only an uploader would notice.
func recordSegments(t harness.T, d *harness.Deployment, count int) {
	const partitions, offsets = 500, 2_500_000
	log, err := kafkalog.New(d.Kafka.ClientOpts(), kafkalog.Config{Topic: d.Settings["metadata.topic"]})
	harness.Check(t, err)
	defer log.Close()
	catalog, topicID, key, now := metadata.NewCatalog(log), metadata.NewID(), metadata.NewID(), time.Now().UnixMilli()
	catalog.Keep(func(metadata.Partition) bool { return false }) // so Record has no view to return
	group, ctx := errgroup.WithContext(harness.Context(t))
	group.SetLimit(4)
	for index := range int32(partitions) {
		group.Go(func() error {
			segments := make([]*metadata.Segment, count/partitions)
			for i := range segments {
				start := int64(i) * offsets
				segments[i] = &metadata.Segment{
					ID: metadata.NewID(), Offsets: metadata.Range{Start: start, End: start + offsets}, Epochs: metadata.History{{Start: start}},
					Size: gib, Stored: gib / 4, MaxTimestamp: now, FileTime: now, Key: key,
				}
			}
			for _, event := range []metadata.Event{metadata.CopyStarted, metadata.CopyFinished} {
				p := metadata.Partition{Topic: logTopic, TopicID: topicID, Index: index}
				if _, err := catalog.Record(ctx, p, event, segments...); !errors.Is(err, metadata.ErrLoading) {
					return errors.Join(err, fmt.Errorf("%s was not recorded as expected", p))
				}
			}
			return nil
		})
	}
	harness.Check(t, group.Wait())
}

// start is what one start of the daemon took.
type start struct{ seconds, heapMiB, peakMiB float64 }

// startUp uses the gateway role with no log directory, which keeps every partition.
func (b *bench) startUp(t harness.T) {
	k := b.broker(t)
	contender := func(segments int) func() start {
		d := b.deploy(t, k, harness.Properties{"broker.config": "", "admin.pprof.enabled": "true"})
		recordSegments(t, d, segments)
		return func() start {
			began := time.Now()
			s := d.Launch(t, k.Brokers[0], k.Brokers[0].GatewaySettings(), "--role", "gateway")
			defer s.Kill()
			s.AwaitReady(t)
			seconds, peak := time.Since(began).Seconds(), peakSoFar(t, s.Process)
			heap, err := s.Get("/debug/pprof/heap?gc=1&debug=1")
			harness.Check(t, err)
			return start{seconds, numberAfter(t, heap, "# HeapAlloc =") / mib, peak}
		}
	}
	few := b.segments / 10
	r := interleave(b.pairs, contender(b.segments), contender(few))
	both := func(field func(start) float64) (large, small []float64) {
		for i := range r[0] {
			large, small = append(large, field(r[0][i])), append(small, field(r[1][i]))
		}
		return large, small
	}
	peer := fmt.Sprint(few, " segments")
	large, small := both(func(s start) float64 { return s.seconds })
	b.add(compared(fmt.Sprintf("Start-up time with %d segments", b.segments), "%.1f s", large, peer, small, atMost(11)))
	perSegment := func(work string, field func(start) float64, goal target) {
		large, small := both(field)
		r := compared(work, "%.0f MiB", large, peer, small, target{})
		b.add(r.judged("%.0f bytes", (median(large)-median(small))*mib/float64(b.segments-few), goal))
	}
	perSegment("Live heap, for each more segment", func(s start) float64 { return s.heapMiB }, atMost(300))
	perSegment("Peak resident memory, for each more segment", func(s start) float64 { return s.peakMiB }, atMost(300))
}
