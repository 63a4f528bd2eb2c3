package stomp_test

import (
	"io"
	"testing"

	"bridge/core"
)

func (f *fixture) declareExchange(name string, kind core.ExchangeKind) {
	f.t.Helper()
	client, err := f.broker.Connect(core.ClientInfo{Trusted: true}, io.Discard, nil)
	must(f.t, err)
	defer client.Close(nil)
	must(f.t, client.Declarer().DeclareExchange(core.Exchange{Name: name, Kind: kind}))
}

func (f *fixture) hasNoQueues() {
	f.t.Helper()
	if queues := f.broker.Queues(); len(queues) > 0 {
		f.t.Errorf("%s is left", queues[0].Name())
	}
}

func TestSubscriptionToADeclaredExchangeIsABindingThatEndsWithIt(t *testing.T) {
	f := start(t)
	f.declareExchange("orders", core.TopicExchange)
	c := f.connect().Subscribe("/exchange/orders/#.paid")
	c.Send("/exchange/orders/eu.lost", "unwanted")
	f.fill("/exchange/orders/eu.7.paid", "wanted")
	hasHeaders(t, c.Expect("wanted")[0], "destination:/exchange/orders/eu.7.paid")
	c.Do("UNSUBSCRIBE", "id:0")
	f.hasNoQueues()
	if left := f.broker.Operator().Bindings("orders"); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
	c.Write("SUBSCRIBE", "id:1", "destination:/exchange/orders/#", "selector:a = 1")
	c.Refused("no selector")
}

func TestDurableSubscriptionToAnExchangeKeepsMessagesUntilItIsDeleted(t *testing.T) {
	f := start(t)
	const durable = "durable:true\nauto-delete:false"
	f.connect("login:ada").Subscribe("/exchange/amq.direct/a", durable).Disconnect()
	f.fill("/exchange/amq.direct/a", "kept")
	c := f.connect("login:ada").Subscribe("/exchange/amq.direct/a", durable)
	c.Expect("kept")
	c.Do("UNSUBSCRIBE", "id:0", durable)
	f.hasNoQueues()
}

func TestHeadersGiveANewQueueItsLifetimeAndNoOther(t *testing.T) {
	f := start(t)
	f.connect().Subscribe("/queue/auto", "auto-delete:true").Disconnect()
	owner := f.connect().Subscribe("/queue/own", "exclusive:true", "durable:false")
	other := f.connect()
	other.Write("SUBSCRIBE", "id:0", "destination:/queue/own")
	other.Refused("exclusive to another connection")
	owner.Do("UNSUBSCRIBE", "id:0")
	f.holds("own", 0, 0)
	owner.Disconnect()
	idle := f.connect().Subscribe("/queue/idle")
	idle.Send("/queue/idle", "in use", "x-expires:1")
	idle.Expect("in use")
	idle.Disconnect()
	f.eventually("no queue is left", func() bool { return len(f.broker.Queues()) == 0 })

	f.fill("/queue/shared", "1")
	f.connect().Subscribe("/queue/shared", "auto-delete:true", "ack:client").Disconnect()
	f.holds("shared", 1, 0)
}

func TestNamedDeadLetterExchangeRoutesARejectedMessage(t *testing.T) {
	f := start(t)
	letters := f.connect().Subscribe("/exchange/amq.direct/failed")
	c := f.connect().Subscribe("/queue/a", "ack:client", "x-dead-letter-exchange:amq.direct", "x-dead-letter-routing-key:failed")
	f.fill("/queue/a", "job")
	c.Do("NACK", c.Expect("job")[0].ID(), "requeue:false")
	hasHeaders(t, letters.Expect("job")[0], "dead-reason:rejected")
}
