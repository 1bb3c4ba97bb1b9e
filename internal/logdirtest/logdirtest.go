// Package logdirtest builds partition directories for tests, laid out as a broker would.
package logdirtest

import (
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/tierd-io/tierd/internal/batch"
)

// StartTime is the timestamp of offset 0. Each offset is a millisecond later.
const StartTime = 1_700_000_000_000

// Log is a partition that grows by its methods.
type Log struct {
	// Next is the offset of the next record; raising it leaves a hole.
	Next int64
	// Epoch is the leader epoch of the next batch.
	Epoch int32
	// Files holds the directory's files by name.
	Files map[string][]byte

	base      int64
	unindexed int
	epochs    []int32
	epochText string
	open      map[int64]int64
}

// New returns an empty log that starts at base.
func New(base int64) *Log {
	l := &Log{Next: base, Files: map[string][]byte{}, open: map[int64]int64{}}
	return l.Roll()
}

// Name returns the name of a segment's file.
func Name(base int64, suffix string) string { return fmt.Sprintf("%020d%s", base, suffix) }

// Roll starts a new segment.
func (l *Log) Roll() *Log {
	l.base, l.unindexed = l.Next, 0
	l.Files[Name(l.base, ".log")] = nil
	return l
}

// Add appends one batch of values.
func (l *Log) Add(values ...string) *Log { return l.AddBy(-1, values...) }

// AddBy appends one batch of values, in a transaction unless producer is -1.
func (l *Log) AddBy(producer int64, values ...string) *Log {
	records := make([]batch.Record, len(values))
	for i, value := range values {
		records[i] = batch.Record{Value: []byte(value), Timestamp: StartTime + l.Next + int64(i)}
	}
	return l.AddRecords(producer, records...)
}

// AddRecords is [Log.AddBy] for whole records, whose offsets it sets.
func (l *Log) AddRecords(producer int64, records ...batch.Record) *Log {
	h := batch.Header{BaseOffset: l.Next, LeaderEpoch: l.Epoch, ProducerID: producer, ProducerEpoch: -1, BaseSequence: -1}
	if producer >= 0 {
		h.Attributes, h.ProducerEpoch, h.BaseSequence = batch.AttrTransactional, 0, 0
		if _, ok := l.open[producer]; !ok {
			l.open[producer] = l.Next
		}
	}
	for i := range records {
		records[i].Offset = l.Next + int64(i)
	}
	return l.append(batch.Append(nil, h, records))
}

// End appends the marker of a producer's transaction.
func (l *Log) End(producer int64, marker batch.Marker) *Log {
	first := l.open[producer]
	delete(l.open, producer)
	if marker == batch.Abort {
		stable := slices.Min(append(slices.Collect(maps.Values(l.open)), l.Next+1))
		l.write(".txnindex", int16(0), producer, first, l.Next, stable)
	}
	h := batch.Header{BaseOffset: l.Next, LeaderEpoch: l.Epoch, ProducerID: producer, MaxTimestamp: StartTime + l.Next}
	return l.append(batch.AppendMarker(nil, h, marker))
}

func (l *Log) append(raw []byte) *Log {
	h, _ := batch.ParseHeader(raw)
	name := Name(l.base, ".log")
	if l.unindexed > 4096 {
		l.write(".index", int32(h.LastOffset()-l.base), int32(len(l.Files[name])))
		l.write(".timeindex", h.MaxTimestamp, int32(h.LastOffset()-l.base))
		l.unindexed = 0
	}
	if !slices.Contains(l.epochs, l.Epoch) {
		l.epochs, l.epochText = append(l.epochs, l.Epoch), l.epochText+fmt.Sprintln(l.Epoch, l.Next)
		l.Files["leader-epoch-checkpoint"] = fmt.Appendf(nil, "0\n%d\n%s", len(l.epochs), l.epochText)
	}
	l.Files[name] = append(l.Files[name], raw...)
	l.Next, l.unindexed = h.LastOffset()+1, l.unindexed+len(raw)
	return l
}

func (l *Log) write(suffix string, fields ...any) {
	for _, field := range fields {
		name := Name(l.base, suffix)
		l.Files[name], _ = binary.Append(l.Files[name], binary.BigEndian, field)
	}
}

// Batches returns the content of all .log files, in order.
func (l *Log) Batches() (all []byte) {
	for _, name := range slices.Sorted(maps.Keys(l.Files)) {
		if filepath.Ext(name) == ".log" {
			all = append(all, l.Files[name]...)
		}
	}
	return all
}

// FS returns a log directory with a copy of the log, under a name such as "orders-0".
func (l *Log) FS(partition string) fstest.MapFS {
	files := fstest.MapFS{}
	for name, content := range l.Files {
		files[partition+"/"+name] = &fstest.MapFile{Data: slices.Clone(content)}
	}
	return files
}

// Save puts the log in the place of a partition of the log directory dir.
func (l *Log) Save(t testing.TB, dir, partition string) {
	t.Helper()
	if err := os.RemoveAll(filepath.Join(dir, partition)); err != nil {
		t.Fatal(err)
	}
	if err := os.CopyFS(dir, l.FS(partition)); err != nil {
		t.Fatal(err)
	}
}
