//go:build linux

package main

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
)

const (
	met    = "met"
	missed = "MISSED"
	notRun = "NOT RUN"
)

var columns = []string{"Work", "tierd", "Baseline", "Result", "Target", "Verdict"}

// row is one line of the results.
type row struct {
	work, tierd, baseline   string
	result, target, verdict string
}

func (r row) cells() []string {
	return []string{r.work, r.tierd, r.baseline, r.result, r.target, r.verdict}
}

// target is a bound on a result. The zero target only reports it.
type target struct {
	words string
	bound float64
	holds func(float64) bool
}

func atLeast(bound float64) target {
	return target{"at least", bound, func(v float64) bool { return v >= bound }}
}

func atMost(bound float64) target {
	return target{"at most", bound, func(v float64) bool { return v <= bound }}
}

// judged returns r with a result, which format prints, and its verdict.
func (r row) judged(format string, value float64, goal target) row {
	r.result = fmt.Sprintf(format, value)
	if goal.holds != nil {
		r.target, r.verdict = goal.words+" "+fmt.Sprintf(format, goal.bound), missed
		if goal.holds(value) {
			r.verdict = met
		}
	}
	return r
}

// compared returns the row for paired samples of tierd and a peer: the median
// of each, which format prints, and the median of the pairs' ratios.
func compared(work, format string, ours []float64, peer string, theirs []float64, goal target) row {
	ratios := make([]float64, len(ours))
	for i := range ours {
		ratios[i] = ours[i] / theirs[i]
	}
	r := row{work: work, tierd: fmt.Sprintf(format, median(ours)), baseline: peer + ": " + fmt.Sprintf(format, median(theirs))}
	return r.judged("%.2f×", median(ratios), goal)
}

func printTable(out io.Writer, rows []row) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, strings.Join(columns, "\t"))
	for _, r := range rows {
		fmt.Fprintln(w, strings.Join(r.cells(), "\t"))
	}
	return w.Flush()
}
