//go:build external

package mosquitto_test

import (
	"math"
	"net"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

const firstFailure = 0x80 // of the reason codes

// A client speaks MQTT 5 packet by packet, and keeps its session.
type client struct {
	t    *testing.T
	conn net.Conn
}

// logIn returns the CONNACK, or nil if the broker hangs up without one.
func logIn(t *testing.T, conn net.Conn, id, user, password string) (*client, *packets.Connack) {
	t.Cleanup(func() { _ = conn.Close() })
	peer.Check(t, conn.SetDeadline(time.Now().Add(harness.Patience)))
	connect := &packets.Connect{
		ProtocolName: "MQTT", ProtocolVersion: 5, ClientID: id,
		UsernameFlag: user != "", Username: user, PasswordFlag: user != "", Password: []byte(password),
		Properties: &packets.Properties{SessionExpiryInterval: new(uint32(3600)), ReceiveMaximum: new(uint16(math.MaxUint16))},
	}
	_, _ = connect.WriteTo(conn) // a refused handshake shows in the read
	p, err := packets.ReadPacket(conn)
	if err != nil {
		return nil, nil
	}
	connack, _ := p.Content.(*packets.Connack)
	return &client{t, conn}, connack
}

// connect logs in with no user name, or fails the test. It reports whether a session was resumed.
func connect(t *testing.T, addr, id string) (*client, bool) {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	peer.Check(t, err)
	c, connack := logIn(t, conn, id, "", "")
	if connack == nil || connack.ReasonCode != 0 {
		t.Fatalf("%s is refused: %v", id, connack)
	}
	return c, connack.SessionPresent
}

func (c *client) send(p packets.Packet) {
	c.t.Helper()
	_, err := p.WriteTo(c.conn)
	peer.Check(c.t, err)
}

func (c *client) next() packets.Packet {
	c.t.Helper()
	p, err := packets.ReadPacket(c.conn)
	peer.Check(c.t, err)
	if publish, ok := p.Content.(*packets.Publish); ok {
		publish.Retain, publish.Duplicate = p.Flags&1 != 0, p.Flags&8 != 0
	}
	return p.Content
}

// leave says goodbye, and waits until the broker has hung up.
func (c *client) leave() {
	c.send(&packets.Disconnect{Properties: new(packets.Properties)})
	for {
		if _, err := packets.ReadPacket(c.conn); err != nil {
			return
		}
	}
}

func expect[P packets.Packet](c *client) P {
	c.t.Helper()
	got := c.next()
	p, ok := got.(P)
	if !ok {
		c.t.Fatalf("got %v, want a %T", got, p)
	}
	return p
}
