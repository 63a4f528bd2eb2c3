package amqp_test

import (
	"testing"

	client "github.com/rabbitmq/amqp091-go"

	"bridge/core"
)

// publish sends as another protocol does. The body is the topic.
func (f *fixture) publish(topic string, headers ...core.Header) {
	f.t.Helper()
	m := core.NewMessage(core.TopicAddress(topic), []byte(topic))
	m.Headers = headers
	must(f.t, f.broker.Publish(f.t.Context(), core.ClientInfo{}, m))
}

func TestExchangeThatIsBoundToTopicsGetsThoseOfEveryProtocol(t *testing.T) {
	onBoth(t, func(f *fixture, queue string) {
		ch := f.connect().declare(queue, nil)
		deliveries := ch.consume(queue, nil)
		must(f.t, ch.ExchangeDeclare("readings", "topic", true, false, false, false, nil))
		must(f.t, ch.QueueBind(queue, "*.a.#", "readings", false, nil))
		f.publish("site/a/temp") // too early

		must(f.t, ch.ExchangeBind("readings", "#.temp", "amq.topic", false, nil))
		must(f.t, ch.ExchangeBind("amq.topic", "#", "readings", false, nil)) // a cycle
		for _, topic := range []string{"site/b/temp", "site/a/wind", "$own/a/temp", "$vhost/billing/a/temp", "yard/a/temp", "site/a/temp"} {
			f.publish(topic)
		}
		if d := deliveries.expect("yard/a/temp", "site/a/temp"); d.Exchange != "amq.topic" || d.RoutingKey != "site.a.temp" {
			f.t.Errorf("it came by %q with the key %q", d.Exchange, d.RoutingKey)
		}

		must(f.t, ch.QueueBind(queue, "yard.#", "amq.topic", false, nil))
		ch.send("amq.topic", "yard.a.temp", "once by two ways")
		ch.send("amq.topic", "site.a.temp", "by the exchange")
		deliveries.expect("once by two ways", "by the exchange")

		must(f.t, ch.ExchangeUnbind("readings", "#.temp", "amq.topic", false, nil))
		f.publish("site/a/temp")
		f.publish("yard/last")
		deliveries.expect("yard/last")
	})
}

func TestBindingFromTopicsEndsWithItsExchange(t *testing.T) {
	onBoth(t, func(f *fixture, queue string) {
		ch := f.connect().declare(queue, nil)
		declare := func() {
			must(f.t, ch.ExchangeDeclare("all", "fanout", true, false, false, false, nil))
			must(f.t, ch.QueueBind(queue, "", "all", false, nil))
		}
		declare()
		must(f.t, ch.ExchangeBind("all", "a", "amq.topic", false, nil))
		f.publish("a")
		must(f.t, ch.ExchangeDelete("all", false, false))
		declare()
		f.publish("a")
		ch.send("all", "", "last")
		ch.consume(queue, nil).expect("a", "last")
	})
}

func TestMandatoryLooksBehindTheExchangesOfATopic(t *testing.T) {
	f := start(t)
	ch := f.connectTo("billing").declare("q", nil)
	must(t, ch.ExchangeBind("amq.headers", "#", "amq.topic", false, nil))
	must(t, ch.QueueBind("q", "", "amq.headers", false, client.Table{"unit": "C"}))
	f.publish("a", core.Header{Name: "unit", Value: "C"}) // in another virtual host
	returns := ch.NotifyReturn(make(chan client.Return, 2))
	for _, unit := range []string{"C", "F"} {
		must(t, ch.Publish("amq.topic", "a", true, false, client.Publishing{Headers: client.Table{"unit": unit}, Body: []byte(unit)}))
	}
	if r := receive(t, returns); string(r.Body) != "F" {
		t.Errorf("%q came back", r.Body)
	}
	ch.consume("q", nil).expect("C")
}
