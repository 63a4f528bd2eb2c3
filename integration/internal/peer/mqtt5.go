package peer

import (
	"io"
	"math"
	"time"

	"github.com/eclipse/paho.golang/packets"
)

// mqtt5 is MQTT 5, in the codec of paho.golang.
type mqtt5 struct{}

func (mqtt5) encode(w io.Writer, p packet) error {
	out := packets.NewControlPacket(p.kind)
	switch out := out.Content.(type) {
	case *packets.Connect:
		encodeConnect5(out, p.identity)
	case *packets.Connack:
		out.Properties.ReceiveMaximum = receiveMaximum(p.window)
	case *packets.Publish:
		out.PacketID, out.QoS, out.Duplicate = p.id, p.qos, p.dup
		encodeMessage5(out, p.message)
	case *packets.Subscribe:
		out.PacketID, out.Subscriptions = p.id, []packets.SubOptions{{Topic: p.filter, QoS: p.qos, NoLocal: p.noLocal}}
	case *packets.Puback:
		out.PacketID, out.ReasonCode, out.Properties.ReasonString = p.id, p.code, p.reason
	case *packets.Pubrec:
		out.PacketID, out.ReasonCode, out.Properties.ReasonString = p.id, p.code, p.reason
	case *packets.Pubrel:
		out.PacketID = p.id
	case *packets.Pubcomp:
		out.PacketID = p.id
	}
	_, err := out.WriteTo(w)
	return err
}

func encodeConnect5(out *packets.Connect, o Options) {
	out.ClientID, out.CleanStart = o.Name, !o.Durable
	out.Properties.ReceiveMaximum = receiveMaximum(o.Window)
	if o.PacketSize > 0 {
		out.Properties.MaximumPacketSize = &o.PacketSize
	}
	if o.Durable {
		out.Properties.SessionExpiryInterval = new(uint32(math.MaxUint32))
	}
	if o.User != "" {
		out.UsernameFlag, out.Username, out.PasswordFlag, out.Password = true, o.User, true, []byte(o.Password)
	}
	if will := o.Will; will != nil {
		out.WillFlag, out.WillTopic, out.WillMessage, out.WillRetain, out.WillQOS = true, will.To.node(), will.Body, will.Retain, 1
		out.WillProperties = new(packets.Properties)
	}
}

func receiveMaximum(window int) *uint16 {
	if window == 0 {
		return nil
	}
	return new(uint16(window))
}

func encodeMessage5(out *packets.Publish, m Message) {
	out.Topic, out.Payload, out.Retain = m.To.node(), m.Body, m.Retain
	out.Properties.ContentType, out.Properties.ResponseTopic = m.ContentType, m.ReplyTo
	if m.TTL > 0 {
		out.Properties.MessageExpiry = new(uint32(math.Ceil(m.TTL.Seconds())))
	}
	for name, value := range m.Headers {
		out.Properties.User = append(out.Properties.User, packets.User{Key: name, Value: value})
	}
}

func (mqtt5) decode(r io.Reader) (packet, error) {
	in, err := packets.ReadPacket(r)
	if err != nil {
		return packet{}, err
	}
	p := packet{kind: in.Type, id: in.PacketID()}
	switch in := in.Content.(type) {
	case *packets.Connack:
		p.code, p.reason = in.ReasonCode, in.Properties.ReasonString
		if in.Properties.ReceiveMaximum != nil {
			p.window = int(*in.Properties.ReceiveMaximum)
		}
	case *packets.Publish:
		p.qos, p.dup, p.message = in.QoS, in.Duplicate, decodeMessage5(in)
	case *packets.Suback:
		p.code, p.reason = in.Reasons[0], in.Properties.ReasonString
	case *packets.Puback:
		p.code, p.reason = in.ReasonCode, in.Properties.ReasonString
	case *packets.Pubrec:
		p.code, p.reason = in.ReasonCode, in.Properties.ReasonString
	case *packets.Disconnect:
		p.code, p.reason = in.ReasonCode, in.Properties.ReasonString
	}
	return p, nil
}

func decodeMessage5(in *packets.Publish) Message {
	m := Message{
		To: parseNode(in.Topic), Body: in.Payload, Retain: in.Retain, Transient: in.QoS == 0,
		ContentType: in.Properties.ContentType, Headers: map[string]string{},
	}
	if left := in.Properties.MessageExpiry; left != nil {
		m.TTL = time.Duration(*left) * time.Second
	}
	for _, property := range in.Properties.User {
		m.Headers[property.Key] = property.Value
	}
	return m
}
