package amqp_test

import (
	"errors"
	"io"
	"net"
	"reflect"
	"strings"
	"testing"

	client "github.com/rabbitmq/amqp091-go"

	"bridge/amqp"
	"bridge/amqp/internal/codec"
	"bridge/core"
	"bridge/internal/transport"
)

// screened returns a channel that reads through a screen, as a link's does.
func (f *fixture) screened(limits core.Limits) (channel, *amqp.Screen) {
	f.t.Helper()
	socket, err := net.Dial("tcp", f.addr)
	must(f.t, err)
	screen := amqp.NewScreen(transport.NewReader(socket), func() *core.Limits { return &limits }, f.reserve)
	conn, err := client.Open(struct {
		io.Reader
		io.WriteCloser
	}{screen, socket}, client.Config{SASL: []client.Authentication{&client.PlainAuth{}}, Vhost: "/", FrameSize: amqp.LinkFrameMax})
	must(f.t, err)
	f.t.Cleanup(func() { conn.Close() })
	return channel{t: f.t, conn: conn}.sibling(), screen
}

func (f *fixture) reserve(bytes int64) *core.Allowance {
	allowance := f.broker.NewAllowance(func(error) {})
	must(f.t, allowance.Grow(f.t.Context(), bytes))
	return allowance
}

func TestLibraryGetsPastWhatItCannotHoldOrRead(t *testing.T) {
	f := start(t)
	ch, screen := f.screened(core.Limits{MessageSize: 200 << 10})
	ch.declare("q", nil).send("", "q", strings.Repeat("a", 300<<10), strings.Repeat("b", 200<<10))
	work := ch.consume("q", nil)
	for body, last := "", false; !last; {
		m, piece, err := screen.Message(new(receive(t, work.deliveries)))
		if !errors.Is(err, core.ErrTooLarge) || piece.Offset != len(body) || len(m.Body) > amqp.LinkFrameMax {
			t.Fatalf("after %d bytes of the large message come %d more, with %+v and %v", len(body), len(m.Body), piece, err)
		}
		body, last = body+string(m.Body), piece.Last
		if last && body != strings.Repeat("a", 300<<10) {
			t.Fatalf("the pieces make %d bytes", len(body))
		}
	}
	m, piece, err := screen.Message(new(work.expect("")))
	if err != nil || string(m.Body) != strings.Repeat("b", 200<<10) || piece.Allowance == nil {
		t.Fatalf("the large message that fits has %d bytes, with %+v and %v", len(m.Body), piece, err)
	}
	piece.Allowance.Release()

	number := new(codec.Writer).Field("n", codec.Array).LongString("L\x00\x00\x01\x00\x00\x00\x00\x00")
	f.dial(opened + publishQ + header(0, string(new(codec.Writer).Short(uint16(codec.HasHeaders)).LongString(string(number.B)).B)))
	m, _, err = screen.Message(new(work.expect("")))
	if n, _ := m.Header("n"); err != nil || n != "[1099511627776]" {
		t.Errorf("py-amqp's number gives %q, %v", n, err)
	}
}

func TestPropertiesCrossALinkWithTheirTypes(t *testing.T) {
	ch, screen := start(t).screened(core.Limits{})
	want := everyProperty()
	want.Expiration, want.UserId = "", "" // The first runs down, and the second is not sent.
	must(t, ch.declare("q", nil).Publish("", "q", false, false, want))
	m, _, err := screen.Message(new(ch.consume("q", nil).expect("body")))
	must(t, err)
	o, err := amqp.NewOutgoing(m, amqp.LinkFrameMax)
	must(t, err)
	if got := o.Publishing(m.Body); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func FuzzScreen(f *testing.F) {
	deliver := method(1, codec.BasicDeliver, "\x01c\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x01k")
	f.Add(deliver + header(4, "\x00\x00") + frame(codec.BodyFrame, 1, "ab") + frame(codec.BodyFrame, 1, "cd"))
	f.Add(deliver + header(0, "\x80\x00") + deliver + header(1, "\x00\x00") + frame(codec.BodyFrame, 1, "a"))
	f.Fuzz(func(t *testing.T, input string) {
		near, far := net.Pipe()
		defer far.Close()
		go func() {
			_, _ = io.WriteString(near, input) // The screen may stop reading.
			near.Close()
		}()
		limits := func() *core.Limits { return &core.Limits{MessageSize: 3} }
		frames, _ := io.ReadAll(amqp.NewScreen(transport.NewReader(far), limits, nil))
		for len(frames) > 0 {
			end := codec.FrameOverhead + int(codec.ParsePrefix(frames).Size)
			if end > len(frames) || frames[end-1] != codec.FrameEnd {
				t.Fatalf("the library gets a broken frame: %q", frames)
			}
			frames = frames[end:]
		}
	})
}
