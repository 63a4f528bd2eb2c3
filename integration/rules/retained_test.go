package rules

import (
	"encoding/json"
	"fmt"
	"net/http"
	"testing"
	"time"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

// A reader is one way to subscribe to a filter.
type reader struct {
	name           string
	protocol       peer.Protocol
	durable, noAck bool
}

func (r reader) String() string { return r.name }

var (
	ackingReaders = []reader{{name: "mqtt3", protocol: peer.MQTT3}, {name: "mqtt5", protocol: peer.MQTT5}, {name: "stomp", protocol: peer.STOMP}}
	allReaders    = append([]reader{
		{name: "mqtt3-qos0", protocol: peer.MQTT3, noAck: true},
		{name: "stomp-auto", protocol: peer.STOMP, noAck: true},
		{name: "xmpp", protocol: peer.XMPP},
		{name: "session-mqtt3", protocol: peer.MQTT3, durable: true},
		{name: "session-mqtt5", protocol: peer.MQTT5, durable: true},
		{name: "durable", protocol: peer.STOMP, durable: true},
		{name: "follower", protocol: peer.XMPP, durable: true},
	}, ackingReaders...)
)

func (r reader) listen(t *testing.T, b *harness.Broker, filters ...string) *peer.Client {
	t.Helper()
	c := peer.Connect(t, b, r.protocol, peer.Options{Name: r.name, Durable: r.durable})
	for _, filter := range filters {
		peer.Check(t, c.Subscribe(peer.Subscription{From: peer.Topic(filter), NoAck: r.noAck}))
	}
	return c
}

// retainedUnder returns a retained message of 256 bytes for each of n topics.
func retainedUnder(prefix string, n int, value string) []peer.Message {
	messages := make([]peer.Message, n)
	for i := range messages {
		messages[i] = peer.Message{To: peer.Topic(fmt.Sprint(prefix, "/", i)), Body: fmt.Appendf(nil, "%-256s", value), Retain: true}
	}
	return messages
}

// smallBounds are far below what the small loads replay, as the defaults once were below the full ones.
func smallBounds() string {
	if *fullSize {
		return ""
	}
	return `limits: {memory: 1 mb}
queues: [{match: "mqtt:*", max_messages: 100}, {match: "stomp:*", max_messages: 100}, {match: "xmpp:*", max_messages: 100}]`
}

func TestNewSubscriptionGetsEveryRetainedMessage(t *testing.T) {
	t.Parallel()
	b, admin := start(t, smallBounds())
	many := retainedUnder("site/a", sized(1000, 150_000), "x")
	sent := append(retainedUnder("site/b", 100, "x"), many...)
	peer.Check(t, connect(t, b, peer.MQTT5, "publisher").Publish(sent...))

	harness.AtOnce(t, allReaders, func(t *testing.T, r reader) {
		filters := []string{"site/a/#", "site/b/#"}
		if r.durable && r.protocol == peer.STOMP { // whose name stands for one destination
			filters = []string{"site/#"}
		}
		c := r.listen(t, b, filters...)
		seen := map[peer.Address]bool{}
		for len(seen) < len(sent) {
			d, err := c.Next()
			if err != nil {
				t.Fatalf("after %d of %d: %v", len(seen), len(sent), err)
			}
			peer.Check(t, c.Ack(d))
			seen[d.To] = true
		}
	})
	answer, err := peer.Admin{Addr: b.Addr("http")}.Do(http.MethodGet, "/topics/site/%23?wait=0s", "")
	peer.Check(t, err)
	var page struct{ Messages []struct{} }
	peer.Check(t, json.Unmarshal(answer, &page))
	equal(t, "retained messages in a poll", len(page.Messages), len(sent))
	expectNoDrops(t, admin)
}

func TestSubscriberThatAcksGetsAllRetainedAndLiveMessages(t *testing.T) {
	t.Parallel()
	harness.AtOnce(t, ackingReaders, func(t *testing.T, r reader) {
		b, admin := start(t, smallBounds())
		old := retainedUnder("site", sized(2000, 100_000), "old")
		publisher := connect(t, b, peer.MQTT5, "publisher")
		peer.Check(t, publisher.Publish(old...))
		c := r.listen(t, b, "site/#")

		// One live message for each 1,000 taken is 20 a second. They are for the topics that the replay reaches last.
		live, missing := retainedUnder("site", len(old), "new"), len(old)/1000
		newest := map[peer.Address]string{}
		pace := time.Tick(50 * time.Millisecond)
		for taken := 0; len(newest) < len(old) || missing > 0; taken++ {
			if n := taken / 1000; taken%1000 == 0 && n < len(old)/1000 {
				<-pace
				peer.Check(t, publisher.Publish(live[len(live)-1-n]))
			}
			d := c.Take(t)
			value := string(d.Body[:3])
			if newest[d.To] == "new" && value == "old" {
				t.Fatalf("%s went back to its old value", d.To.Name)
			}
			if value == "new" && newest[d.To] != "new" {
				missing--
			}
			newest[d.To] = value
		}
		expectNoDrops(t, admin)
	})
}
