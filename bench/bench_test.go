//go:build linux

package main

import (
	"encoding/xml"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/tierd-io/tierd/internal/batch"
)

func TestRatioIsTheMedianOfThePairs(t *testing.T) {
	// The medians' own ratio is 2, which would meet the target.
	got := compared("work", "%.0f", []float64{1, 4, 9}, "peer", []float64{1, 8, 2}, atLeast(1.2))
	if want := (row{"work", "4", "peer: 2", "1.00×", "at least 1.20×", missed}); got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestRoundsAlternate(t *testing.T) {
	turn := 0
	next := func() int { turn++; return turn }
	if r := interleave(3, next, next); !slices.Equal(r[0], []int{1, 4, 5}) || !slices.Equal(r[1], []int{2, 3, 6}) {
		t.Errorf("the turns were %v", r)
	}
}

func TestEveryGroupHasItsPlaceOnThePage(t *testing.T) {
	page, err := os.ReadFile("../" + pagePath)
	if err != nil {
		t.Fatal(err)
	}
	rows := []row{compared("a < b", "%.0f", []float64{3}, "peer", []float64{2}, atLeast(2)), {work: "other", verdict: notRun}}
	text := string(page)
	for _, g := range groups {
		if text, err = replaceBlock(text, g.name, markdown(rows)); err != nil {
			t.Fatal(err)
		}
	}
	parsed := parseRows(text)
	if !slices.Equal(parsed, slices.Repeat(rows, len(groups))) {
		t.Errorf("the page reads back as %v", parsed)
	}
	svg := chart(parsed)
	if err := xml.Unmarshal([]byte(svg), new(struct{})); err != nil || strings.Count(svg, "1.50× missed") != len(groups) {
		t.Errorf("the chart is wrong (%v):\n%s", err, svg)
	}
}

func TestBothKindsHoldTheSameEvents(t *testing.T) {
	plain := newEvents().batches(batchBytes, 4*batchBytes)
	for i, raw := range compressed(t, plain) {
		if h, err := batch.Check(raw); err != nil || !h.Compressed() {
			t.Fatalf("batch %d is %+v: %v", i, h, err)
		}
		if !slices.Equal(values(t, raw), values(t, plain[i])) {
			t.Errorf("batch %d differs", i)
		}
	}
}

func values(t *testing.T, raw []byte) (all []string) {
	for b, err := range batch.All(raw) {
		if err != nil {
			t.Fatal(err)
		}
		for r, err := range b.Records() {
			if err != nil {
				t.Fatal(err)
			}
			all = append(all, string(r.Value))
		}
	}
	return all
}
