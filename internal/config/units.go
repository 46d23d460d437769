package config

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/xhit/go-str2duration/v2"
)

// As in postgresql.conf, a kilobyte is 1024 bytes.
const (
	kilobyte int64 = 1 << (10 * (iota + 1))
	megabyte
	gigabyte
	terabyte

	maxSize     = 1024 * terabyte
	maxDuration = 3650 * 24 * time.Hour
)

var (
	errDuration = errors.New(`want a duration with a unit (ms, s, m, h, d, w), such as "30s", "1h30m" or "7d"`)
	errSize     = errors.New(`want a size with a unit (B, kB, MB, GB, TB), such as "256MB"`)

	// A space may follow a number or a unit, but not split a number.
	durationSyntax = regexp.MustCompile(`^(\d*\.?\d+ *[a-zµ]+ *)+$`)
	sizeSyntax     = regexp.MustCompile(`^(\d*\.?\d+) *(?:([kmgt])i?)?b$`)
)

// ParseDuration reads a duration such as 250ms, 1h30m, 5min or 7d. A number without a unit is an error.
func ParseDuration(s string) (time.Duration, error) {
	s = strings.TrimSpace(s)
	if !durationSyntax.MatchString(s) {
		return 0, errDuration
	}
	d, err := str2duration.ParseDuration(strings.NewReplacer(" ", "", "min", "m").Replace(s))
	if err != nil {
		return 0, errDuration
	}
	return d, nil
}

// parseSize returns a float so that a size too large for int64 fails its range check.
func parseSize(s string) (float64, error) {
	parts := sizeSyntax.FindStringSubmatch(strings.ToLower(strings.TrimSpace(s)))
	if parts == nil {
		return 0, errSize
	}
	n, err := strconv.ParseFloat(parts[1], 64)
	if err != nil {
		return 0, errSize
	}
	units := map[string]int64{"": 1, "k": kilobyte, "m": megabyte, "g": gigabyte, "t": terabyte}
	return n * float64(units[parts[2]]), nil
}

// formatSize writes a whole number of the largest unit that divides n, which must be positive.
func formatSize(n int64) string {
	units := []string{"B", "kB", "MB", "GB", "TB"}
	for len(units) > 1 && n%kilobyte == 0 {
		n, units = n/kilobyte, units[1:]
	}
	return fmt.Sprint(n, units[0])
}
