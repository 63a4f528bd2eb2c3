package feed_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"
)

const withHistory = `topics: [{match: "s/#", history: 100}]`

func TestStreamBeginsInTheHistoryAndResumesWhereItWasCutOff(t *testing.T) {
	_, c := start(t, withHistory)
	c.post("/topics/s/a?retain=true", "1")
	c.post("/topics/s/b", "2", "3")
	s := c.stream("/topics/s/%23?since=1h")
	s.expect("1", "2")
	s.body.Close()
	c.post("/topics/s/a", "4")
	c.stream("/topics/s/%23?since=1h", "Last-Event-ID", s.lastID).expect("3", "4")
	c.stream("/topics/s/%23?since=1h").expect("1", "2", "3", "4")
}

func TestPollThatDoesNotWaitGetsTheHistoryAndThenWhatIsNew(t *testing.T) {
	_, c := start(t, withHistory)
	same(t, c.page("GET", "/topics/s/%23?since=1h").bodies())
	c.post("/topics/s/a", "1", "2", "3")
	first := c.page("GET", "/topics/s/%23?since=1h&max=2")
	same(t, first.bodies(), "1", "2")
	second := c.page("GET", "/topics/s/%23?after="+first.Next)
	same(t, second.bodies(), "3")
	c.post("/topics/s/b", "4")
	same(t, c.collect("/topics/s/%23", second.Next, 1).bodies(), "4")
}

func TestHistoryLargerThanTheBufferIsPolledWhole(t *testing.T) {
	_, c := start(t, withHistory)
	const messages = 20
	for range messages {
		c.post("/topics/s/a", strings.Repeat("x", 1<<20))
	}
	first := c.page("GET", "/topics/s/a?since=1h")
	equal(t, len(first.Messages), 1)
	equal(t, len(c.collect("/topics/s/a", first.Next, messages-1).Messages), messages-1)
}

func TestFeedLeavesOutWhatIsOlderThanSince(t *testing.T) {
	_, c := start(t, withHistory)
	c.post("/topics/s/a", "reading")
	contains(t, c.want(http.StatusOK, "GET", "/topics/s/a?since=1h", "").body, "reading")
	later := url.QueryEscape(time.Now().Add(time.Second).Format(time.RFC3339Nano))
	equal(t, strings.Contains(c.want(http.StatusOK, "GET", "/topics/s/a?since="+later, "").body, "reading"), false)
}

func TestReadRefusesAParameterThatItDoesNotKnow(t *testing.T) {
	_, c := start(t, withHistory)
	for _, accept := range []string{"text/event-stream", "application/json", "application/atom+xml"} {
		contains(t, c.want(http.StatusBadRequest, "GET", "/topics/s/a?snice=1h", "", "Accept", accept).body, "snice")
	}
	c.want(http.StatusBadRequest, "GET", "/topics/s/a?entry=1&snice=1h", "")
	c.want(http.StatusBadRequest, "GET", "/atom?snice=1h", "")
}
