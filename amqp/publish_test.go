package amqp_test

import (
	"bytes"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	client "github.com/rabbitmq/amqp091-go"

	"bridge/core"
)

func everyProperty() client.Publishing {
	return client.Publishing{
		Headers: client.Table{
			"bool": true, "int8": int8(-1), "byte": byte(2), "int16": int16(-3), "int32": int32(-4), "int64": int64(-5),
			"uint16": uint16(6), "uint32": uint32(7), "float": float32(1.5), "double": 0.25, "decimal": client.Decimal{Scale: 2, Value: 7}, "time": time.Unix(60, 0),
			"text": "ünï", "bytes": []byte{0, 0xff}, "void": nil, "array": []any{"a", int32(1)}, "table": client.Table{"a": client.Table{}},
		},
		ContentType: "a/b", ContentEncoding: "gzip", DeliveryMode: client.Persistent, Priority: 200, CorrelationId: "\xff", ReplyTo: "mqtt:odd",
		Expiration: "3600000", MessageId: "m", Timestamp: time.Unix(61, 0), Type: "t", UserId: "guest", AppId: "app", Body: []byte("body"),
	}
}

func TestAllPropertiesAndFieldTypesArriveUnchanged(t *testing.T) {
	sent := everyProperty()
	onBoth(t, func(f *fixture, queue string) {
		ch := f.connect().declare(queue, nil)
		must(f.t, ch.Publish("", queue, false, false, sent))
		f.holds(queue, 1, 0)
		for m, err := range f.broker.Operator().Browse(f.t.Context(), queue, 0) {
			must(f.t, err)
			for name, want := range map[string]string{"decimal": "0.07", "array": `["a",1]`, "amqp-message-id": "m", "content-encoding": "gzip"} {
				if got, _ := m.Header(name); got != want {
					f.t.Errorf("other protocols see %s as %q, want %q", name, got, want)
				}
			}
		}
		d := ch.consume(queue, nil).expect("body")
		got := client.Publishing{
			Headers: d.Headers, ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, DeliveryMode: d.DeliveryMode, Priority: d.Priority,
			CorrelationId: d.CorrelationId, ReplyTo: d.ReplyTo, Expiration: d.Expiration, MessageId: d.MessageId, Timestamp: d.Timestamp,
			Type: d.Type, UserId: d.UserId, AppId: d.AppId, Body: d.Body,
		}
		if !reflect.DeepEqual(got, sent) {
			f.t.Errorf("got  %+v\nwant %+v", got, sent)
		}
	})
}

func TestWorkerAnswersAnotherProtocolsRequestOnItsResponseTopic(t *testing.T) {
	f := start(t)
	ch := f.connect().declare("requests", nil).declare("answers", nil)
	must(t, ch.QueueBind("requests", "site.*.ask", "amq.topic", false, nil))
	must(t, ch.QueueBind("answers", "site.a/1.answer", "amq.topic", false, nil))
	m := core.NewMessage(core.TopicAddress("site/a.1/ask"), []byte("ask"))
	m.ReplyTo, m.CorrelationID, m.Headers = core.TopicAddress("site/a.1/answer"), "7", []core.Header{{Name: "unit", Value: "C"}}
	must(t, f.broker.Publish(t.Context(), core.ClientInfo{}, m))
	d := ch.consume("requests", nil).expect("ask")
	if d.Exchange != "amq.topic" || d.RoutingKey != "site.a/1.ask" || d.CorrelationId != "7" || d.Headers["unit"] != "C" {
		t.Errorf("got %+v", d)
	}
	ch.send("", d.ReplyTo, "answer")
	ch.consume("answers", nil).expect("answer")
}

func TestMessageThatAMQPCannotCarryGoesToTheDeadStore(t *testing.T) {
	f := start(t)
	ch := f.connect().declare("q", nil)
	must(t, ch.QueueBind("q", "#", "amq.topic", false, nil))
	for _, topic := range []string{strings.Repeat("a", 256), "short"} {
		must(t, f.broker.Publish(t.Context(), core.ClientInfo{}, core.NewMessage(core.TopicAddress(topic), []byte(topic))))
	}
	if d := ch.consume("q", nil).expect("short"); d.DeliveryTag != 1 {
		t.Errorf("its tag is %d", d.DeliveryTag)
	}
	f.holds("dead", 1, 0)
}

func TestLargeMessagesOfSeveralChannelsInterleaveUnderLittleMemory(t *testing.T) {
	f := start(t, func(s *core.Settings) { s.Limits.Memory, s.Limits.MessageSize = 16<<20, 2<<20 })
	ch := f.connect().declare("q", nil)
	var sending sync.WaitGroup
	for i := range 3 {
		sender := ch.sibling()
		sending.Go(func() { sender.send("", "q", strings.Repeat(string(rune('a'+i)), 2<<20), "") })
	}
	sending.Wait()
	deliveries := f.connect().consume("q", nil).deliveries
	for range 6 {
		if body := receive(t, deliveries).Body; len(body) > 0 && bytes.Count(body, body[:1]) != 2<<20 {
			t.Fatalf("a body of %d bytes is mixed up", len(body))
		}
	}
	ch.fails(client.PreconditionFailed, func(ch channel) {
		_ = ch.Publish("", "q", false, false, client.Publishing{Body: make([]byte, 2<<20+1)})
	})
	returns := ch.NotifyReturn(make(chan client.Return, 1))
	must(t, ch.Publish("", "nowhere", true, false, client.Publishing{Body: make([]byte, 1<<20)}))
	if r := receive(t, returns); len(r.Body) != 1<<20 {
		t.Errorf("%d bytes came back", len(r.Body))
	}
}

func TestFullQueueBlocksThePublisherAndSaysSo(t *testing.T) {
	f := start(t, func(s *core.Settings) { s.Queues = []core.Rule{{Match: "q", MaxMessages: new(int64(1))}} })
	ch := f.connect().declare("q", nil)
	blocks := ch.conn.NotifyBlocked(make(chan client.Blocking, 2))
	must(t, ch.Confirm(false))
	confirms := ch.NotifyPublish(make(chan client.Confirmation, 2))
	ch.send("", "q", "1", "2")
	receive(t, confirms)
	if b := receive(t, blocks); !b.Active || !strings.Contains(b.Reason, `max_messages of queue "q"`) || len(confirms) > 0 {
		t.Fatalf("got %+v, and %d further confirmations", b, len(confirms))
	}
	must(t, ch.sibling().consume("q", nil).expect("1").Ack(false)) // on the very connection that is blocked
	if c, b := receive(t, confirms), receive(t, blocks); !c.Ack || b.Active {
		t.Errorf("got %+v and %+v", c, b)
	}
}

func TestRefusedPublishIsNackedOrElseClosesItsChannel(t *testing.T) {
	f := start(t, func(s *core.Settings) {
		s.Queues, s.Limits.BlockTimeout = []core.Rule{{Match: "blocking", MaxMessages: new(int64(1))}}, time.Millisecond
	})
	ch := f.connect().declare("q", client.Table{"x-max-length": 1, "x-overflow": "reject-publish"}).declare("blocking", nil)
	ch.send("", "q", "fits", "is refused, as the queue asks")
	must(t, ch.Confirm(false))
	confirmation, err := ch.PublishWithDeferredConfirm("", "q", false, false, client.Publishing{})
	if err != nil || confirmation.Wait() || ch.IsClosed() {
		t.Errorf("it was not nacked (%v)", err)
	}
	ch.fails(client.PreconditionFailed, func(ch channel) { ch.send("", "blocking", "fits", "times out") })
}

func TestTransactionHasABound(t *testing.T) {
	f := start(t, func(s *core.Settings) { s.Limits.TransactionSize = 10 << 10 })
	ch := f.connect().declare("q", nil)
	ch.fails(client.PreconditionFailed, func(ch channel) {
		must(t, ch.Tx())
		ch.send("", "q", strings.Repeat("a", 6<<10), strings.Repeat("b", 6<<10))
	})
	must(t, ch.Tx())
	ch.send("", "q", strings.Repeat("c", 6<<10))
	must(t, ch.TxCommit())
	f.holds("q", 1, 0)
}
