package link

import (
	"bytes"
	"fmt"
	"time"

	"github.com/eclipse/paho.mqtt.golang/packets"

	"bridge/core"
	"bridge/mapping"
)

// mqtt311 is the codec of MQTT 3.1.1, which carries no headers and no TTL.
type mqtt311 struct{ mqttFramer }

func (q *mqtt311) login(c *connection, l login, level byte) error {
	e := l.endpoint
	connect := &packets.ConnectPacket{
		FixedHeader: packets.FixedHeader{MessageType: packets.Connect}, ProtocolName: "MQTT", ProtocolVersion: level,
		ClientIdentifier: l.clientID, CleanSession: !l.persistent(), Keepalive: uint16(l.KeepAlive / time.Second),
		UsernameFlag: e.username != "" || e.password != "", Username: e.username,
		PasswordFlag: e.password != "", Password: []byte(e.password),
	}
	if l.StateTopic != "" {
		connect.WillFlag, connect.WillTopic, connect.WillMessage = true, l.StateTopic, []byte(stateDown)
		connect.WillQos, connect.WillRetain = 1, true
	}
	packet, err := q.connack(c, l, controlPacket(connect.Write), "not permit this client id or its will")
	switch {
	case err != nil:
		return err
	case packet[3] == packets.ErrRefusedBadProtocolVersion:
		return errLevel
	case packet[3] != packets.Accepted:
		return fmt.Errorf("the remote says: %s (code %d)", packets.ConnackReturnCodes[packet[3]], packet[3])
	}
	c.codec, c.protocol, c.resumed = q, "MQTT 3.1.1", packet[2]&1 != 0
	c.echoes, c.mayLinkBack = level == level311, level == level311Bridge
	return nil
}

func (q *mqtt311) read() (frame, error) { return q.readWith(q.decode) }

func (*mqtt311) decode(packet []byte) (frame, error) {
	decoded, err := packets.ReadPacket(bytes.NewReader(packet))
	if err != nil {
		return frame{}, malformed(err)
	}
	switch p := decoded.(type) {
	case *packets.PublishPacket:
		if p.Qos <= 1 {
			return publishFrame(p.TopicName, p.Payload, p.Qos, p.MessageID, p.Retain), nil
		}
	case *packets.SubackPacket:
		if len(p.ReturnCodes) != 1 || p.ReturnCodes[0] >= 0x80 {
			return frame{answers: p.MessageID, refusal: &refusal{reason: "no reason given; check the link's permissions there"}}, nil
		}
		return frame{answers: p.MessageID, qos0: p.ReturnCodes[0] == 0}, nil
	case *packets.PubackPacket, *packets.UnsubackPacket:
		return frame{answers: p.Details().MessageID}, nil
	case *packets.PingrespPacket:
		return frame{pong: true}, nil
	}
	return frame{}, unexpected(packet)
}

func (q *mqtt311) publish(id uint16, m *core.Message, qos byte) ([]byte, error) {
	topic, err := mqttTopic(m.To)
	if err != nil {
		return nil, err
	}
	header := packets.FixedHeader{MessageType: packets.Publish, Qos: qos, Retain: m.Retain}
	publish := &packets.PublishPacket{FixedHeader: header, TopicName: topic, MessageID: id, Payload: m.Body}
	return encodePacket(maxPacketSize, publish.Write)
}

func (q *mqtt311) subscribe(id uint16, s subscription) ([]byte, error) {
	header := packets.FixedHeader{MessageType: packets.Subscribe, Qos: 1}
	p := &packets.SubscribePacket{FixedHeader: header, MessageID: id, Topics: []string{mapping.Path(s.from)}, Qoss: []byte{s.qos}}
	return controlPacket(p.Write), nil
}

func (q *mqtt311) unsubscribe(id uint16, from core.Address) []byte {
	header := packets.FixedHeader{MessageType: packets.Unsubscribe, Qos: 1}
	return controlPacket((&packets.UnsubscribePacket{FixedHeader: header, MessageID: id, Topics: []string{mapping.Path(from)}}).Write)
}
