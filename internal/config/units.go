package config

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"bridge/internal/clock"
)

// none is how a limit is switched off. It is held as zero.
const none = "none"

type unit struct {
	name string
	size int64
}

const day = 24 * time.Hour

var (
	sizeUnits     = []unit{{"tb", 1 << 40}, {"gb", 1 << 30}, {"mb", 1 << 20}, {"kb", 1 << 10}}
	durationUnits = []unit{{"d", int64(day)}, {"h", int64(time.Hour)}, {"m", int64(time.Minute)}, {"s", int64(time.Second)}}

	sizeForm   = regexp.MustCompile(`^(\d+(?:\.\d+)?)\s*(?:([kmgt])i?b?|b|bytes?)?$`)
	countForm  = regexp.MustCompile(`^\d+(?:_\d+)*$`)
	numberForm = regexp.MustCompile(`^\d+(?:\.\d+)?$`)

	errZero = errors.New("0 is not a limit; write none for no limit")
)

// keyword folds letter case, and every kind of space to a plain one.
func keyword(text string) string { return strings.ToLower(strings.Join(strings.Fields(text), " ")) }

// ParseSize reads bytes, or a number with kb, mb or gb, counted in 1024s. It returns 0 for none.
func ParseSize(text string) (int64, error) {
	if keyword(text) == none {
		return 0, nil
	}
	parts := sizeForm.FindStringSubmatch(keyword(text))
	if parts == nil || parts[2] == "" && strings.Contains(parts[1], ".") {
		return 0, fmt.Errorf("%.40q is not a size; write bytes, a size such as 200 mb, or none", text)
	}
	size, _ := strconv.ParseFloat(parts[1], 64) // the form is checked, and an overflow is infinite
	for _, u := range sizeUnits {
		if u.name[:1] == parts[2] {
			size *= float64(u.size)
		}
	}
	switch {
	case size < 1:
		return 0, errZero
	case size > 1<<53:
		return 0, fmt.Errorf("%.40q is too large; write none for no limit", text)
	}
	return int64(size), nil
}

// FormatSize writes a size exactly, as ParseSize reads it.
func FormatSize(size int64) string {
	if size == 0 {
		return none
	}
	for _, u := range sizeUnits {
		if size%u.size == 0 {
			return fmt.Sprintf("%d %s", size/u.size, u.name)
		}
	}
	return strconv.FormatInt(size, 10)
}

// ParseDuration reads a duration such as 500ms, 1h30m, 30 min or 2w. It returns 0 for none.
func ParseDuration(text string) (time.Duration, error) {
	word := strings.ReplaceAll(keyword(text), " ", "")
	switch {
	case word == none:
		return 0, nil
	case word != "0" && numberForm.MatchString(word):
		return 0, fmt.Errorf("%.40q needs a unit, such as %.40ss", text, word)
	}
	total, ok := clock.ParseDuration(word)
	switch {
	case !ok:
		return 0, fmt.Errorf("%.40q is not a duration; write one such as 500ms, 90s, 15m, 2h or 7d, or none", text)
	case total == 0:
		return 0, errZero
	case total < time.Millisecond:
		return 0, fmt.Errorf("%.40q is too short; the shortest is 1ms", text)
	}
	return total, nil
}

// FormatDuration writes a duration exactly, as ParseDuration reads it.
func FormatDuration(d time.Duration) string {
	if d == 0 {
		return none
	}
	for _, u := range durationUnits {
		if int64(d)%u.size == 0 {
			return fmt.Sprintf("%d%s", int64(d)/u.size, u.name)
		}
	}
	return d.String()
}

func parseCount(text string) (int64, error) {
	word := keyword(text)
	if word == none {
		return 0, nil
	}
	n, err := strconv.ParseInt(strings.ReplaceAll(word, "_", ""), 10, 64)
	switch {
	case err != nil || !countForm.MatchString(word):
		return 0, fmt.Errorf("%.40q is not a count; write a whole number such as 1000, or none", text)
	case n == 0:
		return 0, errZero
	}
	return n, nil
}

// FormatCount writes a limit on a number of things.
func FormatCount(n int64) string {
	if n == 0 {
		return none
	}
	return strconv.FormatInt(n, 10)
}

func parseNumber(text string) (float64, error) {
	n, err := strconv.ParseFloat(keyword(text), 64)
	if err != nil || !numberForm.MatchString(keyword(text)) {
		return 0, fmt.Errorf("%.40q is not a number such as 2 or 1.5", text)
	}
	return n, nil
}

func parseBool(text string) (bool, error) {
	switch keyword(text) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%.40q is neither true nor false", text)
}
