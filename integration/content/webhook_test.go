package content

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

var sensor = peer.Topic("s/a")

func TestWebhookRequestCarriesTheTopicAKeyAndNothingThatAMessageAdds(t *testing.T) {
	t.Parallel()
	s := startSink(t, http.StatusOK)
	b := harness.Start(t, hook(s.URL+"/path-secret?token=query-secret", "headers: {Authorization: Bearer header-secret}", ""))
	awaitState(t, b, "connected", "")
	odd := b.Run("pub", "s/é, x\r\nInjected: 1", "a\nb", "--content-type", "a/b\r\nInjected: 1", "--header", "Injected=1")
	equal(t, "the status of pub, with "+odd.Stderr, odd.Status, 0)
	publish(t, b,
		peer.Message{To: sensor, Body: []byte("<a/>"), ContentType: "text/xml"},
		peer.Message{To: sensor, Body: []byte("{}")})
	got := s.await(3)
	first := got[0]
	equal(t, "the request", first.Method+" "+first.RequestURI+" "+first.body, "POST /path-secret?token=query-secret a\nb")
	equal(t, "the topic", first.Header.Get("Bridge-Topic"), "s/%C3%A9%2C%20x%0D%0AInjected:%201")
	equal(t, "the login", first.Header.Get("Authorization"), "Bearer header-secret")
	equal(t, "an added header", first.Header.Get("Injected"), "")
	keys := map[string]bool{"": true}
	for i, want := range []string{"text/plain; charset=utf-8", "text/xml", "application/json"} {
		equal(t, "the content type", got[i].Header.Get("Content-Type"), want)
		keys[got[i].Header.Get("Idempotency-Key")] = true
	}
	equal(t, "different keys, and none", len(keys), 4)

	s.Close()
	publish(t, b, say(sensor, "waits")...)
	awaitState(t, b, "disconnected", "connection refused")
	for _, shown := range []string{b.Logs(), b.Run("links").Stdout, b.Run("check", "--print").Stdout, b.Run("explain", "s/a", "--body", "1").Stdout} {
		contains(t, shown, s.URL)
		equal(t, "a secret shows in "+shown, strings.Contains(shown, "-secret"), false)
	}
}

func TestWebhookKeepsEverythingInOrderWhileTheFaultIsTheLinks(t *testing.T) {
	t.Parallel()
	elsewhere := startSink(t, http.StatusOK)
	states := map[int]string{0: "disconnected", 307: "refused", 401: "refused", 404: "refused", 415: "refused", 500: "refused", 503: "throttled"}
	s := startSink(t, 0)
	b := harness.Start(t, hook(s.URL, "batch: 4", ""))
	var want []string
	for status, state := range states {
		s.decide(func(w http.ResponseWriter, _ request) int {
			w.Header().Set("Location", elsewhere.URL)
			return status
		})
		for _, n := range numbers(10) {
			want = append(want, fmt.Sprint(status, "-", n))
		}
		before := len(s.seen())
		publish(t, b, say(sensor, want[len(want)-10:]...)...)
		tries := s.await(before + 2)[before:]
		equal(t, "the repeated request", tries[1].Header.Get("Idempotency-Key")+tries[1].body, tries[0].Header.Get("Idempotency-Key")+tries[0].body)
		awaitState(t, b, state, strings.TrimPrefix(fmt.Sprint(status), "0"))
		s.answer(http.StatusAccepted)
		s.expectTaken(want...)
	}
	equal(t, "refused", awaitState(t, b, "connected", "").Refused, 0)
	equal(t, "redirected requests", len(elsewhere.seen()), 0)
}

func TestWebhookRepeatsARequestWithItsKeyAfterACrash(t *testing.T) {
	t.Parallel()
	s := startSink(t, http.StatusBadGateway)
	b := harness.Start(t, hook(s.URL, "", ""))
	publish(t, b, say(sensor, numbers(3)...)...)
	key := s.await(1)[0].Header.Get("Idempotency-Key")
	b.Kill()
	b.Start()
	s.answer(http.StatusOK)
	s.expectTaken(numbers(3)...)
	got := s.seen()
	equal(t, "the key", got[len(got)-3].Header.Get("Idempotency-Key"), key)
}

func TestWebhookWaitsForRetryAfterAndForItsRate(t *testing.T) {
	t.Parallel()
	s := newSink(t)
	s.decide(func(w http.ResponseWriter, _ request) int {
		if len(s.requests) > 0 {
			return http.StatusOK
		}
		w.Header().Set("Retry-After", "1")
		return http.StatusTooManyRequests
	})
	s.Start()
	b := harness.Start(t, hook(s.URL, "max_rate: 5/s", ""))
	publish(t, b, say(sensor, numbers(3)...)...)
	s.expectTaken(numbers(3)...)
	got := s.seen()
	if retry, all := got[1].at.Sub(got[0].at), got[3].at.Sub(got[0].at); retry < time.Second || all < 1400*time.Millisecond {
		t.Errorf("the retry came after %v, and the last request after %v", retry, all)
	}
}

func TestWebhookDeadStoresOnlyTheMessagesAtFault(t *testing.T) {
	t.Parallel()
	s := startSink(t, http.StatusServiceUnavailable)
	b := harness.Start(t, hook(s.URL, "batch: 50", `selector: "$ IS NULL OR $ < 100", format: "{{if ne .JSON 1}}n={{.JSON}}{{end}}"`))
	publish(t, b, say(sensor, append(numbers(120), "off")...)...)
	s.decide(func(_ http.ResponseWriter, r request) int {
		switch {
		case strings.Contains(r.body, "n=7\n"), strings.Contains(r.body, "n=60\n"):
			return http.StatusBadRequest
		case len(r.body) > 150:
			return http.StatusRequestEntityTooLarge
		}
		return http.StatusNoContent
	})
	var want []string
	for _, n := range numbers(100) {
		if !slices.Contains([]string{"1", "7", "60"}, n) {
			want = append(want, "n="+n)
		}
	}
	s.expectTaken(want...)
	letters := map[string]string{}
	for _, m := range awaitHeld(t, b, "dead", 3) {
		letters[string(m.Body)] = m.Headers["dead-reason"] + " " + m.Headers["dead-detail"]
	}
	contains(t, letters["7"], "rejected 400 Bad Request: the sink says 400...")
	contains(t, letters["60"], "rejected 400")
	contains(t, letters["off"], "undeliverable", "the body is not JSON")
	failures, err := peer.AdminOf(b).Metric("bridge_format_failures_total")
	peer.Check(t, err)
	equal(t, "format failures", failures, 1)

	s.answer(http.StatusOK)
	equal(t, "the status of redrive", b.Run("redrive", "dead", "--selector", "$ > 0").Status, 0)
	s.expectTaken(append(want, "n=7", "n=60")...)
}

func TestWebhookIsUnderMaxDeliveriesTTLAndPurge(t *testing.T) {
	t.Parallel()
	s := startSink(t, http.StatusUnauthorized)
	b := harness.Start(t, hook(s.URL, "batch: 10", "")+`queues: [{match: "link:hook", max_deliveries: 2, dead_store: "queue:dead"}]`)
	publish(t, b, say(sensor, "poison", "{\n\"a\": 2\n}\n")...)
	s.decide(func(_ http.ResponseWriter, r request) int {
		if strings.Contains(r.body, "poison") {
			return http.StatusInternalServerError
		}
		return http.StatusOK
	})
	s.expectTaken(`{"a":2}`)
	letter := awaitHeld(t, b, "dead", 1)[0]
	equal(t, "the letter", string(letter.Body)+" "+letter.Headers["dead-reason"], "poison max_deliveries")

	s.answer(http.StatusUnauthorized)
	publish(t, b, append(say(sensor, "1", "3"), peer.Message{To: sensor, Body: []byte("brief"), TTL: time.Second})...)
	equal(t, "the second letter", awaitHeld(t, b, "dead", 2)[1].Headers["dead-reason"], "expired")
	harness.Eventually(t, "a purge reaches the message between two requests", func() bool {
		report, err := peer.AdminOf(b).Purge("link:hook", url.Values{"selector": {"$ = 1"}})
		return err == nil && report.Purged == 1
	})
	s.answer(http.StatusOK)
	s.expectTaken(`{"a":2}`, "3")
}

func TestPurgeDuringASlowRequestSparesOnlyThatRequest(t *testing.T) {
	t.Parallel()
	arrived, purged := make(chan struct{}), make(chan struct{})
	s := newSink(t)
	s.decide(func(http.ResponseWriter, request) int {
		if len(s.requests) == 0 {
			close(arrived)
			select {
			case <-purged:
			case <-t.Context().Done():
			}
		}
		return http.StatusOK
	})
	s.Start()
	b := harness.Start(t, hook(s.URL, "batch: 100", ""))
	publish(t, b, say(sensor, "first")...)
	select {
	case <-arrived:
	case <-time.After(peer.Patience):
		t.Fatal("no request came")
	}
	publish(t, b, say(sensor, numbers(50)...)...)
	report, err := peer.AdminOf(b).Purge("link:hook", nil)
	peer.Check(t, err)
	equal(t, "purged", report.Purged, 50)
	close(purged)
	publish(t, b, say(sensor, "last")...)
	s.expectTaken("first", "last")
}

func TestWebhookTakesFromAQueueOverTLSAtItsSecondAddress(t *testing.T) {
	t.Parallel()
	s := newSink(t)
	s.answer(http.StatusOK)
	s.StartTLS()
	b := harness.New(t, fmt.Sprintf(`
routes: [{from: "topic:s/#", to: "queue:jobs"}]
links:
  - name: hook
    url: ["https://%s", %q]
    ca: ca.pem
    username: me
    password: secret
    out: [{local: "queue:jobs", selector: "$ > 5", format: "{{.Topic}} high"}, {local: "queue:jobs", selector: "$ < 2"}]`, harness.FreeAddr(t), s.URL))
	b.Write("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw})))
	b.Start()
	publish(t, b, say(sensor, "3", "9", "1")...)
	s.expectTaken("s/a high", "1")
	user, password, _ := s.seen()[0].BasicAuth()
	equal(t, "the login and the topic", user+" "+password+" "+s.seen()[0].Header.Get("Bridge-Topic"), "me secret s/a")
	equal(t, "what stays in the queue", string(awaitHeld(t, b, "jobs", 1)[0].Body), "3")
}

func TestWebhookGivesUpOnARequestThatGetsNoAnswer(t *testing.T) {
	t.Parallel()
	s := newSink(t)
	s.decide(func(_ http.ResponseWriter, r request) int {
		if len(s.requests) > 0 {
			return http.StatusOK
		}
		<-r.Context().Done()
		return 0
	})
	s.Start()
	b := harness.Start(t, hook(s.URL, "ack_timeout: 1s", ""))
	publish(t, b, say(sensor, "a")...)
	awaitState(t, b, "connected", "no answer came in 1s")
	equal(t, "the request that follows", s.await(2)[1].body, "a")
}
