package amqp_test

import (
	"testing"

	client "github.com/rabbitmq/amqp091-go"

	"bridge/core"
	"bridge/integration/coretest"
)

func TestExclusiveQueueIsItsConnectionsAloneAndEndsWithIt(t *testing.T) {
	onBoth(t, func(f *fixture, queue string) {
		owner, other := f.connect(), f.connect()
		_, err := owner.QueueDeclare(queue, false, false, true, false, nil)
		must(f.t, err)
		must(f.t, owner.QueueBind(queue, "", "amq.fanout", false, nil))
		other.send("", queue, "anybody may send")
		owner.consume(queue, nil).expect("anybody may send")
		_, _, err = other.sibling().Get(queue, true)
		hasCode(f.t, err, client.ResourceLocked)
		_, err = other.sibling().QueuePurge(queue, false)
		hasCode(f.t, err, client.ResourceLocked)

		must(f.t, owner.conn.Close())
		_, err = other.QueueDeclarePassive(queue, false, false, false, false, nil)
		hasCode(f.t, err, client.NotFound)
		if left := f.broker.Operator().Bindings("amq.fanout"); len(left) > 0 {
			f.t.Errorf("%v is left", left)
		}
	})
}

func TestAutoDeleteQueueEndsWithItsLastConsumerAndTakesItsExchangeAlong(t *testing.T) {
	onBoth(t, func(f *fixture, queue string) {
		ch := f.connect()
		must(f.t, ch.ExchangeDeclare("x", "fanout", false, true, false, false, nil))
		_, err := ch.QueueDeclare(queue, false, true, false, false, nil)
		must(f.t, err)
		must(f.t, ch.QueueBind(queue, "", "x", false, nil))
		getter, first, second := ch.sibling(), ch.sibling(), ch.sibling()
		_, _, err = getter.Get(queue, true) // That is no consumer.
		must(f.t, err)
		must(f.t, getter.Close())
		first.consume(queue, nil)
		last := second.consume(queue, nil)
		must(f.t, first.Close())
		ch.send("x", "", "still there")
		last.expect("still there")
		must(f.t, second.Close())
		f.awaitGone(queue)
		f.eventually("the exchange is gone", func() bool {
			_, err := f.broker.Exchange("x")
			return err != nil
		})
	})
}

func TestQueueExpiresOnlyOnceItIsUnused(t *testing.T) {
	onBoth(t, func(f *fixture, queue string) {
		ch := f.connect().declare(queue, nil)
		consumed := ch.consume(queue, nil)
		stompLike, err := f.broker.Connect(core.ClientInfo{Trusted: true}, nil, nil)
		must(f.t, err)
		defer stompLike.Close(nil)
		must(f.t, stompLike.Declarer().AmendQueue(core.QueueTerms{Name: queue, Expires: 1}))
		ch.declare("clock", client.Table{"x-expires": 50})
		f.awaitGone("clock")
		ch.send("", queue, "in use")
		consumed.expect("in use")
		must(f.t, ch.Close())
		f.awaitGone(queue)
	})
}

func TestLateMessageDoesNotBringADeletedQueueBack(t *testing.T) {
	f := start(t, func(s *core.Settings) { s.Queues = []core.Rule{{Match: "full", MaxMessages: new(int64(1))}} })
	ch := f.connect().declare("full", nil)
	blocks := ch.conn.NotifyBlocked(make(chan client.Blocking, 2))
	ch.send("", "full", "fits", "waits")
	receive(t, blocks)
	_, err := f.connect().QueueDelete("full", false, false, false)
	must(t, err)
	receive(t, blocks)
	if f.broker.Queue("full") != nil {
		t.Error("the queue is back")
	}
}

func TestExchangesAndDurableQueuesOutliveARestart(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	broker, closeCore := coretest.Open(t, dir)
	f := serve(t, broker)
	ch := f.connect()
	for name, durable := range map[string]bool{"kept": true, "transient": false} {
		must(t, ch.ExchangeDeclare(name, "topic", durable, false, false, false, nil))
		_, err := ch.QueueDeclare(name, durable, durable, false, false, client.Table{"x-max-length": 9})
		must(t, err)
	}
	for _, exchange := range []string{"kept", "transient", "amq.topic"} {
		must(t, ch.QueueBind("kept", "#.z", exchange, false, nil))
		must(t, ch.QueueBind("transient", "#.z", exchange, false, nil))
	}
	must(t, ch.ExchangeBind("amq.fanout", "b.*", "amq.topic", false, nil))
	must(t, ch.QueueBind("kept", "", "amq.fanout", false, nil))
	ch.consume("kept", nil) // A stop is not the end of an auto-delete queue.
	broker.Stop()
	must(t, f.server.Close())
	closeCore()

	broker, _ = coretest.Open(t, dir)
	f = serve(t, broker)
	_, ruled := broker.Declared(core.QueueAddress("transient"))
	if ruled || broker.Queue("transient") != nil || len(broker.Operator().Bindings("kept")) != 1 {
		t.Errorf("something of the transient queue is left: %v", broker.Operator().Bindings("kept"))
	}
	ch = f.connect()
	ch.send("amq.topic", "a.y", "unwanted")
	ch.send("kept", "a.b.z", "1")
	ch.send("amq.topic", "z", "2")
	ch.send("amq.topic", "b.y", "3")
	ch.send("transient", "z", "4")
	ch.consume("kept", nil).expect("1", "2", "3", "4")
	_, err := ch.QueueDeclare("kept", true, true, false, false, client.Table{"x-max-length": 8})
	hasCode(t, err, client.PreconditionFailed)
	f.awaitGone("kept")
}

func TestQueueOfAnotherProtocolCanBeSentToAndDeclared(t *testing.T) {
	onBoth(t, func(f *fixture, queue string) {
		must(f.t, f.broker.Publish(f.t.Context(), core.ClientInfo{}, core.NewMessage(core.QueueAddress(queue), []byte("first"))))
		ch := f.connect()
		ch.send("", queue, "second")
		ch.declare(queue, client.Table{"x-max-length": 5}).consume(queue, nil).expect("first", "second")
		if q, _ := f.describe(queue); q.Policy.MaxMessages != 5 {
			f.t.Errorf("the policy is %+v", q.Policy)
		}
	})
}

func TestArgumentWithNoCounterpartIsRefused(t *testing.T) {
	ch := start(t).connect()
	for name, value := range map[string]any{
		"x-queue-type": "stream", "x-overflow": "drop-tail", "x-max-length": -1, "x-max-age": "1D",
		"x-consumer-timeout": 1000, "x-stream-max-segment-size-bytes": 1, "x-single-active-consumer": "yes",
	} {
		_, err := ch.sibling().QueueDeclare("q", true, false, false, false, client.Table{name: value})
		hasCode(t, err, client.PreconditionFailed)
	}
	ch.declare("q", client.Table{"x-queue-type": "quorum", "x-queue-mode": "lazy", "owner": "billing"})
}

func init() { core.RegisterBacklogKind(core.BacklogKind{Prefix: "session:"}) }

func TestUnbindingAnothersExclusiveQueueIsRefusedOnlyIfItIsBound(t *testing.T) {
	f := start(t)
	owner, other := f.connect(), f.connect()
	_, err := owner.QueueDeclare("q", false, false, true, false, nil)
	must(t, err)
	must(t, owner.QueueBind("q", "bound", "amq.topic", false, nil))
	must(t, other.QueueUnbind("q", "unbound", "amq.topic", nil))
	hasCode(t, other.QueueUnbind("q", "bound", "amq.topic", nil), client.ResourceLocked)
}

func TestQueueMayBeNamedLikeABacklog(t *testing.T) {
	f := start(t)
	ch := f.connect().declare("session:7", nil)
	must(t, f.broker.Publish(t.Context(), core.ClientInfo{}, core.NewMessage(core.QueueAddress("session%3A7"), []byte("1"))))
	ch.send("", "session:7", "2")
	work := ch.consume("session:7", nil)
	if key := work.expect("1").RoutingKey; key != "session:7" {
		t.Errorf("the key is %q", key)
	}
	work.expect("2")
}

func TestRetryThroughAWaitingQueueCountsInXDeath(t *testing.T) {
	onBoth(t, func(f *fixture, queue string) {
		ch := f.connect()
		must(f.t, ch.ExchangeDeclare("retry", "fanout", true, false, false, false, nil))
		ch.declare(queue, client.Table{"x-dead-letter-exchange": "retry"})
		ch.declare("wait", client.Table{"x-message-ttl": 1, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue})
		must(f.t, ch.QueueBind("wait", "", "retry", false, nil))
		ch.send("", queue, "job")
		jobs := ch.consume(queue, nil)
		for range 2 {
			must(f.t, jobs.expect("job").Reject(false))
		}
		d := jobs.expect("job")
		deaths, _ := d.Headers["x-death"].([]any)
		if len(deaths) != 2 || d.Headers["x-first-death-queue"] != queue {
			f.t.Fatalf("the headers are %v", d.Headers)
		}
		for i, reason := range []string{"expired", "rejected"} {
			if death, _ := deaths[i].(client.Table); death["reason"] != reason || death["count"] != int64(2) {
				f.t.Errorf("death %d is %v", i, death)
			}
		}
	})
}

func TestLetterThatNoExchangeTakesGoesToTheDeadStore(t *testing.T) {
	onBoth(t, func(f *fixture, queue string) {
		ch := f.connect().declare(queue, client.Table{"x-dead-letter-exchange": "missing", "x-delivery-limit": 1}).declare("dead", nil)
		ch.send("", queue, "job")
		jobs := ch.consume(queue, nil)
		for range 2 {
			must(f.t, jobs.expect("job").Nack(false, true))
		}
		if d := ch.consume("dead", nil).expect("job"); d.Headers["dead-reason"] != "max_deliveries" {
			f.t.Errorf("the headers are %v", d.Headers)
		}
	})
}

func TestDeadLettersStayInTheirVirtualHost(t *testing.T) {
	f := start(t)
	for _, host := range []string{"billing", "", "shop"} {
		ch := f.connectTo(host).declare("q", nil).declare("dead", nil)
		jobs, letters := ch.consume("q", nil), ch.consume("dead", nil)
		ch.send("", "q", "of "+host)
		must(t, jobs.expect("of "+host).Reject(false))
		letters.expect("of " + host)
	}
}

func TestNothingLeaksBetweenVirtualHosts(t *testing.T) {
	f := start(t)
	_, err := client.Dial("amqp://" + f.addr + "/unlisted")
	hasCode(t, err, client.NotAllowed)
	channels, streams := map[string]channel{}, map[string]stream{}
	for _, host := range []string{"", "billing", "shop"} {
		ch := f.connectTo(host).declare("q", nil)
		must(t, ch.ExchangeDeclare("x", "fanout", true, false, false, false, nil))
		for _, exchange := range []string{"x", "amq.topic", "amq.fanout"} {
			must(t, ch.QueueBind("q", "#", exchange, false, nil))
		}
		channels[host], streams[host] = ch, ch.consume("q", nil)
	}
	channels[""].send("", "$vhost/billing/q", "trespass")
	channels[""].send("amq.topic", "$vhost.billing.a", "trespass")
	streams[""].expect("trespass")
	for range 2 {
		for host, ch := range channels {
			for _, exchange := range []string{"", "x", "amq.topic", "amq.fanout"} {
				ch.send(exchange, "q", host)
				if d := streams[host].expect(host); d.Exchange != exchange || d.RoutingKey != "q" {
					t.Errorf("it came from %q with the key %q", d.Exchange, d.RoutingKey)
				}
			}
		}
	}
}
