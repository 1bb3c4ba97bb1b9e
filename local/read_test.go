package local

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/tierd-io/tierd/internal/batch"
	"github.com/tierd-io/tierd/internal/logdirtest"
	"github.com/tierd-io/tierd/metadata"
)

var (
	firstLog       = logdirtest.Name(0, logSuffix)
	firstIndex     = logdirtest.Name(0, indexSuffix)
	firstTimeIndex = logdirtest.Name(0, timeIndexSuffix)
)

func span(start, end int64) metadata.Range { return metadata.Range{Start: start, End: end} }

// pairs returns a log of n batches of two records.
func pairs(n, valueSize int) *logdirtest.Log {
	log := logdirtest.New(0)
	for range n {
		log.Add(strings.Repeat("v", valueSize), "w")
	}
	return log
}

func firstSegment(log *logdirtest.Log) Segment { return must(partitionIn(log.FS("t-0")).Segments())[0] }

func readAll(s Segment, r metadata.Range) ([]byte, error) {
	in, err := s.Open(r)
	if err != nil {
		return nil, err
	}
	defer in.Close()
	return io.ReadAll(in)
}

func within(raw []byte, r metadata.Range) []byte {
	want := []byte{}
	for b := range batch.All(raw) {
		if b.LastOffset() >= r.Start && b.LastOffset() < r.End {
			want = append(want, b.Bytes...)
		}
	}
	return want
}

func TestOpenEveryRangeOfALogWithHoles(t *testing.T) {
	log, borders := logdirtest.New(0), []int64{}
	for i := range 12 {
		log.Next += int64((i + 1) % 3 * 2)
		borders = append(borders, log.Next, log.Add(strings.Repeat("v", i*400), "w").Next)
	}
	log.Next += 3
	s := firstSegment(log.Roll())
	for _, end := range append(borders, log.Next) {
		for start := range end {
			r := span(start, end)
			if got := must(readAll(s, r)); !bytes.Equal(got, within(log.Batches(), r)) {
				t.Fatalf("offsets %s: wrong bytes", r)
			}
		}
	}
	in := must(s.Open(span(0, log.Next)))
	if err := iotest.TestReader(in, log.Batches()); err != nil {
		t.Error(err)
	}
	equal(t, "batch after a hole", must(s.BatchAt(5)).Offsets, span(8, 10))
	wantError[BatchInfo](t, io.EOF)(s.BatchAt(log.Next - 1))
}

// Whatever bit of a header flips, a read is right or fails, or the caller's CRC check does.
func TestNoFlippedBitPassesForAHoleOrATail(t *testing.T) {
	for _, shape := range []string{"closed", "active", "preallocated"} {
		log := pairs(4, 52)
		good := log.Batches()
		size := len(good) / 4
		equal(t, "batch size, so that one bit can swallow a batch", size, 128)
		switch shape {
		case "closed":
			log.Roll()
		case "preallocated":
			log.Files[firstLog] = append(log.Files[firstLog], make([]byte, 2000)...)
		}
		for bit := range len(good) * 8 {
			at := bit / 8 % size
			if at >= batch.HeaderSize || at >= 12 && at < 16 { // the epoch is the caller's to check
				continue
			}
			log.Files[firstLog][bit/8] ^= 1 << (bit % 8)
			s := firstSegment(log)
			for _, r := range []metadata.Range{span(0, 8), span(0, 4), span(2, 4), span(3, 6), span(6, 8)} {
				if got, err := readAll(s, r); err == nil && crcsFit(got) && !bytes.Equal(got, within(good, r)) {
					t.Fatalf("%s: bit %d of byte %d gives wrong batches for %s", shape, bit%8, bit/8, r)
				}
			}
			if sum, err := s.Summary(); at >= 8 && at < 12 && !errors.Is(err, ErrDamaged) && sum.Size < int64(len(good)) && sum.Offsets != span(0, 8) {
				t.Fatalf("%s: bit %d of byte %d gives the summary %+v, %v", shape, bit%8, bit/8, sum, err)
			}
			log.Files[firstLog][bit/8] ^= 1 << (bit % 8)
		}
	}
}

func crcsFit(raw []byte) bool {
	for b := range batch.All(raw) {
		if _, err := batch.Check(b.Bytes); err != nil {
			return false
		}
	}
	return true
}

func TestTornTails(t *testing.T) {
	log := pairs(3, 50)
	whole := log.Batches()
	two := len(whole) / 3 * 2
	for cut := two; cut < len(whole)-1; cut++ {
		for _, padding := range []int{0, 1000} {
			log.Files[firstLog] = slices.Concat(whole[:cut], make([]byte, padding))
			s := firstSegment(log)
			equal(t, fmt.Sprint("summary when cut at ", cut), must(s.Summary()), Summary{span(0, 4), int64(two), logdirtest.StartTime + 3})
			equal(t, "whole batches", must(readAll(s, span(0, 4))), whole[:two])
			if _, err := readAll(s, span(0, 6)); err == nil {
				t.Fatalf("cut at %d: the torn batch was read", cut)
			}
			if s.Next = 6; cut > two && padding == 0 {
				wantError[[]byte](t, ErrDamaged)(readAll(s, span(0, 6)))
			}
		}
	}
}

func TestOpenRefuses(t *testing.T) {
	for want, read := range map[string]func(log *logdirtest.Log) (Segment, metadata.Range){
		"none ends at 2": func(log *logdirtest.Log) (Segment, metadata.Range) { return firstSegment(log), span(0, 3) },
		"the file ends":  func(log *logdirtest.Log) (Segment, metadata.Range) { return firstSegment(log), span(0, 9) },
		"cannot hold":    func(log *logdirtest.Log) (Segment, metadata.Range) { return firstSegment(log.Roll()), span(0, 9) },
		"old message format 1": func(log *logdirtest.Log) (Segment, metadata.Range) {
			log.Files[firstLog][16] = 1
			return firstSegment(log), span(0, 8)
		},
		"reaches into the next file": func(log *logdirtest.Log) (Segment, metadata.Range) {
			log.Files[logdirtest.Name(6, logSuffix)] = nil
			return firstSegment(log), span(0, 6)
		},
		"its index has offset 7": func(log *logdirtest.Log) (Segment, metadata.Range) {
			log.Files[firstLog] = within(log.Batches(), span(0, 6))
			return firstSegment(log.Roll()), span(0, 8)
		},
		"no longer starts at 9": func(log *logdirtest.Log) (Segment, metadata.Range) {
			s := firstSegment(log.Roll())
			s.Next = 9
			return s, span(0, 9)
		},
	} {
		if _, err := readAll(read(pairs(4, 5000))); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), firstLog) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestFileShrinksWhileRead(t *testing.T) {
	dir, log := t.TempDir(), pairs(4, 5000).Roll()
	log.Save(t, dir, "t-0")
	s := must(Partition{OpenDir(dir), "t", 0}.Segments())[0]
	in := must(s.Open(span(0, 8)))
	defer in.Close()
	if err := os.Truncate(filepath.Join(dir, "t-0", firstLog), s.Size/2); err != nil {
		t.Fatal(err)
	}
	wantError[[]byte](t, errShrunk)(io.ReadAll(in))
	wantError[[]byte](t, errShrunk)(readAll(s, span(0, 8)))
}

func TestReadingPastDamage(t *testing.T) {
	log := pairs(4, 5000).Roll()
	want := within(log.Batches(), span(4, 8))
	log.Files[firstLog][len(want)/2+16] = 9
	wantError[[]byte](t, ErrDamaged)(readAll(firstSegment(log), span(0, 8)))
	equal(t, "batches after it", must(readAll(firstSegment(log), span(4, 8))), want)
}

// countingFS counts the reads by position.
type countingFS struct {
	files fs.FS
	reads *int
}

type countingFile struct {
	fs.File
	reads *int
}

func (c countingFS) Open(name string) (fs.File, error) {
	f, err := c.files.Open(name)
	if err != nil || !strings.HasSuffix(name, logSuffix) {
		return f, err
	}
	return countingFile{f, c.reads}, nil
}

func (c countingFile) ReadAt(p []byte, pos int64) (int, error) {
	*c.reads++
	return c.File.(io.ReaderAt).ReadAt(p, pos)
}

func TestIndexesAreOnlyHints(t *testing.T) {
	for name, spoil := range map[string]func([]byte) []byte{
		"good":    func(b []byte) []byte { return b },
		"padded":  func(b []byte) []byte { return append(b, make([]byte, 1<<20)...) },
		"empty":   func([]byte) []byte { return nil },
		"cut":     func(b []byte) []byte { return b[:len(b)/2+1] },
		"shifted": func(b []byte) []byte { return b[1:] },
		"garbage": func(b []byte) []byte { return bytes.Repeat([]byte{0xf1}, len(b)) },
	} {
		for _, file := range []string{firstIndex, firstTimeIndex} {
			log, reads := pairs(500, 5000), 0
			log.Files[file] = spoil(log.Files[file])
			s := must(partitionIn(countingFS{log.FS("t-0"), &reads}).Segments())[0]
			equal(t, name+" "+file, must(s.Summary()), Summary{span(0, 1000), s.Size, logdirtest.StartTime + 999})
			equal(t, name+" "+file, must(s.BatchAt(701)).Offsets, span(700, 702))
			if (name == "good" || name == "padded") && reads > 30 {
				t.Errorf("%s %s: %d reads of the log", name, file, reads)
			}
		}
	}
}

func FuzzSegment(f *testing.F) {
	log := pairs(20, 4100)
	f.Add([]byte{}, log.Files[firstIndex], log.Files[firstTimeIndex])
	f.Add(pairs(3, 5).Batches(), []byte{0, 0, 0, 3, 0, 0, 0, 81}, []byte{})
	good := log.Batches()
	f.Fuzz(func(t *testing.T, content, offsets, times []byte) {
		log.Files[firstLog], log.Files[firstIndex], log.Files[firstTimeIndex] = good, offsets, times
		s := firstSegment(log)
		equal(t, "offsets", must(s.Summary()).Offsets, span(0, 40))
		if !bytes.Equal(must(readAll(s, span(21, 30))), within(good, span(21, 30))) {
			t.Error("an index changed what is read")
		}
		log.Files[firstLog] = content
		s = firstSegment(log)
		sum, _ := s.Summary()
		if got, _ := readAll(s, sum.Offsets); !bytes.Contains(content, got) {
			t.Error("read bytes that the file lacks")
		}
		_, _, _ = ScanTransactions([]Segment{s}, sum.Offsets)
	})
}
