package stomp_test

import (
	"strconv"
	"strings"
	"testing"

	"bridge/integration/stomptest"
)

func TestQueueDealsRoundRobin(t *testing.T) {
	f := start(t)
	a, b := f.connect().Subscribe("/queue/q"), f.connect().Subscribe("/queue/q")
	f.fill("/queue/q", "1", "2", "3", "4")
	if got := a.Next().Body + a.Next().Body + b.Next().Body + b.Next().Body; got != "1324" && got != "2413" {
		t.Errorf("got %s", got)
	}
}

func TestSelectorPicksFromQueuesAndTopics(t *testing.T) {
	f := start(t)
	for _, destination := range []string{"/queue/q", "/topic/t"} {
		c := f.connect().Subscribe(destination, "selector:size > 9 AND color LIKE 'r%'")
		c.Send(destination, "small", "size:9", "color:red")
		c.Send(destination, "plain", "size:10")
		c.Send(destination, "wanted", "size:10", "color:red")
		c.Expect("wanted")
	}
	f.connect().Subscribe("/queue/q").Expect("small", "plain")
}

func TestExclusiveConsumerHasAStandby(t *testing.T) {
	f := start(t)
	first := f.connect().Subscribe("/queue/q", "activemq.exclusive:true", "ack:client")
	standby := f.connect().Subscribe("/queue/q", "activemq.exclusive:true")
	f.fill("/queue/q", "1", "2", "3")
	first.Do("ACK", first.Expect("1", "2", "3")[0].ID())
	first.Drop()
	standby.Expect("2", "3")
}

func TestGroupStaysWithOneConsumer(t *testing.T) {
	c := start(t).connect().Subscribe("/queue/q", "id:a").Subscribe("/queue/q", "id:b").Subscribe("/queue/q", "id:c")
	owners := map[string]string{}
	for i := range 40 {
		c.Send("/queue/q", "", "JMSXGroupID:g"+strconv.Itoa(i%4), "persistent:false")
		m := c.Next()
		group, got := m.Get("JMSXGroupID"), m.Get("subscription")
		if owner, ok := owners[group]; ok && owner != got {
			t.Fatalf("group %s went to %s and to %s", group, owner, got)
		}
		owners[group] = got
	}
	if len(owners) != 4 {
		t.Errorf("the groups went to %v", owners)
	}
}

func TestVirtualTopicFeedsEachGroupsQueue(t *testing.T) {
	f := start(t)
	f.connect().Subscribe("/queue/Consumer.billing.VirtualTopic.orders").Disconnect()
	audit := f.connect().Subscribe("/queue/Consumer.audit.VirtualTopic.>")
	plain := f.connect().Subscribe("/topic/VirtualTopic.orders")
	f.fill("/topic/VirtualTopic.orders", "1", "2")
	audit.Expect("1", "2")
	plain.Expect("1", "2")
	billing := f.connect().Subscribe("/queue/Consumer.billing.VirtualTopic.orders")
	hasHeaders(t, billing.Expect("1", "2")[0], "destination:/queue/Consumer.billing.VirtualTopic.orders", "original-destination:/topic/VirtualTopic.orders")
}

func TestExchangeIsATreeOfTopics(t *testing.T) {
	f := start(t)
	matching, all := f.connect().Subscribe("/exchange/chat.rooms/eu.*"), f.connect().Subscribe("/exchange/chat.rooms")
	fanout, asTopic := f.connect().Subscribe("/exchange/amq.fanout/a"), f.connect().Subscribe("/topic/exchange.chat/rooms.eu.7")
	c := f.connect()
	c.Send("/exchange/chat/rooms.eu.7", "another exchange")
	c.Send("/exchange/chat.rooms", "no key")
	c.Send("/exchange/chat.rooms/eu.7", "key", "reply-to:/exchange/amq.fanout/b")
	got := matching.Expect("key")[0]
	hasHeaders(t, got, "destination:/exchange/chat.rooms/eu.7")
	hasHeaders(t, all.Expect("no key", "key")[0], "destination:/exchange/chat.rooms")
	hasHeaders(t, asTopic.Expect("key")[0], "destination:/topic/exchange.chat/rooms.eu.7")
	c.Send(got.Get("reply-to"), "reply")
	hasHeaders(t, fanout.Expect("reply")[0], "destination:/exchange/amq.fanout/b")
}

func TestDeadLetterSaysWhereItWasSent(t *testing.T) {
	f := start(t)
	f.fill("/queue/a", "1")
	c := f.connect().Subscribe("/queue/a", "ack:client")
	first := c.Expect("1")[0]
	lacksHeaders(t, first, "original-destination")
	c.Do("NACK", first.ID(), "requeue:false")
	hasHeaders(t, f.connect().Subscribe("/queue/dead").Expect("1")[0], "original-destination:/queue/a")
}

func TestOnlyRabbitMQsDialectSaysThatAMessageIsNew(t *testing.T) {
	f := start(t)
	rabbit, active := f.connect().Subscribe("/topic/t", "prefetch-count:5"), f.connect().Subscribe("/topic/t", "activemq.prefetchSize:5")
	f.fill("/topic/t", "1")
	hasHeaders(t, rabbit.Expect("1")[0], "redelivered:false")
	lacksHeaders(t, active.Expect("1")[0], "redelivered")
}

func TestSubscribersOfOneQueueNameTakeTurnsUntilTheLastHasLeft(t *testing.T) {
	f := start(t)
	subscribe := func() *stomptest.Client { return f.connect().Subscribe("/topic/t", "x-queue-name:workers") }
	first, second := subscribe(), subscribe()
	f.fill("/topic/t", "1", "2", "3", "4")
	if got := first.Next().Body + first.Next().Body + second.Next().Body + second.Next().Body; got != "1324" && got != "2413" {
		t.Errorf("got %s", got)
	}
	first.Do("UNSUBSCRIBE", "id:0")
	f.fill("/topic/t", "5", "6")
	second.Expect("5", "6")
	second.Drop()
	f.eventually("the backlog is gone", func() bool { return f.broker.Queue("stomp:workers") == nil })
}

func TestNoLocalSkipsTheClientsOwnMessages(t *testing.T) {
	f := start(t)
	for _, login := range []string{"client-id:link", "login:anybody"} {
		topic := "/topic/" + login[:5]
		c := f.connect(login).Subscribe(topic, "activemq.noLocal:true")
		c.Send(topic, "own")
		f.connect().Send(topic, "foreign", "retain:true")
		hasHeaders(t, c.Expect("foreign")[0], "retain:true")
	}
}

func TestDurableSubscriptionKeepsMessagesUntilItIsDeleted(t *testing.T) {
	f := start(t)
	for backlog, dialect := range map[string]struct{ login, headers string }{
		"stomp:app/news":  {"client-id:app", "id:0\nactivemq.subscriptionName:news"},
		"stomp:ada/daily": {"login:ada", "id:daily\ndurable:true\nauto-delete:false"},
	} {
		id, _, _ := strings.Cut(dialect.headers, "\n")
		c := f.connect(dialect.login).Subscribe("/topic/news.>", dialect.headers, "selector:skip IS NULL")
		c.Do("UNSUBSCRIBE", id)
		c.Send("/topic/news.a", "unwanted", "skip:yes")
		c.Disconnect()
		f.fill("/topic/news.a", "1", "2")
		f.holds(backlog, 2, 0)

		c = f.connect(dialect.login).Subscribe("/topic/news.>", dialect.headers, "ack:client")
		hasHeaders(t, c.Expect("1", "2")[0], "destination:/topic/news.a")
		c.Do("UNSUBSCRIBE", dialect.headers)
		if f.broker.Queue(backlog) != nil {
			t.Errorf("%s is still there", backlog)
		}
		c.Do("UNSUBSCRIBE", dialect.headers)
	}
}

func TestActiveMQsDurableNameMovesToANewDestination(t *testing.T) {
	f := start(t)
	f.connect("client-id:app").Subscribe("/topic/old", "activemq.subscriptionName:n").Disconnect()
	f.fill("/topic/old", "kept")
	c := f.connect("client-id:app").Subscribe("/topic/new", "activemq.subscriptionName:n")
	c.Send("/topic/old", "missed")
	c.Send("/topic/new", "fresh")
	c.Expect("kept", "fresh")
}

func TestRabbitMQsDurableIDServesEachDestinationApart(t *testing.T) {
	f := start(t)
	topics := []string{"/topic/a", "/topic/b"}
	for _, topic := range topics {
		f.connect("login:guest").Subscribe(topic, "durable:true", "auto-delete:false").Disconnect()
	}
	for _, topic := range topics {
		f.fill(topic, topic)
	}
	for _, topic := range topics {
		c := f.connect("login:guest").Subscribe(topic, "durable:true", "auto-delete:false")
		c.Expect(topic)
		c.Do("UNSUBSCRIBE", "id:0", "durable:true", "auto-delete:false")
	}
	if queues := f.broker.Queues(); len(queues) > 0 {
		t.Errorf("%s is left", queues[0].Name())
	}
}

func TestDurableSubscriptionCanLiveInANamedQueue(t *testing.T) {
	f := start(t)
	const durable = "durable:true\nauto-delete:false\nx-queue-name:inbox"
	c := f.connect().Subscribe("/exchange/amq.topic/a.#", durable)
	c.Do("UNSUBSCRIBE", "id:0")
	c.Send("/topic/a.b", "kept")
	c.Do("UNSUBSCRIBE", "id:0", durable)
	c.Send("/topic/a.b", "missed")
	c.Send("/queue/inbox", "direct")
	c.Subscribe("/amq/queue/inbox").Expect("kept", "direct")
}

func TestRefusedDurableSubscriptionLeavesNoBacklog(t *testing.T) {
	f := start(t)
	c := f.connect("client-id:app")
	c.Write("SUBSCRIBE", "id:0", "destination:/topic/t", "activemq.subscriptionName:n", "selector:(")
	c.Refused("column 2")
	if f.broker.Queue("stomp:app/n") != nil {
		t.Error("the backlog was made")
	}
}

func TestRefusedCompositeSubscriptionTakesNothing(t *testing.T) {
	f := start(t)
	f.fill("/queue/q", "kept")
	c := f.connect()
	c.Write("SUBSCRIBE", "id:0", "destination:/queue/q,/topic/"+strings.Repeat("deep.", 300))
	c.Refused("limits.topic_depth")
	f.holds("q", 1, 0)
}

func TestRepliesReachOnlyTheirRequester(t *testing.T) {
	f := start(t)
	responder := f.connect().Subscribe("/queue/ask")
	for _, name := range []string{"/temp-queue/r", "/temp-topic/r"} {
		a, b := f.connect().Subscribe(name), f.connect().Subscribe(name)
		a.Send("/queue/ask", "a", "reply-to:"+name)
		b.Send("/queue/ask", "b", "reply-to:"+name, "correlation-id:2")
		for _, request := range responder.Expect("a", "b") {
			responder.Send(request.Get("reply-to"), "for "+request.Body)
		}
		hasHeaders(t, a.Expect("for a")[0], "destination:"+name, "subscription:0")
		b.Expect("for b")
	}
}

func TestReplyToSubscribesByItselfUntilTheClientDoes(t *testing.T) {
	f := start(t)
	responder, c := f.connect().Subscribe("/queue/ask"), f.connect()
	c.Send("/queue/ask", "", "reply-to:/temp-queue/r")
	replyTo := responder.Next().Get("reply-to")
	responder.Send(replyTo, "1")
	hasHeaders(t, c.Expect("1")[0], "subscription:/temp-queue/r")
	c.Subscribe("/temp-queue/r", "id:mine")
	c.Send("/queue/ask", "", "reply-to:/temp-queue/r")
	for range 2 {
		responder.Send(replyTo, "2")
		hasHeaders(t, c.Expect("2")[0], "subscription:mine")
	}
}

func TestTemporaryDestinationIsPrivateAndEndsWithItsConnection(t *testing.T) {
	f := start(t)
	responder := f.connect().Subscribe("/queue/ask")
	for _, name := range []string{"/temp-queue/r", "/temp-topic/r"} {
		c := f.connect()
		c.Send("/queue/ask", "", "reply-to:"+name)
		replyTo := responder.Next().Get("reply-to")
		thief := f.connect()
		thief.Write("SUBSCRIBE", "id:0", "destination:"+replyTo)
		thief.Refused("not permitted")
		c.Disconnect()
		responder.Send(replyTo, "too late, but no reason to lose the responder")
	}
	if queues := f.broker.Queues(); len(queues) != 1 {
		t.Errorf("%d queues are left", len(queues))
	}
}

func TestBrowsingTakesNothing(t *testing.T) {
	f := start(t)
	bodies := make([]string, 500)
	for i := range bodies {
		bodies[i] = strconv.Itoa(i) + strings.Repeat(".", 1000)
	}
	f.fill("/queue/q", bodies...)
	c := f.connect()
	c.Send("/queue/q", "marked", "mark:1")
	c.Subscribe("/queue/q", "browser:true", "ack:client")
	c.Write("ACK", c.Expect(bodies...)[0].ID())
	c.Expect("marked")
	hasHeaders(t, c.Next(), "browser:end", "subscription:0", "destination:/queue/q")
	c.Do("UNSUBSCRIBE", "id:0")
	hasHeaders(t, c.Subscribe("/queue/q", "browser:true", "selector:mark = 1").Expect("marked", "")[1], "browser:end")
	hasHeaders(t, c.Subscribe("/queue/none", "id:1", "browser:true").Next(), "browser:end")
	f.holds("q", 501, 0)
}

func TestOptionsThatDecideWhoGetsAMessageAreObeyedOrRefused(t *testing.T) {
	f := start(t)
	c := f.connect().Subscribe("/queue/a?consumer.selector=color%3D'red'")
	sender := f.connect()
	sender.Send("/queue/a", "blue", "color:blue")
	sender.Send("/queue/a", "red", "color:red")
	c.Expect("red")

	for queue, only := range map[string]*stomptest.Client{
		"/queue/b": f.connect().Subscribe("/queue/b?consumer.exclusive=true"),
		"/queue/c": f.connect().Subscribe("/queue/c", "exclusive:true"),
	} {
		f.connect().Subscribe(queue)
		f.fill(queue, "1", "2")
		only.Expect("1", "2")
	}

	c = f.connect()
	c.Write("SUBSCRIBE", "id:0", "destination:/queue/a", "x-stream-offset:first")
	c.Refused("no streams")
	f.holds("a", 1, 0)
}
