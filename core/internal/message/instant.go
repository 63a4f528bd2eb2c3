package message

import (
	"math"
	"time"
)

// An Instant is a time in Unix milliseconds. Zero means none.
type Instant int64

// Now returns the present Instant.
func Now() Instant { return Instant(time.Now().UnixMilli()) }

// Time returns i as a time.Time.
func (i Instant) Time() time.Time { return time.UnixMilli(int64(i)) }

// Add returns the instant d after i, or the last one that there is.
func (i Instant) Add(d time.Duration) Instant {
	sum := i + Instant(d.Milliseconds())
	if d > 0 && sum < i {
		return math.MaxInt64
	}
	return sum
}

// Passed reports whether i is set and not after now.
func (i Instant) Passed(now Instant) bool { return i != 0 && i <= now }

// Earlier returns the earlier of two instants, of which either may be unset.
func Earlier(a, b Instant) Instant {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}
