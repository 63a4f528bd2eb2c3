package link

import (
	"errors"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"bridge/core"
	"bridge/internal/stompframe"
	"bridge/internal/transport"
)

// codecsOver returns each codec, reading what a remote has sent.
func codecsOver(t *testing.T, sent []byte) []codec {
	limits := func() *core.Limits { return &core.Limits{MessageSize: 100, HeaderSize: 100} }
	reader := func() *transport.Reader {
		near, far := net.Pipe()
		t.Cleanup(func() { near.Close() })
		go func() {
			defer far.Close()
			_, _ = far.Write(sent)
		}()
		return transport.NewReader(near)
	}
	return []codec{
		&mqtt5{mqttFramer: mqttFramer{reader: reader(), limits: limits, hasProperties: true}, maxSizeOut: maxPacketSize},
		&mqtt311{mqttFramer{reader: reader(), limits: limits}},
		&stomp{reader: reader(), limits: limits, version: stompframe.V12},
	}
}

func FuzzCodec(f *testing.F) {
	f.Add([]byte("\x32\x07\x00\x01t\x00\x01\x00x\x40\x02\x00\x01\x90\x04\x00\x01\x00\x80\xe0\x01\x95"))
	f.Add([]byte("\x32\xff\xff\x7f\x00\x01t\x00\x01"))
	f.Add([]byte("MESSAGE\ndestination:/topic/t\nack:1\n\nx\x00ERROR\nreceipt-id:1\n\n\x00"))
	f.Fuzz(func(t *testing.T, sent []byte) {
		for _, w := range codecsOver(t, sent) {
			for frames := 0; ; frames++ {
				e, err := w.read()
				if err != nil {
					break
				}
				if frames > len(sent) || e.message != nil && e.answers != 0 || (e.ack == nil) != (e.nack == nil) {
					t.Fatalf("%T: frame %d is %+v", w, frames, e)
				}
			}
		}
	})
}

func TestMQTT5SendsNothingOverWhichARemoteMayHangUp(t *testing.T) {
	w := codecsOver(t, nil)[0]
	topic := core.TopicAddress("t")
	for _, m := range []*core.Message{
		{To: core.TopicAddress("a\nb")},
		{To: topic, Headers: []core.Header{{Name: "k", Value: strings.Repeat("v", 70_000)}}},
	} {
		if b, err := w.publish(1, m, 1); len(b) > 0 || !errors.Is(err, core.ErrInvalid) && !errors.Is(err, core.ErrTooLarge) {
			t.Errorf("got %d bytes and %v", len(b), err)
		}
	}
	b, err := w.publish(1, &core.Message{To: topic, Headers: []core.Header{{Name: "k", Value: "a\nb\xff"}}}, 1)
	if err != nil || !strings.Contains(string(b), "a\uFFFDb\uFFFD") {
		t.Errorf("got %q, %v", b, err)
	}
}

func TestMessageFromARemoteQueueIsItsOwnWhateverFedIt(t *testing.T) {
	jobs := core.QueueAddress("jobs")
	for _, destination := range []string{"/queue/jobs", "/topic/a.b", "/exchange/orders/new"} {
		w, _ := codecsOver(t, []byte("MESSAGE\nsubscription:s\nack:1\ndestination:"+destination+"\n\n\x00"))[2].(*stomp)
		w.queues = map[string]core.Address{"s": jobs}
		if e, err := w.read(); err != nil || e.malformed != nil || e.message.To != jobs {
			t.Errorf("%s: got %+v, %v", destination, e, err)
		}
	}
}

func TestRabbitMQGetsNamesInItsOwnSpelling(t *testing.T) {
	w, _ := codecsOver(t, []byte("MESSAGE\nack:1\ndestination:/topic/spBv1%2F0.x\n\n\x00"))[2].(*stomp)
	w.rabbitMQ = true
	if got := w.destination(core.TopicAddress("spBv1.0/#")); got != "/topic/spBv1%2F0.#" {
		t.Errorf("the filter is written %s", got)
	}
	if e, err := w.read(); err != nil || e.message.To.Name != "spBv1.0/x" {
		t.Errorf("got %+v, %v", e.message, err)
	}
}

func TestOnlyTextGoesWithoutAContentLength(t *testing.T) {
	w := codecsOver(t, nil)[2]
	for _, test := range []struct {
		body, contentType string
		text              bool
	}{
		{"héllo", "", true}, {"{}", "application/json; charset=utf-8", true}, {"", "", true},
		{"a\x00b", "text/plain", false}, {"\xff", "", false}, {"abc", "application/octet-stream", false},
	} {
		b, err := w.publish(1, &core.Message{To: core.TopicAddress("t"), Body: []byte(test.body), ContentType: test.contentType}, 1)
		if err != nil || strings.Contains(string(b), "content-length") == test.text || !strings.Contains(string(b), "\npersistent:") {
			t.Errorf("%+v: got %q, %v", test, b, err)
		}
	}
}

func TestEchoCancelsOneArrivalAndOnlyForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var es echoes
		m := &core.Message{To: core.TopicAddress("t"), Body: []byte("on")}
		es.expect(messageDigest(m))
		if !es.take(m) || es.take(m) {
			t.Error("one message sent must cancel one arrival")
		}
		es.expect(messageDigest(m))
		time.Sleep(echoTime)
		if es.take(m) {
			t.Error("an echo that never came has cancelled a later message")
		}
	})
}
