// Package units reads sizes and durations as people write them, such as 50MB and 7d.
package units

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/xhit/go-str2duration/v2"
)

// A comma is refused, not dropped: "1,5GB" is 1.5 GB to half the world.
// So is "1.000GB", whose dot may separate thousands.
var (
	sizeForm      = regexp.MustCompile(`^\d+(\.\d+)? *[A-Za-z]+$`)
	thousandsForm = regexp.MustCompile(`^[1-9]\d{0,2}\.\d{3}\D`)
)

// Bytes reads a whole number of bytes, which may be negative, or a number with
// a unit. kB, MB and GB are powers of 1000; KiB, MiB and GiB of 1024.
func Bytes(s string) (int64, error) {
	if n, err := strconv.ParseInt(s, 10, 64); err == nil {
		return n, nil
	}
	n, err := humanize.ParseBytes(s)
	if err != nil || n > math.MaxInt64 || !sizeForm.MatchString(s) || thousandsForm.MatchString(s) {
		return 0, fmt.Errorf("%q is not a size; write bytes as digits alone (1048576) or with a unit (1MiB, 1.5GB)", s)
	}
	return int64(n), nil
}

var errMonths = errors.New("M could be minutes or months; write m for minutes, or a number of days")

// Millis reads a whole number of milliseconds, which may be negative, or a
// duration in ms, s, m, h, d (24 hours) and w.
func Millis(s string) (int64, error) {
	if n, err := strconv.ParseInt(s, 10, 64); err == nil {
		return n, nil
	}
	if strings.Contains(strings.ReplaceAll(s, "MS", ""), "M") {
		return 0, fmt.Errorf("in %q, %w", s, errMonths)
	}
	d, err := str2duration.ParseDuration(unitGap.ReplaceAllString(strings.ToLower(s), "$1$2"))
	if err != nil || d < 0 || d%time.Millisecond != 0 || thousandsForm.MatchString(s) {
		return 0, fmt.Errorf("%q is not a duration; write milliseconds as digits alone (30000) or use ms, s, m, h, d or w (30s, 7d)", s)
	}
	return d.Milliseconds(), nil
}

var unitGap = regexp.MustCompile(`(\d) +([a-z])`)

// Rate reads bytes a second: a size, optionally followed by /s, /m, /h or /d.
func Rate(s string) (float64, error) {
	amount, per, _ := strings.Cut(s, "/")
	seconds := map[string]float64{
		"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "hour": 3600, "d": 86400, "day": 86400,
	}[strings.ToLower(strings.TrimSpace(per))]
	amount = strings.TrimSpace(amount)
	if bitsForm.MatchString(amount) {
		return 0, fmt.Errorf("%q may be in bits; write bytes with a capital B, such as 50MB/s", s)
	}
	n, err := Bytes(amount)
	if err != nil || n <= 0 || seconds == 0 {
		return 0, fmt.Errorf("%q is not a rate; write bytes a second (3000, 50MB) or for another period (100MB/d)", s)
	}
	return float64(n) / seconds, nil
}

var bitsForm = regexp.MustCompile(`[KMGT]i?b$`)
