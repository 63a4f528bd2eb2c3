package feed

import (
	"bufio"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	"bridge/core"
	"bridge/integration/coretest"
	"bridge/internal/auth"
)

func startHandler(t *testing.T) (*core.Broker, *Handler) {
	t.Helper()
	b, _ := coretest.Open(t, t.TempDir())
	h := NewHandler(b, Options{Auth: auth.New(nil, nil).NewDirectory(), Log: slog.New(slog.DiscardHandler)})
	t.Cleanup(func() { _ = h.Close() })
	return b, h
}

func streamRequest(t *testing.T) *http.Request {
	t.Helper()
	r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/topics/news", nil)
	r.Header.Set("Accept", eventStreamType)
	return r
}

func TestStreamThatAsksWhileTheBrokerStopsIsToldToComeBack(t *testing.T) {
	b, h := startHandler(t)
	b.Stop()
	w := httptest.NewRecorder()
	h.ServeHTTP(w, streamRequest(t))
	if w.Code != http.StatusOK || w.Header().Get("Content-Type") != eventStreamType || !strings.HasPrefix(w.Body.String(), "retry: 1000\nevent: end\n") {
		t.Errorf("got %d %v %q", w.Code, w.Header(), w.Body)
	}
}

// A pipedResponse takes bytes only as fast as the test reads them.
type pipedResponse struct {
	*httptest.ResponseRecorder
	pipe io.Writer
}

func (r pipedResponse) Write(p []byte) (int, error) { return r.pipe.Write(p) }

func TestLoneStreamMissesNothingOfABurstThatExceedsItsBuffer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, h := startHandler(t)
		events, w := io.Pipe()
		defer events.Close()
		go h.ServeHTTP(pipedResponse{httptest.NewRecorder(), w}, streamRequest(t))
		synctest.Wait()
		const size, count = 64 << 10, tailBytes * 3 / 2 / (64 << 10)
		for n := range count {
			m := core.NewMessage(core.TopicAddress("news"), []byte(strconv.Itoa(n)+strings.Repeat(" ", size)))
			if err := b.Publish(t.Context(), core.ClientInfo{}, m); err != nil {
				t.Fatal(err)
			}
		}
		synctest.Wait()
		lines := bufio.NewReader(events)
		for n := 0; n < count; {
			line, err := lines.ReadString('\n')
			switch {
			case err != nil:
				t.Fatal(err)
			case !strings.HasPrefix(line, "data: "):
			case !strings.Contains(line, `"body":"`+strconv.Itoa(n)+" "):
				t.Fatalf("in place of message %d came %.200s", n, line)
			default:
				n++
			}
		}
	})
}

func TestLargeBodyIsTheSameJSONAsASmallOne(t *testing.T) {
	b, _ := startHandler(t)
	for _, unit := range []string{"a\"<é\u2028😀\n", "\xff\x00binary"} {
		body := strings.Repeat(unit, writeStep/4+1)
		w := httptest.NewRecorder()
		out := output{broker: b, w: w}
		out.message(show(core.NewMessage(core.TopicAddress("news"), []byte(body)), 0))
		out.flush()
		got := message{Body: new(string)}
		if err := json.Unmarshal(w.Body.Bytes(), &got); err != nil || *got.Body+string(got.BodyBase64) != body || got.Name != "news" {
			t.Errorf("%q came as %.200s: %v", unit, w.Body, err)
		}
	}
}
