package content

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

// A sink is the server behind a webhook.
type sink struct {
	*httptest.Server
	t *testing.T

	mu       sync.Mutex
	judge    func(http.ResponseWriter, request) (status int)
	requests []request
}

type request struct {
	*http.Request
	body   string
	at     time.Time
	status int
}

func newSink(t *testing.T) *sink {
	s := &sink{t: t}
	s.Server = httptest.NewUnstartedServer(s)
	t.Cleanup(s.Close)
	return s
}

func startSink(t *testing.T, status int) *sink {
	s := newSink(t)
	s.answer(status)
	s.Start()
	return s
}

func (s *sink) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	s.mu.Lock()
	defer s.mu.Unlock()
	got := request{Request: r, body: string(body), at: time.Now()}
	got.status = s.judge(w, got)
	s.requests = append(s.requests, got)
	if got.status == 0 {
		panic(http.ErrAbortHandler)
	}
	w.WriteHeader(got.status)
	fmt.Fprint(w, "the sink\nsays ", got.status, strings.Repeat(".", 1000))
}

// answer gives every request that status. With 0, the connection is cut instead.
func (s *sink) answer(status int) { s.decide(func(http.ResponseWriter, request) int { return status }) }

func (s *sink) decide(judge func(http.ResponseWriter, request) int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.judge = judge
}

func (s *sink) seen() []request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clip(s.requests)
}

func (s *sink) await(n int) []request {
	s.t.Helper()
	harness.Eventually(s.t, fmt.Sprintf("%d requests arrive", n), func() bool { return len(s.seen()) >= n })
	return s.seen()
}

// expectTaken waits for the lines of the requests that succeeded, and wants no others.
func (s *sink) expectTaken(want ...string) {
	s.t.Helper()
	var lines []string
	harness.Eventually(s.t, fmt.Sprintf("the sink takes %d lines", len(want)), func() bool {
		lines = nil
		for _, r := range s.seen() {
			if r.status/100 == 2 {
				lines = append(lines, strings.Split(strings.TrimSuffix(r.body, "\n"), "\n")...)
			}
		}
		return len(lines) >= len(want)
	})
	equal(s.t, "the lines", strings.Join(lines, "|"), strings.Join(want, "|"))
}

// hook declares a webhook for s/#, with further keys for it and for its mapping.
func hook(url, keys, mapping string) string {
	return fmt.Sprintf("links: [{name: hook, url: %q, out: [{local: 's/#', %s}], %s}]\n", url, mapping, keys)
}

type linkStatus struct {
	URL, State                      string
	LastError                       string `json:"last_error"`
	Waiting, Sent, Refused, Retries int
}

func awaitLink(t testing.TB, b *harness.Broker, what string, holds func(linkStatus) bool) (status linkStatus) {
	t.Helper()
	defer func() {
		if t.Failed() {
			t.Logf("the link's status is %+v", status)
		}
	}()
	harness.Eventually(t, what, func() bool {
		text, err := peer.AdminOf(b).Do(http.MethodGet, "/api/v1/links", "")
		var answer struct{ Links []linkStatus }
		if err != nil || json.Unmarshal(text, &answer) != nil || len(answer.Links) == 0 {
			return false
		}
		status = answer.Links[0]
		return holds(status)
	})
	return status
}

func awaitState(t testing.TB, b *harness.Broker, state, lastError string) linkStatus {
	t.Helper()
	return awaitLink(t, b, "the link is "+state+": "+lastError, func(s linkStatus) bool {
		return s.State == state && strings.Contains(s.LastError, lastError)
	})
}

func numbers(n int) (bodies []string) {
	for i := range n {
		bodies = append(bodies, fmt.Sprint(i))
	}
	return bodies
}
