package mapping_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"bridge/core"
	"bridge/mapping"
)

func TestTimeIsHowLongAgoOrRFC3339(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // whose clock starts with the year 2000
		for text, want := range map[string]string{
			"0s":                        "2000-01-01T00:00:00Z",
			"1h30m":                     "1999-12-31T22:30:00Z",
			"1w":                        "1999-12-25T00:00:00Z",
			"36500d":                    "1970-01-01T00:00:00.001Z",
			"2026-03-01T09:30:00.25Z":   "2026-03-01T09:30:00.25Z",
			"2026-03-01T09:30:00+02:00": "2026-03-01T07:30:00Z",
			"2026-03-01T09:30:00 02:00": "2026-03-01T07:30:00Z",
		} {
			at, err := mapping.ParseTime("since", text)
			if got := at.Time().UTC().Format(time.RFC3339Nano); err != nil || got != want {
				t.Errorf("%q is %s (%v), want %s", text, got, err, want)
			}
		}
		for _, text := range []string{"", "0", "60", "-1h", "1y", "none", "2026-03-01", "999999999999d"} {
			if _, err := mapping.ParseTime("since", text); !errors.Is(err, core.ErrInvalid) {
				t.Errorf("%q gives %v, want a refusal", text, err)
			}
		}
	})
}
