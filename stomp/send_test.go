package stomp_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"bridge/core"
	"bridge/integration/stomptest"
)

func TestTopicReachesEverySubscriberWithItsHeaders(t *testing.T) {
	f := start(t)
	exact, starred, rest := f.connect().Subscribe("/topic/site.a.temp"), f.connect().Subscribe("/topic/site.*.temp"), f.connect().Subscribe("/topic/site.>")
	sender := f.connect()
	sender.Send("/topic/other.a.temp", "not for them")
	sender.Send("/topic/site.a.temp", "a\x00\xff", "content-type:image/png", "k:first", "k:second", "correlation-id:c1", "priority:7")
	for _, c := range []*stomptest.Client{exact, starred, rest} {
		m := c.Expect("a\x00\xff")[0]
		hasHeaders(t, m, "destination:/topic/site.a.temp", "subscription:0", "content-type:image/png", "k:second", "correlation-id:c1", "priority:7", "persistent:true", "expires:0")
		lacksHeaders(t, m, "receipt", "ack", "redelivered")
		if m.Get("k") != "first" || m.Get("message-id") == "" || m.Get("timestamp") == "" {
			t.Errorf("got %q", m)
		}
	}
}

func TestHeadersAreEscapedForEachVersion(t *testing.T) {
	f := start(t)
	v10, v11, v12 := f.connect("accept-version:1.0"), f.connect("accept-version:1.1"), f.connect()
	v10.Do("SUBSCRIBE", "destination: /topic/t")
	v11.Subscribe("/topic/t")
	v12.Subscribe("/topic/t")
	v12.Send("/topic/t", "", `k:a\cb`, `path:c\\d`, `lines:1\nforged\c2`, "empty:", "x-content-length:9")
	old := v10.Next()
	hasHeaders(t, old, "k:a:b", `path:c\d`, `lines:1\nforged:2`)
	lacksHeaders(t, old, "empty", "subscription", "forged")
	if all := strings.Join(old.Headers, "\n"); strings.Index(all, "content-length:0") > strings.Index(all, "x-content-length") {
		t.Errorf("content-length comes late in %q", old)
	}
	hasHeaders(t, v11.Next(), `k:a\cb`, `path:c\\d`, "empty:")
	hasHeaders(t, v12.Next(), `k:a\cb`, `lines:1\nforged\c2`, "empty:")
}

func TestLargeBodyArrivesWhole(t *testing.T) {
	c := start(t).connect().Subscribe("/queue/big")
	body := strings.Repeat("0123456789", 300_000)
	c.Send("/queue/big", body)
	c.Raw(stomptest.Encode("SEND", body, "destination:/queue/big"))
	c.Expect(body, body)
}

func TestCompositeDestinationReachesEachPartOnce(t *testing.T) {
	f := start(t)
	c := f.connect().Subscribe("/queue/a,/topic/t.*,/topic/t.>")
	c.Send("/queue/a, /queue/b,/topic/t.x,/amq/queue/a", "one")
	if got := c.Next().Get("destination") + " " + c.Next().Get("destination"); got != "/queue/a /topic/t.x" && got != "/topic/t.x /queue/a" {
		t.Errorf("got %s", got)
	}
	c.Send("/queue/a", "next")
	c.Send("/topic/t.x", "last")
	c.Expect("next", "last")
	f.holds("b", 1, 0)
}

func TestCompositeDestinationIsAllOrNothing(t *testing.T) {
	f := start(t, rule(core.Rule{Match: "full", MaxMessages: new(int64(1)), WhenFull: new(core.Reject)}))
	c := f.connect()
	c.Send("/queue/free,/queue/full", "first")
	c.Write("SEND", "destination:/queue/free,/queue/full", "receipt:second")
	hasHeaders(t, c.Refused("max_messages"), "receipt-id:second")
	f.holds("free", 1, 0)
}

func TestHigherPriorityGoesFirst(t *testing.T) {
	c := start(t).connect()
	c.Send("/queue/a", "low", "priority:0")
	c.Send("/queue/a", "usual")
	c.Send("/queue/a", "four", "priority:4")
	c.Send("/queue/a", "high", "priority:9")
	c.Subscribe("/queue/a").Expect("high", "usual", "four", "low")
}

func TestDelayedMessageWaitsItsTime(t *testing.T) {
	f := start(t)
	c := f.connect().Subscribe("/queue/a")
	sent := core.Now()
	c.Send("/queue/a", "much later", "AMQ_SCHEDULED_DELAY:3600000")
	c.Send("/queue/a", "later", "AMQ_SCHEDULED_DELAY:200")
	c.Expect("later")
	if waited := core.Now() - sent; waited < 200 || f.broker.Queue("a").Stats().Delayed != 1 {
		t.Errorf("after %d ms the queue is %+v", waited, f.broker.Queue("a").Stats())
	}
}

func TestDelayHoldsForEveryKindOfTopicSubscriber(t *testing.T) {
	f := start(t)
	for _, header := range []string{"ack:auto", "ack:client", "durable:true"} {
		c := f.connect().Subscribe("/topic/t", header)
		c.Send("/topic/t", "much later", "AMQ_SCHEDULED_DELAY:3600000")
		c.Send("/topic/t", "later", "AMQ_SCHEDULED_DELAY:20")
		c.Expect("later")
	}
}

func TestMessageExpiresInBothDialects(t *testing.T) {
	c := start(t).connect().Subscribe("/queue/dead")
	late := "expires:" + strconv.FormatInt(time.Now().Add(time.Hour).UnixMilli(), 10)
	c.Send("/queue/a", "stays", late)
	c.Send("/queue/a", "relative", "expiration:50")
	hasHeaders(t, c.Expect("relative")[0], "dead-reason:expired", `dead-origin:queue\ca`, "destination:/queue/dead")
	c.Send("/queue/a", "absolute", "expires:"+strconv.FormatInt(time.Now().UnixMilli()+50, 10))
	c.Expect("absolute")
	hasHeaders(t, c.Subscribe("/queue/a", "id:1").Expect("stays")[0], late)
}

func TestRetainedMessageGreetsANewSubscriberAfterTheReceipt(t *testing.T) {
	c := start(t).connect()
	c.Send("/topic/state", "on", "retain:true")
	c.Write("SUBSCRIBE", "id:0", "destination:/topic/state", "receipt:s")
	hasHeaders(t, c.Read(), "receipt-id:s")
	hasHeaders(t, c.Expect("on")[0], "retain:true")
}

var holdsTwo = rule(core.Rule{Match: "small", MaxMessages: new(int64(2))})

func TestBlockedConnectionCanAckItsWayOut(t *testing.T) {
	c := start(t, holdsTwo).connect().Subscribe("/queue/small", "ack:client-individual")
	for i := range 20 {
		c.Raw(stomptest.Encode("SEND", strconv.Itoa(i), "destination:/queue/small", "receipt:"+strconv.Itoa(i)))
	}
	for messages, receipts := 0, 0; messages < 20 || receipts < 20; {
		switch f := c.Read(); {
		case f.Command == "MESSAGE" && f.Body == strconv.Itoa(messages):
			c.Write("ACK", f.ID())
			messages++
		case f.Command == "RECEIPT" && f.Get("receipt-id") == strconv.Itoa(receipts):
			receipts++
		default:
			t.Fatalf("got %q after %d messages and %d receipts", f, messages, receipts)
		}
	}
}

func TestDisconnectWaitsForBlockedSends(t *testing.T) {
	f := start(t, holdsTwo)
	c := f.connect()
	for _, body := range []string{"1", "2", "3", "4"} {
		c.Raw(stomptest.Encode("SEND", body, "destination:/queue/small"))
	}
	c.Write("DISCONNECT", "receipt:bye")
	f.eventually("the sender is blocked", func() bool { return f.broker.Operator().Stats().Blocked == 1 })
	f.connect().Subscribe("/queue/small").Expect("1", "2", "3", "4")
	c.AwaitReceipt("bye")
}

func TestBlockedSendsOutlastTheEndOfTheInput(t *testing.T) {
	f := start(t, holdsTwo)
	f.fill("/queue/small", "1", "2")
	f.fill("/queue/held", "x")
	c := f.connect().Subscribe("/queue/held", "ack:client")
	c.Expect("x")
	c.Raw(stomptest.Encode("SEND", "3", "destination:/queue/small") + stomptest.Encode("SEND", "4", "destination:/queue/small", "receipt:last"))
	c.HalfClose()
	f.holds("held", 1, 0)
	f.connect().Subscribe("/queue/small").Expect("1", "2", "3", "4")
	c.AwaitReceipt("last")
}

func TestPaddingAndConsumerOptionsAreNoPartOfAQueuesName(t *testing.T) {
	c := start(t).connect().Subscribe("/queue/a?consumer.prefetchSize=1")
	c.Send(" /queue/a ", "1")
	hasHeaders(t, c.Expect("1")[0], "destination:/queue/a")
}

func TestDisconnectGivesBackWhatKeepsItsOwnSendsBlocked(t *testing.T) {
	f := start(t, holdsTwo)
	f.fill("/queue/small", "1", "2")
	c := f.connect().Subscribe("/queue/small", "ack:client")
	c.Expect("1", "2")
	other := f.connect().Subscribe("/queue/small")
	c.Raw(stomptest.Encode("SEND", "3", "destination:/queue/small"))
	c.Disconnect()
	other.Expect("1", "2", "3")
}

func TestEvictionDuringDisconnectGivesNoReceipt(t *testing.T) {
	f := start(t, holdsTwo)
	f.fill("/queue/small", "1", "2")
	c := f.connect()
	c.Raw(stomptest.Encode("SEND", "3", "destination:/queue/small") + stomptest.Encode("DISCONNECT", "", "receipt:bye"))
	f.eventually("the sender is blocked", func() bool { return f.broker.Operator().Stats().Blocked == 1 })
	must(t, f.server.Close())
	c.Refused("the broker is stopping")
}

func TestNothingIsConfirmedAfterABlockedSendIsRefused(t *testing.T) {
	f := start(t, holdsTwo, func(s *core.Settings) { s.Limits.BlockTimeout = 50 * time.Millisecond })
	f.fill("/queue/small", "1", "2")
	c := f.connect()
	c.Raw(stomptest.Encode("SEND", "3", "destination:/queue/small", "receipt:3") +
		stomptest.Encode("SEND", "4", "destination:/queue/other", "receipt:4") +
		stomptest.Encode("DISCONNECT", "", "receipt:bye"))
	hasHeaders(t, c.Refused("max_messages"), "receipt-id:3")
	f.holds("other", 0, 0)
}

func TestQueueArgumentsBecomeItsRule(t *testing.T) {
	f := start(t)
	c := f.connect()
	for _, body := range []string{"1", "2", "3"} {
		c.Send("/queue/a", body, "x-max-length:2", "x-dead-letter-exchange:", "x-dead-letter-routing-key:spill")
	}
	c.Subscribe("/amq/queue/a", "x-message-ttl:3600000").Expect("2", "3")
	c.Subscribe("/queue/spill", "id:1").Expect("1")
	if p := f.broker.Queue("a").Policy(); p.TTL != time.Hour || p.MaxMessages != 2 {
		t.Errorf("the queue's policy is %+v", p)
	}
	c.Subscribe("/queue/b", "id:2", "x-max-length-bytes:999", "x-overflow:reject-publish", "x-single-active-consumer:true")
	if p := f.broker.Queue("b").Policy(); p.MaxBytes != 999 || p.WhenFull != core.Reject || p.Router != core.Exclusive {
		t.Errorf("the queue's policy is %+v", p)
	}
}

func TestSecondNULBetweenFramesIsPassedOver(t *testing.T) {
	f := start(t)
	c := f.connect()
	c.Raw("SEND\ndestination:/queue/a\n\nfirst\x00\x00\n\x00")
	c.Send("/queue/a", "second")
	f.holds("a", 2, 0)
}
