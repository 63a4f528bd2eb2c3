//go:build external

package mosquitto_test

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"bridge/integration/internal/peer"
)

var seeds = flag.Int("seeds", 6, "over how many generated installations Mosquitto and the broker are compared")

// The imported broker keeps Mosquitto's ports, so Mosquitto moves aside.
const (
	home  = "127.0.0.1"
	aside = "127.0.0.2"
)

// An outcome is the set of all that a client saw in one visit.
type outcome map[string]bool

// Clients leave sessions and retained messages in Mosquitto. Then the broker is imported and Mosquitto starts
// again, and each client visits both: it takes what waits, subscribes again, and publishes to every topic.
func TestMosquittoAndTheImportedBrokerAllowAndDeliverTheSame(t *testing.T) {
	t.Parallel()
	seen := map[string]int{}
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { compare(generate(newSite(t), seed), seen) })
	}
	t.Log(seen)
	for _, kind := range []string{"login", "no-login", "published", "denied", "live", "retained"} {
		if seen[kind] == 0 {
			t.Errorf("no installation had a case of %q", kind)
		}
	}
}

func compare(w *world, seen map[string]int) {
	start := func(host string) (stop func()) {
		w.configure(strings.ReplaceAll(w.conf, "HOST", host))
		return w.startMosquitto(host + ":" + w.listeners[0].port)
	}
	stop := start(home)
	for _, v := range w.visitors {
		w.visit(home, v, "before", nil)
	}
	stop()
	b, notes := w.move("")
	start(aside)
	for _, round := range []string{"after", "again"} {
		for _, v := range w.visitors {
			want := w.visit(aside, v, round, nil)
			got := w.visit(home, v, round, want)
			if !maps.Equal(got, want) {
				config := b.Run("check", "--print").Stdout
				w.t.Fatalf("%s, %q as %q at %+v with %q:\nonly Mosquitto: %q\nonly the broker: %q\n%s\n%s\n%s",
					round, v.id, v.user, *v.listener, v.filters, want.without(got), got.without(want), w.conf, notes, config)
			}
			for fact := range want {
				seen[strings.Fields(fact)[0]]++
			}
		}
	}
}

func (o outcome) without(other outcome) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(o)), func(fact string) bool { return other[fact] })
}

// visit also waits for the deliveries in awaited, since the broker reads them from its store at its own pace.
func (w *world) visit(host string, v visitor, round string, awaited outcome) outcome {
	c, connack := logIn(w.t, w.dial(host, v), v.id, v.user, v.password)
	if connack == nil || connack.ReasonCode >= firstFailure {
		return outcome{"no-login": true}
	}
	defer c.leave()
	o := outcome{fmt.Sprint("login resumed=", connack.SessionPresent): true}
	subscribe := &packets.Subscribe{PacketID: 1000, Properties: new(packets.Properties)}
	for _, filter := range v.filters {
		subscribe.Subscriptions = append(subscribe.Subscriptions, packets.SubOptions{Topic: filter, QoS: 1})
	}
	// The SUBACKs differ by design: the broker refuses a filter under which nothing is permitted.
	// Between the steps, a ping makes sure that no retained message is replaced while it is on its way.
	c.send(subscribe)
	w.settle(c, o, func(fact string) bool { return awaited[fact] && strings.HasPrefix(fact, "retained") }, awaited)
	topics := w.topics
	if round == "after" && v.user == "" {
		topics = nil // Mosquitto forgets the ACL of a stored anonymous session until its client is back, so those come back first
	}
	for i, topic := range topics {
		c.send(&packets.Publish{
			PacketID: uint16(i + 1), QoS: 1, Topic: topic, Retain: i%3 == 0,
			Payload: fmt.Appendf(nil, "%s/%s/%d", round, v.id, i), Properties: new(packets.Properties),
		})
	}
	for o.count("published")+o.count("denied") < len(topics) {
		w.record(c, o, c.next())
	}
	w.settle(c, o, func(string) bool { return true }, awaited)
	return o
}

func (o outcome) count(kind string) (n int) {
	for fact := range o {
		if strings.HasPrefix(fact, kind) {
			n++
		}
	}
	return n
}

// settle reads until the wanted ones of the awaited facts have come, or are long overdue, and then up to the answer to a ping.
func (w *world) settle(c *client, o outcome, wanted func(fact string) bool, awaited outcome) {
	overdue := time.Now().Add(peer.Patience / 4)
	for done := false; !done; {
		done = !slices.ContainsFunc(awaited.without(o), wanted) || time.Now().After(overdue)
		c.send(new(packets.Pingreq))
		for {
			p := c.next()
			if _, answered := p.(*packets.Pingresp); answered {
				break
			}
			w.record(c, o, p)
		}
	}
}

func (w *world) record(c *client, o outcome, p packets.Packet) {
	switch p := p.(type) {
	case *packets.Puback:
		kind := "published"
		if p.ReasonCode >= firstFailure {
			kind = "denied"
		}
		o[fmt.Sprint(kind, " ", p.PacketID, " ", w.topics[p.PacketID-1])] = true
	case *packets.Publish:
		kind := "live"
		if p.Retain {
			kind = "retained"
		}
		o[fmt.Sprintf("%s %s: %s at QoS %d", kind, p.Topic, p.Payload, p.QoS)] = true
		c.send(&packets.Puback{PacketID: p.PacketID, Properties: new(packets.Properties)})
	}
}
