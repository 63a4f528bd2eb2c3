package amqp_test

import (
	"strconv"
	"strings"
	"testing"

	client "github.com/rabbitmq/amqp091-go"

	"bridge/integration/coretest"
)

// withLetters declares a queue whose dead letters go to the queue that the stream consumes.
func (ch channel) withLetters(queue string, arguments client.Table) stream {
	ch.t.Helper()
	arguments["x-dead-letter-exchange"], arguments["x-dead-letter-routing-key"] = "", "letters"
	return ch.declare("letters", nil).declare(queue, arguments).consume("letters", nil)
}

// confirmed needs a channel with confirms.
func (ch channel) confirmed(exchange, key, body string) bool {
	ch.t.Helper()
	confirmation, err := ch.PublishWithDeferredConfirm(exchange, key, false, false, client.Publishing{Body: []byte(body), DeliveryMode: client.Persistent})
	must(ch.t, err)
	return confirmation.Wait()
}

func TestLengthLeavesOutWhatConsumersHold(t *testing.T) {
	padded := func(s string) string { return s + strings.Repeat(".", 999) }
	for name, limit := range map[string]int{"x-max-length": 1, "x-max-length-bytes": 1500} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(f *fixture, queue string) {
				ch := f.connect()
				letters := ch.withLetters(queue, client.Table{name: limit})
				must(f.t, ch.Qos(1, 0, false))
				work := ch.consume(queue, nil)
				ch.send("", queue, padded("a"))
				held := work.expect(padded("a"))
				ch.send("", queue, padded("b"), padded("c"))
				letters.expect(padded("b"))
				must(f.t, held.Ack(false))
				work.expect(padded("c"))
			})
		})
	}
}

func TestQueueOfLengthZeroServesOnlyAConsumerThatWaits(t *testing.T) {
	onBoth(t, func(f *fixture, queue string) {
		ch := f.connect()
		letters := ch.withLetters(queue, client.Table{"x-max-length": 0})
		ch.send("", queue, "early")
		letters.expect("early")
		worker := f.connect()
		work := worker.consume(queue, nil)
		ch.send("", queue, "awaited")
		work.expect("awaited")
		must(f.t, worker.Close())
		letters.expect("awaited")
	})
}

func TestRejectPublishDLXMakesALetterOfTheNewest(t *testing.T) {
	onBoth(t, func(f *fixture, queue string) {
		ch := f.connect()
		letters := ch.withLetters(queue, client.Table{"x-max-length": 1, "x-overflow": "reject-publish-dlx"})
		must(f.t, ch.QueueBind(queue, "k", "amq.topic", false, nil))
		ch.send("", queue, "first", "second")
		must(f.t, ch.Confirm(false))
		if ch.confirmed("amq.topic", "k", "third") && f.broker.IsHome(queue) {
			f.t.Error("it was not nacked")
		}
		if reason := letters.expect("second", "third").Headers["x-first-death-reason"]; reason != "maxlen" {
			f.t.Errorf("the reason is %v", reason)
		}
		ch.consume(queue, nil).expect("first")
	})
}

func TestFullQueueOfAnExchangeRefusesOnlyItsOwnCopy(t *testing.T) {
	onBoth(t, func(f *fixture, queue string) {
		ch := f.connect().declare(queue, client.Table{"x-max-length": 1, "x-overflow": "reject-publish"}).declare("roomy", nil)
		must(f.t, ch.QueueBind(queue, "", "amq.fanout", false, nil))
		must(f.t, ch.QueueBind("roomy", "", "amq.fanout", false, nil))
		ch.send("amq.fanout", "", "1", "2")
		must(f.t, ch.Confirm(false))
		if ch.confirmed("amq.fanout", "", "3") {
			f.t.Error("it was not nacked")
		}
		ch.consume("roomy", nil).expect("1", "2", "3")
		small := ch.consume(queue, nil)
		small.expect("1")
		if !ch.confirmed("amq.fanout", "", "4") {
			f.t.Error("it was nacked, though the queue has only an unacked message")
		}
		small.expect("4")
	})
}

func TestPrioritiesCountOnlyUpToEachQueuesHighest(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	broker, closeCore := coretest.Open(t, dir)
	f := serve(t, broker)
	ch := f.connect().declare("plain", nil).declare("five", client.Table{"x-max-priority": 5}).declare("all", client.Table{"x-max-priority": 255})
	must(t, ch.QueueBind("plain", "k", "amq.topic", false, nil))
	must(t, ch.QueueBind("five", "k", "amq.topic", false, nil))
	for _, priority := range []uint8{0, 1, 4, 5, 200, 255} {
		m := client.Publishing{Priority: priority, Body: []byte(strconv.Itoa(int(priority))), DeliveryMode: client.Persistent}
		must(t, ch.Publish("amq.topic", "k", false, false, m))
		must(t, ch.Publish("", "all", false, false, m))
	}
	expectOrder := func(ch channel) {
		t.Helper()
		ch.consume("plain", nil).expect("0", "1", "4", "5", "200", "255")
		ch.consume("five", nil).expect("5", "200", "255", "4", "1", "0")
		ch.consume("all", nil).expect("255", "200", "5", "4", "1", "0")
	}
	expectOrder(ch)
	broker.Stop()
	must(t, f.server.Close())
	closeCore()
	broker, _ = coretest.Open(t, dir)
	expectOrder(serve(t, broker).connect())
}

func TestRepeatedPublishFollowsEachChangeOfItsRoute(t *testing.T) {
	f := start(t)
	ch := f.connect().declare("a", nil).declare("b", nil)
	must(t, ch.QueueBind("a", "k", "amq.direct", false, nil))
	ch.send("amq.direct", "k", "1")
	must(t, ch.Confirm(false)) // The broker has read the publish by its answer.
	other := f.connect()
	must(t, other.QueueUnbind("a", "k", "amq.direct", nil))
	must(t, other.QueueBind("b", "k", "amq.direct", false, nil))
	ch.send("amq.direct", "k", "2")
	ch.consume("b", nil).expect("2")
	f.holds("a", 1, 0)
}
