package rules

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"bridge/integration/internal/peer"
)

func TestSubscriberOfAnyProtocolStartsInTheHistoryAndGoesOnLive(t *testing.T) {
	t.Parallel()
	b, _ := start(t, `topics: [{match: "s/#", history: 1000}]`)
	const before, during = 1200, 300
	readings := peer.Numbered(peer.Address{}, 0, before+during+1)
	for i := range readings {
		readings[i].To.Name = fmt.Sprint("s/", i%5)
	}
	publisher := connect(t, b, peer.MQTT5, "publisher")
	peer.Check(t, publisher.Publish(readings[:before]...))
	published := make(chan error, 1)
	go func() { published <- publisher.Publish(readings[before : before+during]...) }()

	var subscribers []*peer.Client
	for i, p := range []peer.Protocol{peer.MQTT3, peer.MQTT5, peer.STOMP, peer.XMPP, peer.HTTP} {
		for _, durable := range []bool{false, true} {
			o := peer.Options{Name: fmt.Sprintf("reader-%d-%t", i, durable), Durable: durable}
			subscribers = append(subscribers, peer.Listen(t, b, p, o, peer.Subscription{From: peer.Address{Name: "s/#"}, Since: "1h"}))
		}
	}
	peer.Check(t, <-published)
	peer.Check(t, publisher.Publish(readings[before+during]))
	for _, c := range subscribers {
		c.Expect(t, readings...)
	}
}

func TestStoredSubscriberOfAnyProtocolIsToldThatTheHistoryHasMovedPastIt(t *testing.T) {
	t.Parallel()
	b, _ := start(t, `topics: [{match: s, history: 1000}]`)
	peer.Check(t, connect(t, b, peer.MQTT5, "publisher").Publish(peer.Numbered(peer.Topic("s"), 0, 1000)...))
	protocols := []peer.Protocol{peer.MQTT3, peer.MQTT5, peer.STOMP, peer.XMPP}
	options := func(p peer.Protocol) peer.Options {
		return peer.Options{Name: "reader-" + string(p), Durable: true, Window: 10}
	}
	since := peer.Subscription{From: peer.Topic("s"), Since: "1h"}
	for _, p := range protocols {
		c := peer.Listen(t, b, p, options(p), since)
		c.Hold(t)
		c.Drop()
	}
	b.Restart()
	peer.Check(t, connect(t, b, peer.MQTT5, "publisher").Publish(peer.Numbered(peer.Topic("s"), 1000, 1000)...))
	for _, p := range protocols {
		c := peer.Connect(t, b, p, options(p))
		_ = c.Subscribe(since) // It may be told first.
		d, err := c.Next()
		told := err != nil && strings.Contains(err.Error(), `the history of "s" has moved past this replay`)
		if !told && (p != peer.MQTT3 || !errors.Is(err, peer.ErrClosed)) {
			t.Errorf("%s got %q and %v", p, d.Body, err)
		}
	}
}

func TestSinceIsRefusedIfItIsNoTimeOrIsForAQueue(t *testing.T) {
	t.Parallel()
	b, _ := start(t, "")
	for i, p := range []peer.Protocol{peer.MQTT5, peer.STOMP, peer.XMPP, peer.HTTP} {
		bad := []peer.Subscription{{From: peer.Address{Name: "s"}, Since: "yesterday"}}
		if p != peer.HTTP {
			bad = append(bad, peer.Subscription{From: peer.Address{Name: "jobs", Queue: true}, Since: "1h"})
		}
		for j, s := range bad {
			if err := connect(t, b, p, fmt.Sprintf("reader-%d-%d", i, j)).Subscribe(s); err == nil {
				t.Errorf("%s took %+v", p, s)
			}
		}
	}
}
