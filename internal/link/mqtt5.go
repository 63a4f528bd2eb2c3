package link

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"bridge/core"
	"bridge/mapping"
)

// mqtt5 is the codec of MQTT 5.
type mqtt5 struct {
	mqttFramer

	// These are what the CONNACK offers.
	maxSizeOut                int
	retain, wildcards, shared bool
	takesNacks                bool
}

func (q *mqtt5) login(c *connection, l login) error {
	e := l.endpoint
	connect := &packets.Connect{
		ProtocolName: "MQTT", ProtocolVersion: level5, ClientID: l.clientID, CleanStart: !l.persistent(),
		UsernameFlag: e.username != "", Username: e.username, PasswordFlag: e.password != "", Password: []byte(e.password),
		KeepAlive:  uint16(l.KeepAlive / time.Second),
		Properties: &packets.Properties{ReceiveMaximum: new(uint16(maxInFlight))},
	}
	if l.persistent() {
		connect.Properties.SessionExpiryInterval = new(uint32(math.MaxUint32))
	}
	if l.StateTopic != "" {
		connect.WillFlag, connect.WillTopic, connect.WillMessage = true, l.StateTopic, []byte(stateDown)
		connect.WillRetain, connect.WillProperties = !l.dialect.noWillRetain, &packets.Properties{}
		if !l.dialect.noWillQoS {
			connect.WillQOS = 1
		}
	}
	packet, err := q.connack(c, l, controlPacket(writing(connect)), "not speak MQTT 5, in which case set version: 3.1.1")
	switch {
	case err != nil:
		return err
	case packet[1] == 2 && packet[3] == 1, packet[1] < 0x80 && packet[3] == packets.ConnackUnsupportedProtocolVersion:
		return errLevel // the first is how 3.1.1 says it
	}
	decoded, err := packets.ReadPacket(bytes.NewReader(packet))
	if err != nil {
		return malformed(err)
	}
	connack, _ := decoded.Content.(*packets.Connack)
	switch connack.ReasonCode {
	case packets.ConnackSuccess:
		c.codec, c.protocol, c.resumed = q, "MQTT 5", connack.SessionPresent
		q.obey(c, connack.Properties)
		return nil
	case packets.ConnackQoSNotSupported:
		return errWillQoS
	case packets.ConnackRetainNotSupported:
		return errWillRetain
	}
	return fmt.Errorf("the remote says: %s", reasonText(connack.ReasonCode, connack.Properties))
}

// obey takes on the limits of a CONNACK.
func (q *mqtt5) obey(c *connection, offer *packets.Properties) {
	available := func(flag *byte) bool { return flag == nil || *flag != 0 }
	q.retain, q.wildcards, q.shared = available(offer.RetainAvailable), available(offer.WildcardSubAvailable), available(offer.SharedSubAvailable)
	q.maxSizeOut = maxPacketSize
	if offer.MaximumPacketSize != nil {
		q.maxSizeOut = int(min(*offer.MaximumPacketSize, maxPacketSize))
	}
	if offer.MaximumQOS != nil {
		c.maxQoS = min(*offer.MaximumQOS, 1)
	}
	if offer.ReceiveMaximum != nil {
		c.window = max(1, min(c.window, int(*offer.ReceiveMaximum)))
	}
	if offer.ServerKeepAlive != nil && *offer.ServerKeepAlive > 0 {
		keepAlive := time.Duration(*offer.ServerKeepAlive) * time.Second
		c.pingInterval, c.idleTimeout = keepAlive/2, keepAlive*3/2
	}
	if offer.SessionExpiryInterval != nil && *offer.SessionExpiryInterval != math.MaxUint32 {
		c.sessionExpiry = offer.SessionExpiryInterval
	}
	// The clouds offer no QoS 2. They have no links of their own, and Azure closes the connection on a PUBACK with an error.
	c.mayLinkBack = q.retain && (offer.MaximumQOS == nil || *offer.MaximumQOS > 1)
	q.takesNacks = c.mayLinkBack
}

func (q *mqtt5) read() (frame, error) { return q.readWith(q.decode) }

func (q *mqtt5) decode(packet []byte) (frame, error) {
	if bytes.Equal(packet, q.disconnect()) { // Paho cannot read the short form
		return frame{}, io.EOF
	}
	decoded, err := packets.ReadPacket(bytes.NewReader(packet))
	if err != nil {
		return frame{}, malformed(err)
	}
	switch p := decoded.Content.(type) {
	case *packets.Publish:
		if p.QoS <= 1 {
			return q.publishFrame(p), nil
		}
	case *packets.Puback:
		return frame{answers: p.PacketID, refusal: refusalFor(p.ReasonCode, p.Properties)}, nil
	case *packets.Suback:
		if len(p.Reasons) == 1 {
			return frame{answers: p.PacketID, refusal: refusalFor(p.Reasons[0], p.Properties), qos0: p.Reasons[0] == 0}, nil
		}
	case *packets.Unsuback:
		return frame{answers: p.PacketID}, nil
	case *packets.Pingresp:
		return frame{pong: true}, nil
	case *packets.Disconnect:
		return frame{}, disconnectError(p)
	}
	return frame{}, unexpected(packet)
}

func (q *mqtt5) publishFrame(p *packets.Publish) frame {
	in := publishFrame(p.Topic, p.Payload, p.QoS, p.PacketID, p.Retain)
	m, props := in.message, p.Properties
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
	if in.ack != nil && q.takesNacks {
		in.nack = []byte{in.ack[0], 3, in.ack[2], in.ack[3], packets.PubackImplementationSpecificError}
	}
	return in
}

// refusalFor returns what a reason code means, or nil for a success.
func refusalFor(code byte, props *packets.Properties) *refusal {
	if code < packets.PubackUnspecifiedError {
		return nil
	}
	r := &refusal{unexplained, reasonText(code, props)}
	switch code {
	case packets.PubackNotAuthorized:
		r.kind = denied
	case packets.PubackQuotaExceeded, packets.DisconnectMessageRateTooHigh, packets.DisconnectServerBusy, packets.DisconnectReceiveMaximumExceeded:
		r.kind = throttled
	case packets.PubackTopicNameInvalid, packets.PubackPayloadFormatInvalid, packets.DisconnectPacketTooLarge:
		r.kind = invalid
	}
	return r
}

// disconnectError returns a refusal if the remote may have disconnected over what the link has sent.
func disconnectError(p *packets.Disconnect) error {
	reason := "the remote disconnected: " + reasonText(p.ReasonCode, p.Properties)
	switch p.ReasonCode {
	case packets.DisconnectSessionTakenOver:
		return errors.New(reason + "; another client there has this link's client id")
	case packets.DisconnectServerShuttingDown, packets.DisconnectKeepAliveTimeout, packets.DisconnectAdministrativeAction,
		packets.DisconnectUseAnotherServer, packets.DisconnectServerMoved, packets.DisconnectMaximumConnectTime:
		return errors.New(reason)
	}
	if r := refusalFor(p.ReasonCode, p.Properties); r != nil {
		return &refusal{r.kind, reason}
	}
	return errors.New(reason)
}

func reasonText(code byte, props *packets.Properties) string {
	name, _, _ := strings.Cut(cmp.Or((&packets.Connack{ReasonCode: code}).Reason(), (&packets.Disconnect{ReasonCode: code}).Reason()), " - ")
	text := fmt.Sprintf("%s (0x%02x)", strings.ToLower(cmp.Or(name, "refused")), code)
	if props.ReasonString != "" {
		text += fmt.Sprintf(": %.300s", props.ReasonString)
	}
	return text
}

func (q *mqtt5) publish(id uint16, m *core.Message, qos byte) ([]byte, error) {
	topic, err := mqttTopic(m.To)
	if err != nil {
		return nil, err
	}
	props, err := properties(m)
	if err != nil {
		return nil, err
	}
	publish := &packets.Publish{Topic: topic, Payload: m.Body, PacketID: id, QoS: qos, Retain: m.Retain && q.retain, Properties: props}
	return encodePacket(q.maxSizeOut, writing(publish))
}

func properties(m *core.Message) (*packets.Properties, error) {
	props := &packets.Properties{
		ContentType: sanitize(m.ContentType), ResponseTopic: sanitize(mapping.Path(m.ReplyTo)), CorrelationData: []byte(m.CorrelationID),
	}
	longest := max(len(props.ContentType), len(props.ResponseTopic), len(props.CorrelationData))
	for _, h := range m.Headers {
		u := packets.User{Key: sanitize(h.Name), Value: sanitize(h.Value)}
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

func (q *mqtt5) subscribe(id uint16, s subscription) ([]byte, error) {
	filter := mapping.Path(s.from)
	shared := strings.HasPrefix(filter, sharePrefix)
	switch {
	case shared && !q.shared:
		return nil, errors.New("it has no shared subscriptions")
	case strings.ContainsAny(s.from.Name, "+#") && !q.wildcards:
		return nil, errors.New("it has no subscriptions with wildcards")
	}
	// No Local on a shared subscription is a protocol error.
	options := packets.SubOptions{Topic: filter, QoS: s.qos, NoLocal: !shared, RetainAsPublished: true}
	if !s.refresh {
		options.RetainHandling = packets.RetainSendOnSubscribeIfNew
	}
	subscribe := &packets.Subscribe{PacketID: id, Subscriptions: []packets.SubOptions{options}, Properties: &packets.Properties{}}
	return encodePacket(q.maxSizeOut, writing(subscribe))
}

func (q *mqtt5) unsubscribe(id uint16, from core.Address) []byte {
	return controlPacket(writing(&packets.Unsubscribe{PacketID: id, Topics: []string{mapping.Path(from)}, Properties: &packets.Properties{}}))
}

func writing(p io.WriterTo) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := p.WriteTo(w)
		return err
	}
}
