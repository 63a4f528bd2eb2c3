package link

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"bridge/core"
	"bridge/mapping"
)

// mqtt5 is the wire of MQTT 5.
type mqtt5 struct {
	mqttFramer
	longestOut int
	retains    bool
}

func (w *mqtt5) greet(c *connection, p *plan, as login) error {
	connect := &packets.Connect{
		ProtocolName: "MQTT", ProtocolVersion: level5, ClientID: as.clientID, CleanStart: !as.lasting,
		UsernameFlag: p.Username != "", Username: p.Username, PasswordFlag: p.Password != "", Password: []byte(p.Password),
		KeepAlive:  uint16(p.KeepAlive / time.Second),
		Properties: &packets.Properties{ReceiveMaximum: new(uint16(usualWindow))},
	}
	if as.lasting {
		connect.Properties.SessionExpiryInterval = new(uint32(math.MaxUint32))
	}
	if _, err := c.Write(control(writing(connect))); err != nil {
		return err
	}
	packet, _, err := w.next()
	switch {
	case isClosed(err):
		return fmt.Errorf("%w; if it does not speak MQTT 5, set version: 3.1.1", explain(err))
	case err != nil:
		return explain(err)
	case len(packet) < 4 || packet[0]>>4 != packets.CONNACK:
		return errors.New("the remote did not answer with a CONNACK; is it an MQTT broker?")
	case packet[1] == 2 && packet[3] == 1, packet[1] < 0x80 && packet[3] == packets.ConnackUnsupportedProtocolVersion:
		return errLevel // the first is how 3.1.1 says it
	}
	decoded, err := packets.ReadPacket(bytes.NewReader(packet))
	if err != nil {
		return malformed(err)
	}
	connack, _ := decoded.Content.(*packets.Connack)
	return w.agree(c, connack)
}

func (w *mqtt5) agree(c *connection, connack *packets.Connack) error {
	offer := connack.Properties
	switch {
	case connack.ReasonCode != packets.ConnackSuccess:
		return fmt.Errorf("the remote says: %s", reasonText(connack.ReasonCode, offer))
	case offer.MaximumQOS != nil && *offer.MaximumQOS == 0:
		return errors.New("the remote takes only QoS 0, so it would confirm nothing")
	}
	w.longestOut, w.retains = longestPacket, offer.RetainAvailable == nil || *offer.RetainAvailable != 0
	if offer.MaximumPacketSize != nil {
		w.longestOut = int(min(*offer.MaximumPacketSize, longestPacket))
	}
	if offer.ReceiveMaximum != nil {
		c.window = max(1, min(c.window, int(*offer.ReceiveMaximum)))
	}
	if offer.ServerKeepAlive != nil && *offer.ServerKeepAlive > 0 {
		c.keepAlive(time.Duration(*offer.ServerKeepAlive) * time.Second)
	}
	c.wire, c.dialect, c.resumed, c.headers, c.retains = w, "MQTT 5", connack.SessionPresent, true, w.retains
	return nil
}

func (w *mqtt5) read() (event, error) {
	packet, skipped, err := w.next()
	switch {
	case packet == nil:
		return skipped, err
	case bytes.Equal(packet, w.goodbye()): // Paho cannot read the short form
		return event{}, io.EOF
	}
	decoded, err := packets.ReadPacket(bytes.NewReader(packet))
	if err != nil {
		return event{}, malformed(err)
	}
	switch p := decoded.Content.(type) {
	case *packets.Publish:
		if p.QoS <= 1 {
			return arrival5(p), nil
		}
	case *packets.Puback:
		return answer5(p.PacketID, p.ReasonCode, p.Properties), nil
	case *packets.Suback:
		if len(p.Reasons) == 1 {
			return answer5(p.PacketID, p.Reasons[0], p.Properties), nil
		}
	case *packets.Unsuback, *packets.Pingresp:
		return event{answers: decoded.PacketID()}, nil
	case *packets.Disconnect:
		return event{}, farewell5(p)
	}
	return event{}, unexpected(packet)
}

func arrival5(p *packets.Publish) event {
	e := arrival(p.Topic, p.Payload, p.QoS, p.PacketID, p.Retain)
	m, props := e.message, p.Properties
	m.ContentType, m.CorrelationID, m.ReplyTo = props.ContentType, string(props.CorrelationData), mapping.ParsePath(props.ResponseTopic)
	m.UTF8 = props.PayloadFormat != nil && *props.PayloadFormat == 1
	m.Blanks.Set(core.BlankUTF8, props.PayloadFormat != nil && !m.UTF8)
	if props.MessageExpiry != nil {
		// Brokers count whole seconds, so one that says 0 may have most of a second left.
		m.Deadline = core.Now().Add(time.Duration(max(*props.MessageExpiry, 1)) * time.Second)
	}
	for _, u := range props.User {
		m.Headers = append(m.Headers, core.Header{Name: u.Key, Value: u.Value})
	}
	if e.ack != nil {
		e.nack = []byte{e.ack[0], 3, e.ack[2], e.ack[3], packets.PubackImplementationSpecificError}
	}
	return e
}

func answer5(id uint16, code byte, props *packets.Properties) event {
	switch {
	case code < packets.PubackUnspecifiedError:
		return event{answers: id}
	case code == packets.PubackQuotaExceeded:
		return event{answers: id, refusal: &refusal{full, reasonText(code, props)}}
	}
	return event{answers: id, refusal: &refusal{final, reasonText(code, props)}}
}

// farewell5 returns a refusal if the remote may have closed the connection over a message.
func farewell5(p *packets.Disconnect) error {
	why := "the remote disconnected: " + reasonText(p.ReasonCode, p.Properties)
	if slices.Contains([]byte{
		packets.DisconnectMalformedPacket, packets.DisconnectProtocolError, packets.DisconnectNotAuthorized,
		packets.DisconnectTopicNameInvalid, packets.DisconnectPacketTooLarge, packets.DisconnectPayloadFormatInvalid,
	}, p.ReasonCode) {
		return &refusal{doubtful, why}
	}
	return errors.New(why)
}

func reasonText(code byte, props *packets.Properties) string {
	name, _, _ := strings.Cut(cmp.Or((&packets.Connack{ReasonCode: code}).Reason(), (&packets.Disconnect{ReasonCode: code}).Reason()), " - ")
	text := fmt.Sprintf("%s (0x%02x)", strings.ToLower(cmp.Or(name, "refused")), code)
	if props.ReasonString != "" {
		text += fmt.Sprintf(": %.300s", props.ReasonString)
	}
	return text
}

func (w *mqtt5) appendMessage(b []byte, id uint16, m *core.Message) ([]byte, error) {
	topic, err := topicFor(m)
	if err != nil {
		return b, err
	}
	props, err := properties(m)
	if err != nil {
		return b, err
	}
	publish := &packets.Publish{Topic: topic, Payload: m.Body, PacketID: id, QoS: 1, Retain: m.Retain && w.retains, Properties: props}
	return appendPacket(b, w.longestOut, writing(publish))
}

func properties(m *core.Message) (*packets.Properties, error) {
	props := &packets.Properties{
		ContentType: welcome(m.ContentType), ResponseTopic: welcome(mapping.Path(m.ReplyTo)), CorrelationData: []byte(m.CorrelationID),
	}
	longest := max(len(props.ContentType), len(props.ResponseTopic), len(props.CorrelationData))
	for _, h := range m.Headers {
		u := packets.User{Key: welcome(h.Name), Value: welcome(h.Value)}
		props.User, longest = append(props.User, u), max(longest, len(u.Key), len(u.Value))
	}
	if longest > math.MaxUint16 { // Paho would cut it short and say nothing
		return nil, fmt.Errorf("%w: a header is %d bytes, and MQTT carries %d", core.ErrTooLarge, longest, math.MaxUint16)
	}
	if m.UTF8 {
		props.PayloadFormat = new(byte(1))
	} else if m.Blanks.Has(core.BlankUTF8) {
		props.PayloadFormat = new(byte(0))
	}
	if m.Deadline != 0 {
		seconds := (m.Deadline - core.Now() + 999) / 1000
		props.MessageExpiry = new(uint32(min(max(seconds, 1), math.MaxUint32)))
	}
	return props, nil
}

func (w *mqtt5) subscribe(id uint16, from core.Address) []byte {
	options := packets.SubOptions{
		Topic: mapping.Path(from), QoS: w.qos(), RetainHandling: packets.RetainSendOnSubscribeIfNew,
		NoLocal: true, RetainAsPublished: w.lasting,
	}
	return control(writing(&packets.Subscribe{PacketID: id, Subscriptions: []packets.SubOptions{options}, Properties: &packets.Properties{}}))
}

func (w *mqtt5) unsubscribe(id uint16, from core.Address) []byte {
	return control(writing(&packets.Unsubscribe{PacketID: id, Topics: []string{mapping.Path(from)}, Properties: &packets.Properties{}}))
}

func writing(p io.WriterTo) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := p.WriteTo(w)
		return err
	}
}
