package bench

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/eclipse/paho.mqtt.golang/packets"
)

var errBadPacket = errors.New("the server sent a packet that is not MQTT")

// An mqttClient speaks MQTT 3.1.1, which every server does, in Paho's packets as links do. Only PUBLISH and PUBACK
// are read in place, because decoding them would cost as much as the broker's work; see BenchmarkReadDelivery.
type mqttClient struct {
	qos    byte
	header []byte // of a PUBLISH, up to its packet id
}

func (d *mqttClient) open(c *conn) error {
	if c.load.Window > 0 || c.load.Durable {
		d.qos = 1
	}
	if err := d.login(c, c.subscriber && c.load.Durable); err != nil {
		return err
	}
	if !c.subscriber {
		publish := encodePacket(&packets.PublishPacket{
			FixedHeader: packets.FixedHeader{MessageType: packets.Publish, Qos: d.qos}, TopicName: c.target.path, Payload: make([]byte, c.load.Size),
		})
		d.header = bytes.Clone(publish[:len(publish)-c.load.Size-2*int(d.qos)])
		return nil
	}
	code, err := requestCode(c, packets.Suback, &packets.SubscribePacket{
		FixedHeader: packets.FixedHeader{MessageType: packets.Subscribe, Qos: 1}, MessageID: 1, Topics: []string{c.target.path}, Qoss: []byte{d.qos},
	})
	if err == nil && code != d.qos {
		return fmt.Errorf("the server answered a subscription to %q at QoS %d with %#x", c.target.path, d.qos, code)
	}
	return err
}

func (d *mqttClient) login(c *conn, stored bool) error {
	c.secure(c.target.host)
	named := c.target.user != ""
	code, err := requestCode(c, packets.Connack, &packets.ConnectPacket{
		FixedHeader: packets.FixedHeader{MessageType: packets.Connect}, ProtocolName: "MQTT", ProtocolVersion: 4,
		ClientIdentifier: c.name, CleanSession: !stored,
		UsernameFlag: named, Username: c.target.user, PasswordFlag: named, Password: []byte(c.target.password),
	})
	if err == nil && code != packets.Accepted {
		return fmt.Errorf("the server refused the login with code %d", code)
	}
	return err
}

// requestCode sends p, and returns the code that ends the CONNACK or SUBACK which answers it.
func requestCode(c *conn, answer byte, p packets.ControlPacket) (byte, error) {
	reply, err := c.request(encodePacket(p), func(frame []byte) bool { return frame[0]>>4 == answer })
	if err != nil {
		return 0, err
	}
	return reply[len(reply)-1], nil
}

func (d *mqttClient) appendMessage(b []byte, n int64, payload []byte) []byte {
	b = append(b, d.header...)
	if d.qos > 0 {
		b = binary.BigEndian.AppendUint16(b, uint16(n%65535)+1)
	}
	return append(b, payload...)
}

func (d *mqttClient) cut(data []byte) (int, error) {
	if len(data) < 2 {
		return 0, nil
	}
	length, n := binary.Uvarint(data[1:min(len(data), 5)])
	switch {
	case n == 0 && len(data) >= 5:
		return 0, errBadPacket
	case n == 0 || len(data) < 1+n+int(length):
		return 0, nil
	}
	return 1 + n + int(length), nil
}

func (d *mqttClient) read(c *conn, frame []byte) (event, error) {
	if kind := frame[0] >> 4; kind != packets.Publish {
		return confirmation(kind == packets.Puback), nil
	}
	_, n := binary.Uvarint(frame[1:])
	body := frame[1+n:]
	if len(body) < 2 {
		return event{}, errBadPacket
	}
	start, needsAck := 2+int(binary.BigEndian.Uint16(body)), frame[0]&0x06 != 0
	if needsAck {
		start += 2
	}
	if len(body) < start {
		return event{}, errBadPacket
	}
	if needsAck {
		c.answers = append(c.answers, packets.Puback<<4, 2, body[start-2], body[start-1])
	}
	return event{payload: body[start:]}, nil
}

func (d *mqttClient) close(ctx context.Context, c *conn) {
	disconnect := packets.NewControlPacket(packets.Disconnect)
	_ = disconnect.Write(c)
	if !c.subscriber || !c.load.Durable {
		return
	}
	// Only a clean login under its name ends a stored session.
	again := *c
	if again.dial(ctx) == nil {
		defer again.Close()
		if d.login(&again, false) == nil {
			_ = disconnect.Write(&again)
		}
	}
}

func encodePacket(p packets.ControlPacket) []byte {
	var b bytes.Buffer
	_ = p.Write(&b) // a buffer cannot fail
	return b.Bytes()
}
