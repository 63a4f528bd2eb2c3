package loglimit

import (
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"bridge/core/internal/message"
)

// lines is a log that a test can read while a timer writes it.
type lines chan string

func (l lines) Write(p []byte) (int, error) {
	l <- string(p)
	return len(p), nil
}

func newDrops() (*Drops, lines) {
	log := make(lines, 100)
	return &Drops{Log: slog.New(slog.NewTextHandler(log, nil))}, log
}

func (l lines) expect(t *testing.T, ending string) {
	t.Helper()
	if line := <-l; !strings.HasSuffix(line, ending+"\n") {
		t.Errorf("the log says %q, want it to end with %q", line, ending)
	}
}

func TestDropsThatGoOnAreToldEachMinuteWithTheirTrueNumber(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, log := newDrops()
		for range 100 {
			d.Dropped("jobs", message.Expired, 2)
			time.Sleep(700 * time.Millisecond)
		}
		log.expect(t, "queue=jobs reason=expired dropped=172")
		log.expect(t, "queue=jobs reason=expired dropped=28")
	})
}

func TestReportNamesTheWorstQueuesAndAddsUpTheRest(t *testing.T) {
	d, log := newDrops()
	d.Held("full", message.Rejected)
	for n := range dropLines + 1 {
		d.Dropped(strconv.Itoa(n), message.Expired, int64(100-n))
	}
	d.Report()
	for n := range dropLines {
		log.expect(t, "dropped="+strconv.Itoa(100-n))
	}
	log.expect(t, "queues=2 dropped=90 held=1")
}

func TestEachCauseIsNewsOnceAMinuteAndOnlyAFewAre(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c Causes
		for minute := range 2 {
			var news string
			for _, cause := range []string{"a", "a", "b", "c"} {
				if c.IsNews(cause, 2) {
					news += cause
				}
			}
			if news != "ab" {
				t.Errorf("the news of minute %d was %q", minute, news)
			}
			time.Sleep(time.Minute)
		}
	})
}
