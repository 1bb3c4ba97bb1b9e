//go:build linux

package main

import (
	"fmt"
	"html"
	"strconv"
	"strings"
)

// The chart's measures, in pixels.
const (
	chartWidth = 900
	barsLeft   = 430
	barsWidth  = 360
	rowHeight  = 24
	rowsTop    = 52
)

// bar is a row whose result and target are ratios.
type bar struct {
	row
	ratio, bound float64
}

func parseRatio(text string) (float64, bool) {
	number, ok := strings.CutSuffix(text[strings.LastIndexByte(text, ' ')+1:], "×")
	value, err := strconv.ParseFloat(number, 64)
	return value, ok && err == nil
}

// chart draws, as SVG, the rows in which tierd should reach some multiple of its baseline.
func chart(rows []row) string {
	var bars []bar
	longest := 1.0
	for _, r := range rows {
		ratio, ok := parseRatio(r.result)
		if bound, bounded := parseRatio(r.target); ok && bounded && strings.HasPrefix(r.target, atLeast(0).words) {
			bars, longest = append(bars, bar{r, ratio, bound}), max(longest, ratio, bound)
		}
	}
	x := func(ratio float64) float64 { return barsLeft + ratio/longest*barsWidth }
	bottom := rowsTop + len(bars)*rowHeight
	var svg strings.Builder
	put := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	put(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13" fill="#1f2328">`, chartWidth, bottom+28)
	put(`<rect width="100%%" height="100%%" fill="#fff"/>`)
	put(`<text x="12" y="22" font-size="15" font-weight="bold">tierd's speed as a multiple of its baseline's</text>`)
	put(`<text x="12" y="40" fill="#59636e">Longer is better. A black mark is the target.</text>`)
	put(`<path d="M%.1f %dV%d" stroke="#59636e" stroke-dasharray="3"/>`, x(1), rowsTop-4, bottom+4)
	put(`<text x="%.1f" y="%d" text-anchor="middle" fill="#59636e">baseline</text>`, x(1), bottom+18)
	for i, b := range bars {
		y, colour, label := rowsTop+i*rowHeight, "#4c8dd6", b.result
		if b.verdict != met {
			colour, label = "#e08a3c", label+" missed"
		}
		peer, _, _ := strings.Cut(b.baseline, ":")
		put(`<text x="%d" y="%d" text-anchor="end">%s <tspan fill="#59636e">/ %s</tspan></text>`, barsLeft-8, y+16, html.EscapeString(b.work), html.EscapeString(peer))
		put(`<rect x="%d" y="%d" width="%.1f" height="16" fill="%s"/>`, barsLeft, y+4, x(b.ratio)-barsLeft, colour)
		put(`<path d="M%.1f %dv20" stroke="#000" stroke-width="2"/>`, x(b.bound), y+2)
		put(`<text x="%.1f" y="%d">%s</text>`, x(max(b.ratio, b.bound, 1))+6, y+16, label)
	}
	put(`</svg>`)
	return svg.String()
}
