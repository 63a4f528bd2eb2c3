// Package admin_test drives the admin listener as operators do: with HTTP, the command line and a browser.
package admin_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

// withUsers has an admin, a user who may look at orders and no more, and one who may purge them.
// Clients with no login may do anything that clients do.
const withUsers = `
anonymous:
  allow: [{actions: [publish, subscribe], topic: "#"}, {actions: [publish, subscribe], queue: "*"}]
users:
  - {name: ops, password: ops-secret, admin: true}
  - name: viewer
    password: viewer-secret
    allow: [{actions: [browse], queue: "orders*"}, {actions: [subscribe], topic: "site/#"}]
    deny: [{actions: [subscribe], topic: "site/secret"}]
  - name: cleaner
    password: cleaner-secret
    allow: [{actions: [browse, purge, manage], queue: "orders*"}]
`

// A caller makes requests as one user, whose password is NAME-secret. With no user it does not log in.
type caller struct {
	t      *testing.T
	broker *harness.Broker
	user   string
}

func start(t *testing.T, config string) caller {
	t.Helper()
	t.Parallel()
	return caller{t: t, broker: harness.Start(t, config)}
}

func (c caller) as(user string) caller { return caller{c.t, c.broker, user} }

func (c caller) request(method, path, body string) *http.Request {
	c.t.Helper()
	request, err := http.NewRequestWithContext(c.t.Context(), method, c.broker.URL("admin")+path, strings.NewReader(body))
	peer.Check(c.t, err)
	if c.user != "" {
		request.SetBasicAuth(c.user, c.user+"-secret")
	}
	return request
}

// send fails the test unless the answer has the status, and is JSON if it is an error. It returns the body.
func (c caller) send(status int, request *http.Request) string {
	c.t.Helper()
	response, err := http.DefaultClient.Do(request)
	peer.Check(c.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	peer.Check(c.t, err)
	if response.StatusCode != status {
		c.t.Fatalf("%s %s as %q: got %d %s, want %d", request.Method, request.URL.RequestURI(), c.user, response.StatusCode, body, status)
	}
	if status >= 400 && decode[struct{ Error string }](c.t, string(body)).Error == "" {
		c.t.Fatalf("%s %s: the answer %s gives no error", request.Method, request.URL.RequestURI(), body)
	}
	return string(body)
}

// want makes a request that is written as "METHOD PATH [BODY]", with the path under /api/v1 unless it starts with a slash.
func (c caller) want(status int, line string) string {
	c.t.Helper()
	method, rest, _ := strings.Cut(line, " ")
	path, body, _ := strings.Cut(rest, " ")
	if !strings.HasPrefix(path, "/") {
		path = "/api/v1/" + path
	}
	return c.send(status, c.request(method, path, body))
}

func (c caller) queue(name string) peer.QueueStats {
	c.t.Helper()
	return decode[peer.QueueStats](c.t, c.want(200, "GET queues/"+url.PathEscape(name)))
}

// fill publishes the bodies 0 to n-1, with a header that says whether each is odd.
func (c caller) fill(queue string, n int) {
	c.t.Helper()
	messages := peer.Numbered(peer.Queue(queue), 0, n)
	for i := range messages {
		messages[i].Headers = map[string]string{"odd": fmt.Sprint(i % 2)}
	}
	c.publish(messages...)
}

func (c caller) publish(messages ...peer.Message) {
	c.t.Helper()
	publisher := peer.Connect(c.t, c.broker, peer.MQTT5, peer.Options{Name: "filler"})
	defer publisher.Close()
	peer.Check(c.t, publisher.Publish(messages...))
}

// overflow leaves n dead letters from a queue in the default dead store.
func (c caller) overflow(queue string, n int) {
	c.t.Helper()
	path := "PUT queues/" + url.PathEscape(queue)
	c.want(200, path+` {"max_messages": 1, "when_full": "drop_oldest"}`)
	before := c.queue(queue).Dead
	c.fill(queue, n+1)
	harness.Eventually(c.t, "the letters to be dead-stored", func() bool { return c.queue(queue).Dead == before+n })
	c.want(200, path+" {}")
}

// run runs a command, fails the test unless it exits with the status, and returns all that it printed.
func (c caller) run(status int, args ...string) string {
	c.t.Helper()
	return c.runWithInput(status, "", args...)
}

func (c caller) runWithInput(status int, input string, args ...string) string {
	c.t.Helper()
	cmd := c.broker.Command(args...)
	cmd.Stdin = strings.NewReader(input)
	if c.user != "" {
		cmd.Args, cmd.Env = append(cmd.Args, "--user", c.user), append(cmd.Env, "BRIDGE_PASSWORD="+c.user+"-secret")
	}
	result := harness.Run(c.t, cmd)
	if result.Status != status {
		c.t.Fatalf("%q exited with %d, want %d:\n%s%s", args, result.Status, status, result.Stdout, result.Stderr)
	}
	return result.Stdout + result.Stderr
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %q", err, text)
	}
	return value
}

// holds fails the test unless text has each part. Runs of spaces count as one.
func holds(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func lacks(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%q should not be in:\n%s", part, text)
		}
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
