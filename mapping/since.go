package mapping

import (
	"fmt"
	"strings"
	"time"

	"bridge/core"
	"bridge/internal/clock"
)

// ParseTime reads one end of a replay: how long ago, such as 90s or 7d, or a time in RFC 3339.
// name is what the client calls the value.
func ParseTime(name, text string) (core.Instant, error) {
	// In a query, the + of an offset that was not encoded arrives as a space.
	at, err := time.Parse(time.RFC3339, strings.Replace(text, " ", "+", 1))
	if err != nil {
		ago, ok := clock.ParseDuration(text)
		if !ok || text == "0" { // which could as well mean the beginning
			return 0, fmt.Errorf("%w %s %.40q: write how long ago, such as 90s or 7d, or a time such as 2026-03-01T09:30:00Z", core.ErrInvalid, name, text)
		}
		at = time.Now().Add(-ago)
	}
	return core.Instant(max(at.UnixMilli(), 1)), nil
}
