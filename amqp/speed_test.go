package amqp_test

import (
	"strings"
	"testing"

	"bridge/amqp/internal/codec"
	"bridge/integration/coretest"
)

// BenchmarkTopicPair sends through amq.topic to an exclusive queue, whose consumer sends no acks.
func BenchmarkTopicPair(b *testing.B) {
	const batch = 500
	broker, _ := coretest.Open(b, b.TempDir())
	w := serve(b, broker).dial(opened + method(1, codec.QueueDeclare, "\x00\x00\x01q\x04\x00\x00\x00\x00") +
		method(1, codec.QueueBind, "\x00\x00\x01q\x09amq.topic\x03a.b\x00\x00\x00\x00\x00") +
		method(1, codec.BasicConsume, "\x00\x00\x01q\x01c\x02\x00\x00\x00\x00"))
	w.await(codec.BasicConsumeOK)
	one := method(1, codec.BasicPublish, "\x00\x00\x09amq.topic\x03a.b\x00") + header(64, "\x10\x00\x01") + frame(codec.BodyFrame, 1, strings.Repeat("a", 64))
	messages := []byte(strings.Repeat(one, batch))
	b.ReportAllocs()
	for n := 0; b.Loop(); n++ {
		if n%batch == 0 {
			_, err := w.Write(messages)
			must(b, err)
		}
		w.await(codec.BasicDeliver)
	}
}
