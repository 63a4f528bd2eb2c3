//go:build !race

package memory

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"bridge/integration/internal/peer"
)

// request sends a request to the http listener, and reads nothing yet.
func (b broker) request(method, path, accept string) func() (io.Reader, error) {
	b.t.Helper()
	return b.requestAt("http", method, path, accept)
}

func (b broker) requestAt(listener, method, path, accept string) func() (io.Reader, error) {
	b.t.Helper()
	conn := b.openTCP(b.Addr(listener))
	b.t.Cleanup(func() { _ = conn.Close() })
	peer.Check(b.t, conn.SetDeadline(time.Now().Add(peer.Patience)))
	_, err := fmt.Fprintf(conn, "%s %s HTTP/1.1\r\nHost: localhost\r\nAccept: %s\r\n\r\n", method, path, accept)
	peer.Check(b.t, err)
	return func() (io.Reader, error) {
		answer, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err != nil {
			return nil, err
		}
		return answer.Body, nil
	}
}

func skip(answer func() (io.Reader, error), bytes int) error {
	body, err := answer()
	if err == nil {
		_, err = io.CopyN(io.Discard, body, int64(bytes))
	}
	return err
}

func TestHTTPBuffersAndTheExplorerAreCountedAndBounded(t *testing.T) {
	const limit, tails = 64 * mb, 8
	topics, body := size(20_000, 300_000), payload(kb)
	b := start(t, limit, tails*busyConnectionBytes)
	for i := range tails {
		peer.Check(t, skip(b.request(http.MethodGet, fmt.Sprintf("/topics/site/%d/%%23?wait=0s", i), "application/json"), 1))
	}
	factory, name := b.dial(login{name: "factory"}), func(i int) string { return fmt.Sprint("site/", i%tails, "/", i) }
	peer.Check(t, factory.publishMany(qos1, topics, name, body))
	b.awaitUsed(limit/16, limit/8+mb)

	peer.Check(t, skip(b.requestAt("admin", http.MethodGet, "/api/v1/watch", "text/event-stream"), 0))
	peer.Check(t, factory.publishMany(qos1, topics, name, body))
	b.awaitUsed(limit/8+mb, limit/4+mb)
}

func TestExplorersListOfNamesIsCounted(t *testing.T) {
	const topics = 5000
	b := start(t, 64*mb, 2*busyConnectionBytes+topics*retainedTopicBytes)
	name := func(i int) string { return fmt.Sprint("site/", i) }
	peer.Check(t, b.dial(login{name: "factory"}).publishMany(qos1|retain, topics, name, []byte("on")))
	b.awaitUsed(0, 0)
	_, err := peer.AdminOf(b.Broker).Do(http.MethodGet, "/api/v1/explorer?limit=1", "")
	peer.Check(t, err)
	b.awaitUsed(16*topics, 64*topics)
}
