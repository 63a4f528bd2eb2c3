package amqp_test

import (
	"testing"

	client "github.com/rabbitmq/amqp091-go"
)

func TestGlobalPrefetchBoundsItsChannelAndNoOther(t *testing.T) {
	onBoth(t, func(f *fixture, queue string) {
		ch := f.connect().declare(queue, nil).declare("other", nil)
		must(f.t, ch.Qos(2, 0, true))
		ch.send("", queue, "1", "2", "3")
		first := ch.consume(queue, nil)
		held := first.expect("1", "2")
		ch.send("", "other", "a")
		second := ch.consume("other", nil)
		f.holds(queue, 1, 2)
		f.holds("other", 1, 0)
		must(f.t, held.Ack(true))
		first.expect("3")
		second.expect("a")
		ch.send("", "other", "b")
		f.holds("other", 1, 1)
		must(f.t, ch.Qos(0, 0, true))
		second.expect("b")

		must(f.t, ch.Qos(1, 0, true))
		free := ch.sibling().declare("third", nil)
		free.send("", "third", "x", "y")
		free.consume("third", nil).expect("x", "y")
	})
}

func TestFailedChannelGivesBackWhatItHoldsAndSparesTheOthers(t *testing.T) {
	onBoth(t, func(f *fixture, queue string) {
		ch := f.connect().declare(queue, nil)
		ch.send("", queue, "got", "cancelled", "consumed")
		ch.fails(client.PreconditionFailed, func(failing channel) {
			_, _, err := failing.Get(queue, false)
			must(f.t, err)
			must(f.t, failing.Qos(1, 0, false))
			must(f.t, failing.Cancel(failing.consume(queue, nil).expect("cancelled").ConsumerTag, false))
			failing.consume(queue, nil).expect("consumed")
			must(f.t, failing.Ack(99, false))
		})
		f.holds(queue, 3, 0)
		if d := ch.consume(queue, nil).expect("got", "cancelled", "consumed"); !d.Redelivered {
			f.t.Error("it is not marked as redelivered")
		}
	})
}

func TestConsumerOfLowerPriorityGetsOnlyWhatTheHigherHaveNoRoomFor(t *testing.T) {
	onBoth(t, func(f *fixture, queue string) {
		ch := f.connect().declare(queue, nil)
		low, lowToo := ch.consume(queue, client.Table{"x-priority": -1}), ch.consume(queue, client.Table{"x-priority": -1})
		must(f.t, ch.Qos(2, 0, false))
		high := ch.consume(queue, client.Table{"x-priority": 5})
		ch.send("", queue, "1", "2", "3", "4", "5")
		high.expect("1", "2")
		low.expect("3", "5")
		lowToo.expect("4")
	})
}

func TestSingleActiveConsumerHandsOver(t *testing.T) {
	onBoth(t, func(f *fixture, queue string) {
		ch := f.connect().declare(queue, client.Table{"x-single-active-consumer": true})
		active, standby := ch.consume(queue, nil), f.connect().consume(queue, nil)
		ch.send("", queue, "1", "2", "3")
		must(f.t, active.expect("1", "2").Ack(true))
		must(f.t, ch.Close())
		standby.expect("3")
	})
}

func TestDeletedQueueCancelsItsConsumersAndTheConnectionGoesOn(t *testing.T) {
	onBoth(t, func(f *fixture, queue string) {
		ch := f.connect().declare(queue, nil)
		cancelled := ch.NotifyCancel(make(chan string, 1))
		ch.send("", queue, "held")
		d := ch.consume(queue, nil).expect("held")
		must(f.t, f.broker.Operator().Delete(f.t.Context(), queue))
		if tag := receive(f.t, cancelled); tag != d.ConsumerTag {
			f.t.Errorf("the notice is for %q", tag)
		}
		must(f.t, d.Ack(false))
		ch.declare(queue, nil).send("", queue, "anew")
		ch.consume(queue, nil).expect("anew")
	})
}

func TestGetPassesOverWhatHasExpiredAndFollowsANewQueueOfItsName(t *testing.T) {
	onBoth(t, func(f *fixture, queue string) {
		ch := f.connect()
		for range 2 {
			ch.declare(queue, nil)
			must(f.t, ch.Publish("", queue, false, false, client.Publishing{Expiration: "1"}))
			ch.send("", queue, "1", "2")
			ch.declare("later", client.Table{"x-expires": 5})
			f.awaitGone("later")
			for left, want := range []string{"1", "2", ""} {
				d, found, err := ch.Get(queue, true)
				if err != nil || string(d.Body) != want || found != (want != "") || found && int(d.MessageCount) != 1-left {
					f.t.Fatalf("got %q with %d left (%v), want %q", d.Body, d.MessageCount, err, want)
				}
			}
			_, err := ch.QueueDelete(queue, true, true, false)
			must(f.t, err)
		}
	})
}

func TestTransactionSettlesAndSendsTogether(t *testing.T) {
	onBoth(t, func(f *fixture, queue string) {
		ch := f.connect().declare(queue, nil).declare("results", nil)
		ch.send("", queue, "1", "2")
		last := ch.consume(queue, nil).expect("1", "2")
		must(f.t, ch.Tx())
		for _, end := range []func() error{ch.TxRollback, ch.TxCommit} {
			f.holds(queue, 0, 2)
			must(f.t, last.Ack(true))
			ch.send("", "results", "done")
			must(f.t, end())
		}
		f.holds(queue, 0, 0)
		f.holds("results", 1, 0)
	})
}

func TestDirectReplyReachesItsRequesterInItsVirtualHost(t *testing.T) {
	const replyTo = "amq.rabbitmq.reply-to"
	f := start(t)
	server, requester := f.connectTo("billing").declare("rpc", nil), f.connectTo("billing")
	requester.fails(client.PreconditionFailed, func(ch channel) { must(t, ch.Publish("", "rpc", false, false, client.Publishing{ReplyTo: replyTo})) })
	replies, err := requester.Consume(replyTo, "", true, false, false, false, nil)
	must(t, err)
	must(t, requester.Publish("", "rpc", false, false, client.Publishing{ReplyTo: replyTo, Body: []byte("ask")}))
	request := server.consume("rpc", nil).expect("ask")
	_, err = server.QueueDeclarePassive(request.ReplyTo, false, false, false, false, nil)
	must(t, err)
	server.send("", request.ReplyTo, "answer")
	stream{t, replies}.expect("answer")

	must(t, requester.Close())
	returns := server.NotifyReturn(make(chan client.Return, 1))
	must(t, server.Publish("", request.ReplyTo, true, false, client.Publishing{}))
	receive(t, returns)
}

func TestQuorumQueueTellsOfFailedDeliveriesAndAClassicOneDoesNot(t *testing.T) {
	onBoth(t, func(f *fixture, queue string) {
		for kind, want := range map[string]any{"quorum": int64(1), "classic": nil} {
			ch := f.connect().declare(queue, client.Table{"x-queue-type": kind})
			ch.send("", queue, "job")
			deliveries := ch.consume(queue, nil)
			must(f.t, deliveries.expect("job").Nack(false, true))
			if got := deliveries.expect("job").Headers["x-delivery-count"]; got != want {
				f.t.Errorf("a %s queue gives the count %v, want %v", kind, got, want)
			}
			_, err := ch.QueueDelete(queue, false, false, false)
			must(f.t, err)
		}
	})
}
