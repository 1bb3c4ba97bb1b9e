package local

import (
	"encoding/binary"
	"io/fs"
	"strings"
	"testing"

	"github.com/tierd-io/tierd/internal/batch"
	"github.com/tierd-io/tierd/internal/logdirtest"
	"github.com/tierd-io/tierd/metadata"
)

func TestHistory(t *testing.T) {
	log := logdirtest.New(0)
	for i := range 900 {
		if log.Epoch = int32(i / 250 * 2); i%300 == 299 {
			log.Roll()
		}
		log.Add(strings.Repeat("v", 5000))
	}
	whole := metadata.History{{Number: 0, Start: 0}, {Number: 2, Start: 250}, {Number: 4, Start: 500}, {Number: 6, Start: 750}}
	history := func(epochFile string) (metadata.History, int, error) {
		log.Files["leader-epoch-checkpoint"] = []byte(epochFile)
		reads := 0
		p := partitionIn(countingFS{log.FS("t-0"), &reads})
		h, err := p.History(must(p.Segments()))
		return h, reads, err
	}
	for epochFile, maxReads := range map[string]int{
		"0\n4\n0 0\n2 250\n4 500\n6 750\n":   0,
		"0\n4\n0 200\n2 250\n4 500\n6 750\n": 2,
		"0\n2\n4 500\n6 750\n":               150,
		"0\n1\n6 800\n":                      450,
		"0\n0\n":                             450,
		"":                                   450,
	} {
		got, reads, err := history(epochFile)
		equal(t, epochFile, must(got, err), whole)
		if reads > maxReads {
			t.Errorf("%q: %d reads of the log", epochFile, reads)
		}
	}
	log.Files[logdirtest.Name(299, logSuffix)][16] = 9
	got, _, err := history("0\n1\n6 800\n")
	equal(t, "above damage", must(got, err), metadata.History{{Number: 4, Start: 599}, whole[3]})
	got, _, err = history("")
	wantError[metadata.History](t, ErrDamaged)(got, err)
	equal(t, "below damage", got, whole[:2])
}

func transactions() *logdirtest.Log {
	return logdirtest.New(0).AddBy(1, "0").AddBy(2, "1").End(2, batch.Abort).Roll().
		AddBy(3, "3").End(3, batch.Commit).Roll().
		End(1, batch.Abort).AddBy(2, "6").Roll().
		End(2, batch.Abort).AddBy(4, "8").Add("9")
}

var allAborts = []metadata.Abort{{ProducerID: 2, First: 1, Last: 2}, {ProducerID: 1, First: 0, Last: 5}, {ProducerID: 2, First: 6, Last: 7}}

func TestAborts(t *testing.T) {
	log := transactions()
	last := logdirtest.Name(7, txnIndexSuffix)
	log.Files[last] = append(log.Files[last], 0, 0, 0)
	log.Files[logdirtest.Name(3, txnIndexSuffix)] = nil
	p := partitionIn(hookFS{log.FS("t-0"), func(string) {}})
	equal(t, "all", must(p.Aborts(span(0, 8))), allAborts)
	equal(t, "second file", must(p.Aborts(span(3, 5))), allAborts[1:2])
	equal(t, "none", must(p.Aborts(span(8, 10))), nil)

	log.Files[last] = make([]byte, txnEntrySize)
	equal(t, "without reading beyond the stable offset", must(partitionIn(log.FS("t-0")).Aborts(span(0, 3))), allAborts[:2])
	fails := func(target error, files fs.FS) {
		t.Helper()
		wantError[[]metadata.Abort](t, target)(partitionIn(files).Aborts(span(0, 8)))
	}
	fails(ErrDamaged, log.FS("t-0"))

	log = transactions()
	files := log.FS("t-0")
	fails(fs.ErrNotExist, hookFS{files, func(name string) {
		if name == "t-0/"+last {
			delete(files, name)
		}
	}})
	log.Files[logdirtest.Name(0, txnIndexSuffix)] = nil
	fails(errRebuilding, log.FS("t-0"))
	delete(log.Files, firstLog)
	if got, err := partitionIn(log.FS("t-0")).Aborts(span(0, 8)); err == nil {
		t.Errorf("got %v for offsets that are gone", got)
	}
}

func TestAnOldBrokersAbortOfNothingIsNoDamage(t *testing.T) {
	log := logdirtest.New(0).Add("a").End(4, batch.Abort).AddBy(4, "b").End(4, batch.Abort)
	var index []byte
	for _, entry := range [][4]int64{{4, 1, 1, 2}, {4, 2, 3, 4}} {
		index = must(binary.Append(append(index, 0, 0), binary.BigEndian, entry))
	}
	log.Files[logdirtest.Name(0, txnIndexSuffix)] = index
	equal(t, "aborts", must(partitionIn(log.FS("t-0")).Aborts(span(0, 4))), []metadata.Abort{{ProducerID: 4, First: 2, Last: 3}})
}

func TestScanTransactions(t *testing.T) {
	segments := must(partitionIn(transactions().FS("t-0")).Segments())
	for r, want := range map[metadata.Range]struct {
		aborts []metadata.Abort
		stable int64
	}{
		span(0, 99): {allAborts, 8},
		span(0, 5):  {allAborts[:1], 0},
		span(0, 6):  {allAborts[:2], 6},
		span(6, 8):  {allAborts[2:], 8},
		span(9, 99): {nil, 10},
	} {
		aborts, stable, err := ScanTransactions(segments, r)
		equal(t, "aborts in "+r.String(), must(aborts, err), want.aborts)
		equal(t, "stable offset in "+r.String(), stable, want.stable)
	}
}

func FuzzTxnIndex(f *testing.F) {
	f.Add(transactions().Files[logdirtest.Name(0, txnIndexSuffix)])
	f.Fuzz(func(t *testing.T, data []byte) {
		if entries, err := parseTxnIndex(data, 0); err == nil && len(entries) != len(data)/txnEntrySize {
			t.Errorf("%d entries in %d bytes", len(entries), len(data))
		}
	})
}
