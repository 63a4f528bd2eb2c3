package link

import (
	"net/http"
	"testing"
	"time"
)

func TestRetryAfterIsSecondsOrADateAndHasABound(t *testing.T) {
	now := time.Date(2026, 1, 31, 12, 0, 0, 0, time.UTC)
	in := func(d time.Duration) string { return now.Add(d).Format(http.TimeFormat) }
	for _, c := range []struct {
		retryAfter, date string
		want             time.Duration
	}{
		{"", "", 0}, {"soon", "", 0}, {"-5", "", 0}, {"7", "", 7 * time.Second}, {"99999999999999999999", "", time.Hour},
		{in(time.Minute), "", time.Minute}, {in(-time.Minute), "", 0}, {in(-time.Minute), in(-3 * time.Minute), 2 * time.Minute},
	} {
		if got := parseRetryAfter(http.Header{"Retry-After": {c.retryAfter}, "Date": {c.date}}, now); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
