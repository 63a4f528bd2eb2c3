package clock

import (
	"math"
	"regexp"
	"strconv"
	"time"
)

const day = 24 * time.Hour

var durationPart = regexp.MustCompile(`^(\d+(?:\.\d+)?|\.\d+)([a-zµ]+)`)

// durationWords has no months or years, whose lengths vary.
var durationWords = map[string]time.Duration{
	"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond,
	"ms": time.Millisecond, "millisecond": time.Millisecond, "milliseconds": time.Millisecond,
	"s": time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
	"m": time.Minute, "min": time.Minute, "mins": time.Minute, "minute": time.Minute, "minutes": time.Minute,
	"h": time.Hour, "hr": time.Hour, "hrs": time.Hour, "hour": time.Hour, "hours": time.Hour,
	"d": day, "day": day, "days": day,
	"w": 7 * day, "week": 7 * day, "weeks": 7 * day,
}

// ParseDuration adds up numbers that each have a unit, such as 1h30m or 2weeks.
func ParseDuration(word string) (total time.Duration, ok bool) {
	if word == "0" || word == "" {
		return 0, word == "0"
	}
	for word != "" {
		parts := durationPart.FindStringSubmatch(word)
		if parts == nil || durationWords[parts[2]] == 0 {
			return 0, false
		}
		count, _ := strconv.ParseFloat(parts[1], 64) // the form is checked, and an overflow is infinite
		length := math.Round(count * float64(durationWords[parts[2]]))
		if length+float64(total) >= math.MaxInt64 {
			return 0, false
		}
		total, word = total+time.Duration(length), word[len(parts[0]):]
	}
	return total, true
}
