package bench

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
)

// The first bytes of MQTT 3.1.1's packets, which every server speaks.
const (
	mqttConnect    = 0x10
	mqttConnack    = 0x20
	mqttPublish    = 0x30
	mqttPuback     = 0x40
	mqttSubscribe  = 0x82
	mqttSuback     = 0x90
	mqttDisconnect = 0xE0
)

var errBadPacket = errors.New("the server sent a packet that is not MQTT")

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
		topic := appendString(nil, c.target.path)
		d.header = binary.AppendUvarint([]byte{mqttPublish | d.qos<<1}, uint64(len(topic)+2*int(d.qos)+c.load.Size))
		d.header = append(d.header, topic...)
		return nil
	}
	reply, err := c.request(packet(mqttSubscribe, append(appendString([]byte{0, 1}, c.target.path), d.qos)), isPacket(mqttSuback))
	if err == nil && reply[len(reply)-1] != d.qos {
		return fmt.Errorf("the server answered a subscription to %q at QoS %d with %#x", c.target.path, d.qos, reply[len(reply)-1])
	}
	return err
}

func (d *mqttClient) login(c *conn, stored bool) error {
	const level, cleanSession, withLogin = 4, 0x02, 0xC0
	c.secure(c.target.host)
	var flags byte
	if !stored {
		flags = cleanSession
	}
	fields := appendString(nil, c.name)
	if c.target.user != "" {
		flags |= withLogin
		fields = appendString(appendString(fields, c.target.user), c.target.password)
	}
	body := append(append(appendString(nil, "MQTT"), level, flags, 0, 0), fields...) // no keep-alive
	reply, err := c.request(packet(mqttConnect, body), isPacket(mqttConnack))
	if err == nil && reply[len(reply)-1] != 0 {
		return fmt.Errorf("the server refused the login with code %d", reply[len(reply)-1])
	}
	return err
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
	if kind := frame[0] & 0xF0; kind != mqttPublish {
		return event{confirms: kind == mqttPuback}, nil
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
		c.answers = append(c.answers, mqttPuback, 2, body[start-2], body[start-1])
	}
	return event{payload: body[start:]}, nil
}

func (d *mqttClient) close(ctx context.Context, c *conn) {
	_, _ = c.Write(packet(mqttDisconnect, nil))
	if !c.subscriber || !c.load.Durable {
		return
	}
	// Only a clean login under its name ends a stored session.
	again := *c
	if again.dial(ctx) == nil {
		defer again.Close()
		if d.login(&again, false) == nil {
			_, _ = again.Write(packet(mqttDisconnect, nil))
		}
	}
}

func packet(first byte, body []byte) []byte {
	return append(binary.AppendUvarint([]byte{first}, uint64(len(body))), body...)
}

func isPacket(first byte) func([]byte) bool {
	return func(frame []byte) bool { return frame[0] == first }
}

func appendString(b []byte, s string) []byte {
	return append(binary.BigEndian.AppendUint16(b, uint16(len(s))), s...)
}
