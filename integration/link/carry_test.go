package link_test

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func TestFieldsCrossBothWays(t *testing.T) {
	each(t, []dialect{mqtt5, stomp, amqp}, func(t *testing.T, d dialect) {
		s, remote := linked(t, d, prefixed)
		checkFieldsCross(t, at(t, s.Broker), at(t, remote))
	})
}

func TestParentLevelAndRetainFlagCross(t *testing.T) {
	each(t, []dialect{mqtt5, mqtt311, stomp}, func(t *testing.T, d dialect) {
		s, remote := linked(t, d, prefixed)
		checkParentLevelAndRetainCross(t, at(t, s.Broker), at(t, remote))
	})
}

func TestLinkRunsOverTLSAndWebSocket(t *testing.T) {
	t.Parallel()
	const both = "{listen: ['127.0.0.1:0', 'tls://127.0.0.1:0']}\n"
	remote := harness.Start(t, "mqtt: "+both+"stomp: "+both+"amqp: "+both+"http: "+both)
	ca := fmt.Sprintf("ca: %q, ", remote.CertFile())
	ways := []string{
		"url: 'mqtts://" + remote.TLSAddr("mqtt") + "', " + ca,
		"url: 'stomps://" + remote.TLSAddr("stomp") + "', " + ca,
		"url: 'amqps://" + remote.TLSAddr("amqp") + "', " + ca,
		"url: 'ws://" + remote.Addr("http") + "/mqtt', version: 3.1.1, ",
		"url: 'wss://" + remote.TLSAddr("http") + "/mqtt', " + ca,
	}
	config := "links:\n  - {name: untrusting, url: 'mqtts://" + remote.TLSAddr("mqtt") + "', out: [{local: none}]}\n"
	for i, keys := range ways {
		config += fmt.Sprintf("  - {name: l%d, %sout: [{local: up%[1]d}], in: [{remote: down%[1]d}]}\n", i, keys)
	}
	local := harness.Start(t, config)
	near, far := at(t, local).watch(peer.Topic("+")), at(t, remote).watch(peer.Topic("+"))
	for i := range ways {
		harness.Eventually(t, ways[i]+" is up", func() bool { return statuses(t, local)[i+1].State == "connected" })
		up, down := say(fmt.Sprint("up", i), strings.Repeat("u", 100_000)), say(fmt.Sprint("down", i), strings.Repeat("d", 100_000))
		at(t, local).publish(up)
		far.Expect(t, up)
		at(t, remote).publish(down)
		far.Expect(t, down)
		near.Expect(t, up, down)
	}
	awaitLink(t, local, "it does not trust the certificate", func(st status) bool { return strings.Contains(st.LastError, "certificate") })
}

func TestMessagesOutlastAnOutageAndAKill(t *testing.T) {
	each(t, []dialect{mqtt5, mqtt311, stomp, amqp}, func(t *testing.T, d dialect) {
		const keys = "out: [{local: up}], in: [{remote: down, local: 'queue:down'}]"
		s, remote := linked(t, d, keys)
		far := at(t, remote).watch(peer.Topic("up"))
		s.cut()
		up, down := peer.Numbered(peer.Topic("up"), 0, 600), peer.Numbered(peer.Topic("down"), 0, 600)
		at(t, s.Broker).publish(up...)
		at(t, remote).publish(down...)
		s.restore(remote)
		s.Kill()
		s.Start()
		checkAllArriveInOrder(t, far, up)
		checkAllArriveInOrder(t, at(t, s.Broker).watch(peer.Queue("down")), down)
	})
}

func TestQoS0WaitsOutAnOutageInItsPlace(t *testing.T) {
	t.Parallel()
	s, remote := newSite(t, mqtt5, "out: [{local: up}]"), harness.Start(t, "")
	far := at(t, remote).watch(peer.Topic("up"))
	mixed := []peer.Message{say("up", "1"), atQoS0(say("up", "2")), say("up", "3")}
	at(t, s.Broker).publish(mixed...)
	s.restore(remote)
	far.Expect(t, mixed...)
}

func TestSessionMadeByALostLoginStillGetsItsSubscriptions(t *testing.T) {
	each(t, []dialect{mqtt5, mqtt311}, func(t *testing.T, d dialect) {
		s, _ := linked(t, d, "client_id: site, in: [{remote: down}]")
		s.cut()
		blank := harness.Start(t, "")
		at(t, blank).connect(peer.Options{Name: "site", Durable: true}).Close()
		at(t, blank).publish(retain("down", "ready"))
		near := at(t, s.Broker).watch(peer.Topic("down"))
		s.restore(blank)
		near.Expect(t, say("", "ready"))
		at(t, blank).publish(say("down", "live"))
		near.Expect(t, say("", "live"))
	})
}

func TestHangUpCostsTheBridgeBitOnlyIfItIsRepeated(t *testing.T) {
	t.Parallel()
	var connects atomic.Int32
	once, always := mqtt311, mqtt311
	once.censor = func(sent []byte) ([]byte, bool) {
		return nil, bytes.Contains(sent, []byte("MQTT")) && connects.Add(1) == 1
	}
	always.censor = func(sent []byte) ([]byte, bool) { return nil, bytes.Contains(sent, []byte("MQTT\x84")) }

	s, remote := linked(t, once, prefixed)
	checkParentLevelAndRetainCross(t, at(t, s.Broker), at(t, remote))
	s, remote = linked(t, always, bothWays)
	checkOneCopyEach(t, at(t, s.Broker), at(t, remote))
}

func TestLongQueueAndATopicShareALinkAndLoseNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, mqtt5, "out: [{local: 'queue:orders'}, {local: news, remote: 'queue:news'}]", "queues: [{match: 'link:up', max_messages: 30, max_bytes: 100kb}]")
	remote, here := harness.Start(t, ""), at(t, s.Broker)
	orders, news := peer.Numbered(peer.Queue("orders"), 0, 100), peer.Numbered(peer.Topic("news"), 0, 10)
	oversized := peer.Message{To: peer.Queue("orders"), Body: make([]byte, 200<<10)}
	here.publish(append([]peer.Message{oversized}, orders...)...)
	s.await("it has taken its share", func(st status) bool { return st.Waiting >= 15 })
	here.publish(news...)
	s.restore(remote)
	at(t, remote).watch(peer.Queue("orders")).Expect(t, orders...)
	at(t, remote).watch(peer.Queue("news")).Expect(t, news...)
	contains(t, here.watch(peer.Queue("dead")).Take(t).Headers["dead-detail"], "max_bytes")
}

func TestQueuesCrossBothWays(t *testing.T) {
	each(t, []dialect{mqtt5, stomp, amqp}, func(t *testing.T, d dialect) {
		s := newSite(t, d, "out: [{local: 'queue:orders', remote: 'queue:all'}], in: [{remote: '$queue/work'}]",
			"queues: [{match: 'link:up', max_messages: 30}]")
		remote := harness.Start(t, "amqp: {}")
		orders, work := peer.Numbered(peer.Queue("orders"), 0, 100), peer.Numbered(peer.Queue("work"), 0, 100)
		at(t, s.Broker).publish(orders...)
		at(t, remote).publish(work...)
		s.await("its queue is half full", func(st status) bool { return st.Waiting == 15 })
		s.restore(remote)
		at(t, remote).watch(peer.Queue("all")).Expect(t, orders...)
		at(t, s.Broker).watch(peer.Queue("work")).Expect(t, work...)
	})
}

func TestReceiveMaximumHoldsForResendsToo(t *testing.T) {
	t.Parallel()
	remote, err := peer.NewRemote()
	peer.Check(t, err)
	defer remote.Close()
	local := harness.Start(t, "links: [{name: up, url: '"+remote.URL()+"', out: [{local: up}]}]")
	messages := peer.Numbered(peer.Topic("up"), 0, 50)
	at(t, local).publish(messages...)

	for _, acks := range []bool{false, true} {
		c, err := remote.Accept(5)
		peer.Check(t, err)
		defer c.Drop()
		var held []peer.Delivery
		for _, m := range messages[:5] {
			held = append(held, c.Hold(t))
			equal(t, string(held[len(held)-1].Body), string(m.Body))
		}
		_, err = c.NextWithin(50 * time.Millisecond)
		equal(t, errors.Is(err, peer.ErrTimeout), true)
		if !acks {
			c.Drop()
			continue
		}
		for _, d := range held {
			peer.Check(t, c.Ack(d))
		}
		c.Expect(t, messages[5:]...)
	}
}
