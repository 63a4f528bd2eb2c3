package amqp_test

import (
	"testing"

	"bridge/core"
)

func TestLetterFromAnotherProtocolSaysWhereItWasSent(t *testing.T) {
	f := start(t)
	ch := f.connect().declare("q", nil).declare("dead", nil)
	must(t, ch.QueueBind("q", "site.#", "amq.topic", false, nil))
	must(t, f.broker.Publish(t.Context(), core.ClientInfo{}, core.NewMessage(core.TopicAddress("site/a"), []byte("reading"))))
	must(t, ch.consume("q", nil).expect("reading").Reject(false))
	if d := ch.consume("dead", nil).expect("reading"); d.Headers["original-destination"] != "site/a" {
		t.Errorf("the headers are %v", d.Headers)
	}
}
