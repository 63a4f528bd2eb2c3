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
	screen := amqp.NewScreen(transport.NewReader(socket), func() *core.Limits { return &limits })
	conn, err := client.Open(struct {
		io.Reader
		io.WriteCloser
	}{screen, socket}, client.Config{SASL: []client.Authentication{&client.PlainAuth{}}, Vhost: "/", FrameSize: amqp.LinkFrameMax})
	must(f.t, err)
	f.t.Cleanup(func() { conn.Close() })
	return channel{t: f.t, conn: conn}.sibling(), screen
}

func TestLibraryGetsPastWhatItCannotHoldOrRead(t *testing.T) {
	f := start(t)
	ch, screen := f.screened(core.Limits{MessageSize: 200 << 10})
	ch.declare("q", nil).send("", "q", strings.Repeat("a", 300<<10), strings.Repeat("b", 200<<10))
	work := ch.consume("q", nil)
	if _, err := screen.Message(new(work.expect(""))); !errors.Is(err, core.ErrTooLarge) {
		t.Errorf("the large message gives %v", err)
	}
	work.expect(strings.Repeat("b", 200<<10))

	number := new(codec.Writer).Field("n", codec.Array).LongString("L\x00\x00\x01\x00\x00\x00\x00\x00")
	f.dial(opened + publishQ + header(0, string(new(codec.Writer).Short(uint16(codec.HasHeaders)).LongString(string(number.B)).B)))
	m, err := screen.Message(new(work.expect("")))
	if n, _ := m.Header("n"); err != nil || n != "[1099511627776]" {
		t.Errorf("py-amqp's number gives %q, %v", n, err)
	}
}

func TestPropertiesCrossALinkWithTheirTypes(t *testing.T) {
	ch, screen := start(t).screened(core.Limits{})
	want := everyProperty()
	want.Expiration, want.UserId = "", "" // The first runs down, and the second is not sent.
	must(t, ch.declare("q", nil).Publish("", "q", false, false, want))
	m, err := screen.Message(new(ch.consume("q", nil).expect("body")))
	must(t, err)
	o, err := amqp.NewOutgoing(m, amqp.LinkFrameMax)
	must(t, err)
	if got := o.Publishing(m.Body); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}
