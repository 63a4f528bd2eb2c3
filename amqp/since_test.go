package amqp_test

import (
	"slices"
	"strconv"
	"testing"
	"time"

	client "github.com/rabbitmq/amqp091-go"

	"bridge/core"
)

// withHistory gives the topics under site one, and returns the bodies of those in it that site.#.temp matches.
func (f *fixture) withHistory(n int) (bodies []string) {
	f.t.Helper()
	ch := f.connect()
	must(f.t, f.broker.Operator().Declare(f.t.Context(), core.TopicAddress("site/#"), core.Rule{History: new(int64(n))}))
	must(f.t, ch.Tx())
	for i := range n {
		bodies = append(bodies, strconv.Itoa(i))
		ch.send("amq.topic", "site."+strconv.Itoa(i%3)+".temp", bodies[i])
	}
	ch.send("amq.topic", "site.0.wind", "unwanted")
	must(f.t, ch.TxCommit())
	return bodies
}

func TestBindingWithSinceGivesTheHistoryOnceAndThenWhatIsLive(t *testing.T) {
	onBoth(t, func(f *fixture, queue string) {
		history, hour := f.withHistory(600), client.Table{"since": "1h"}
		ch := f.connect().declare(queue, nil)
		must(f.t, ch.QueueBind(queue, "site.#.temp", "amq.topic", false, hour))
		ch.send("amq.topic", "site.0.temp", "live")
		deliveries := ch.consume(queue, nil)
		if d := deliveries.expect(history...); d.Exchange != "amq.topic" || d.RoutingKey != "site.2.temp" {
			f.t.Errorf("it came by %q with the key %q", d.Exchange, d.RoutingKey)
		}
		must(f.t, deliveries.expect("live").Ack(true))

		must(f.t, ch.QueueBind(queue, "site.#.temp", "amq.topic", false, hour))
		must(f.t, ch.QueueBind(queue, "site.#", "amq.topic", false, client.Table{"since": time.Now().Add(time.Hour).Format(time.RFC3339)}))
		ch.send("amq.topic", "site.0.temp", "last")
		deliveries.expect("last")
	})
}

func TestGetTakesTheHistoryInItsTurn(t *testing.T) {
	onBoth(t, func(f *fixture, queue string) {
		history := f.withHistory(300)
		ch := f.connect().declare(queue, nil)
		ch.send("", queue, "earlier")
		must(f.t, ch.QueueBind(queue, "site.#.temp", "amq.topic", false, client.Table{"since": "1h"}))
		ch.send("amq.topic", "site.0.temp", "live")
		for i, want := range slices.Concat([]string{"earlier"}, history, []string{"live", ""}) {
			d, _, err := ch.Get(queue, i%2 == 0)
			if err != nil || string(d.Body) != want {
				f.t.Fatalf("got %q (%v), want %q", d.Body, err, want)
			}
		}
	})
}

func TestConsumerAndGetAreToldThatTheHistoryHasMovedPastABinding(t *testing.T) {
	f := start(t)
	f.withHistory(900)
	ch := f.connect()
	for _, queue := range []string{"consumed", "got"} {
		must(t, ch.declare(queue, nil).QueueBind(queue, "site.#.temp", "amq.topic", false, client.Table{"since": "1h"}))
	}
	must(t, f.broker.Operator().Declare(t.Context(), core.TopicAddress("site/#"), core.Rule{History: new(int64(1))}))
	must(t, ch.Tx())
	for range 10_001 {
		ch.send("amq.topic", "site.0.temp", "")
	}
	must(t, ch.TxCommit())

	var err error
	for ch, found := f.connect(), true; found; {
		_, found, err = ch.Get("got", true)
	}
	hasCode(t, err, 506)
	ch = f.connect()
	closed := ch.NotifyClose(make(chan *client.Error, 1))
	_, _ = ch.Consume("consumed", "", true, false, false, false, nil) // It may be told first.
	hasCode(t, <-closed, 506)
}

func TestSinceIsRefusedWhereItCannotHold(t *testing.T) {
	ch := start(t).connect().declare("q", nil)
	hasCode(t, ch.sibling().QueueBind("q", "#", "amq.topic", false, client.Table{"since": "yesterday"}), 406)
	hasCode(t, ch.sibling().QueueBind("q", "#", "amq.topic", false, client.Table{"since": 60}), 406)
	hasCode(t, ch.sibling().QueueBind("q", "a", "amq.direct", false, client.Table{"since": "1h"}), 406)
	hasCode(t, ch.sibling().ExchangeBind("amq.fanout", "#", "amq.topic", false, client.Table{"since": "1h"}), 406)
	must(t, ch.QueueBind("q", "", "amq.headers", false, client.Table{"since": "yesterday"}))
}
