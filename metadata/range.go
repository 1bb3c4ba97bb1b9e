package metadata

import (
	"cmp"
	"fmt"
	"slices"
)

// Range is the offsets from Start up to, but not including, End.
type Range struct {
	Start int64 `json:"start"`
	End   int64 `json:"end"`
}

// Empty reports whether the range holds no offset.
func (r Range) Empty() bool { return r.End <= r.Start }

// Last returns the last offset in the range, which is what users see as its end.
func (r Range) Last() int64 { return r.End - 1 }

// Contains reports whether offset lies in the range.
func (r Range) Contains(offset int64) bool { return r.Start <= offset && offset < r.End }

// Intersect returns the offsets that lie in both ranges.
func (r Range) Intersect(other Range) Range {
	return Range{max(r.Start, other.Start), min(r.End, other.End)}
}

// String returns the first and last offset, such as "1200..1873".
func (r Range) String() string { return fmt.Sprintf("%d..%d", r.Start, r.Last()) }

// Without returns the parts of r that lie in none of the others, in order.
func (r Range) Without(others ...Range) []Range {
	var rest []Range
	for _, other := range slices.SortedFunc(slices.Values(others), compareRanges) {
		if r.Intersect(other).Empty() {
			continue
		}
		if r.Start < other.Start {
			rest = append(rest, Range{r.Start, other.Start})
		}
		r.Start = other.End
	}
	if !r.Empty() {
		rest = append(rest, r)
	}
	return rest
}

func compareRanges(a, b Range) int {
	return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.End, b.End))
}
