package peer

import (
	"strconv"
	"testing"

	"bridge/integration/internal/harness"
)

// Connect dials the broker or fails the test, whose end drops the connection.
func Connect(t testing.TB, b *harness.Broker, p Protocol, o Options) *Client {
	t.Helper()
	c, err := Dial(p, b.Addr(p.Listener()), o)
	Check(t, err)
	t.Cleanup(c.Drop)
	return c
}

// Listen is Connect, and returns once the client is subscribed.
func Listen(t testing.TB, b *harness.Broker, p Protocol, o Options, s Subscription) *Client {
	t.Helper()
	c := Connect(t, b, p, o)
	Check(t, c.Subscribe(s))
	return c
}

// AwaitService waits until a node of a cluster has had something synced.
func AwaitService(t testing.TB, b *harness.Broker) {
	t.Helper()
	AwaitDeclared(t, b, "probe")
}

// AwaitDeclared declares a queue, and tries again while the cluster cannot serve.
func AwaitDeclared(t testing.TB, b *harness.Broker, queue string) {
	t.Helper()
	harness.Eventually(t, "the cluster declares "+queue, func() bool { return AdminOf(b).Declare(queue, "{}") == nil })
}

// AdminOf returns the broker's admin API.
func AdminOf(b *harness.Broker) Admin { return Admin{b.Addr("admin"), b.OthersAddrs("admin")} }

// Check fails the test on an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Numbered returns n messages whose bodies count up from first.
func Numbered(to Address, first, n int) []Message {
	messages := make([]Message, n)
	for i := range messages {
		messages[i] = Message{To: to, Body: []byte(strconv.Itoa(first + i))}
	}
	return messages
}

// Hold returns the next delivery without acking it, or fails the test.
func (c *Client) Hold(t testing.TB) Delivery {
	t.Helper()
	d, err := c.Next()
	Check(t, err)
	return d
}

// Take acks and returns the next delivery, or fails the test.
func (c *Client) Take(t testing.TB) Delivery {
	t.Helper()
	d := c.Hold(t)
	Check(t, c.Ack(d))
	return d
}

// Expect takes as many deliveries as there are messages, and fails the test
// unless they have those bodies in that order.
func (c *Client) Expect(t testing.TB, want ...Message) {
	t.Helper()
	for i, m := range want {
		d, err := c.Next()
		if err != nil || string(d.Body) != string(m.Body) {
			t.Fatalf("delivery %d of %d is %.40q (%v), want %.40q", i+1, len(want), d.Body, err, m.Body)
		}
		Check(t, c.Ack(d))
	}
}
