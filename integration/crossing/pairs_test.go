// Package crossing follows messages from each protocol to every other.
package crossing

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func subscribe(t *testing.T, b *harness.Broker, p peer.Protocol, from peer.Address) *peer.Client {
	t.Helper()
	c := peer.Connect(t, b, p, peer.Options{Name: "to-" + string(p)})
	peer.Check(t, c.Subscribe(peer.Subscription{From: from}))
	return c
}

// eachPair gives test a sender and a subscribed receiver for every two protocols, on a topic and on a queue.
func eachPair(t *testing.T, test func(*testing.T, pair)) {
	t.Helper()
	t.Parallel()
	b := harness.Start(t, "amqp: {}")
	for _, in := range peer.WithAMQP {
		for _, out := range peer.WithAMQP {
			name := fmt.Sprint(in, "-to-", out)
			for kind, to := range map[string]peer.Address{"topic": peer.Topic("pairs/" + name), "queue": peer.Queue("pairs." + name)} {
				t.Run(name+"/"+kind, func(t *testing.T) {
					t.Parallel()
					p := pair{in: in, out: out, to: to}
					p.sender = peer.Connect(t, b, in, peer.Options{Name: name + "-" + kind + "-sender"})
					p.receiver = peer.Connect(t, b, out, peer.Options{Name: name + "-" + kind})
					peer.Check(t, p.receiver.Subscribe(peer.Subscription{From: to}))
					test(t, p)
				})
			}
		}
	}
}

type pair struct {
	in, out          peer.Protocol
	to               peer.Address
	sender, receiver *peer.Client
}

func (p pair) cross(t *testing.T, m peer.Message) peer.Delivery {
	t.Helper()
	m.To = p.to
	peer.Check(t, p.sender.Publish(m))
	d := p.receiver.Take(t)
	if d.To != m.To || !bytes.Equal(d.Body, m.Body) {
		t.Fatalf("sent %.60q to %v, and received %.60q from %v", m.Body, m.To, d.Body, d.To)
	}
	return d
}

func TestEveryPairCarriesAnyBytes(t *testing.T) {
	everyByte := make([]byte, 256)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	bodies := [][]byte{
		[]byte("21.5"), {}, []byte(" two\r\nlines\n\t"), []byte("5 < 6 & \"ünï\" ]]>"), []byte(`{"a": [1, "<b>"]}`),
		[]byte("\x1b[31mred"), []byte("a\x00b"), []byte("bad \xff UTF-8"), everyByte, bytes.Repeat(everyByte, 300),
	}
	eachPair(t, func(t *testing.T, p pair) {
		for _, body := range bodies {
			p.cross(t, peer.Message{Body: body})
		}
	})
}

func TestEveryPairCarriesHeadersContentTypeAndTTL(t *testing.T) {
	sent := peer.Message{Body: []byte("\x89PNG\x00"), ContentType: "image/png", TTL: time.Hour, Headers: map[string]string{
		"profile_id": "7", "Mixed-Case": "ünï", "escapes": `c:d\e`, "markup": `<b a="1">&amp;`, "lines": "one\ntwo",
	}}
	eachPair(t, func(t *testing.T, p pair) {
		d := p.cross(t, sent)
		if p.in == peer.MQTT3 || p.out == peer.MQTT3 {
			return // it has none of them, and the body came all the same
		}
		for name, want := range sent.Headers {
			if got := d.Headers[name]; got != want {
				t.Errorf("header %q is %q, want %q", name, got, want)
			}
		}
		if d.ContentType != sent.ContentType {
			t.Errorf("the content type is %q", d.ContentType)
		}
		if left := d.TTL; left > sent.TTL+time.Second || left < sent.TTL-peer.Patience {
			t.Errorf("of an hour, %v is left", left)
		}
	})
}

func TestEveryPairKeepsAPipelinesOrder(t *testing.T) {
	eachPair(t, func(t *testing.T, p pair) {
		sent := peer.Numbered(p.to, 0, 25)
		peer.Check(t, p.sender.Publish(sent...))
		p.receiver.Expect(t, sent...)
	})
}
