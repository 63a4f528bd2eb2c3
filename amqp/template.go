package amqp

import (
	"cmp"
	"strconv"
	"time"

	"bridge/amqp/internal/codec"
	"bridge/core"
	"bridge/mapping"
)

// keptPropertyBytes bounds the properties that a channel remembers after their message.
const keptPropertyBytes = 1 << 10

// headerBytes is what a header takes besides its text.
const headerBytes = 32

// A template is all of a message but its body.
type template struct {
	via           *core.Via
	blind         []string // the keys in BCC
	contentType   string
	correlationID string
	headers       []core.Header
	replyTo       core.Address
	guarantee     core.Guarantee
	ttl           time.Duration
	rewritten     bool // via has other properties than the client sent
}

func (t *template) fill(m *core.Message) {
	m.Via, m.ContentType, m.CorrelationID, m.Headers = t.via, t.contentType, t.correlationID, t.headers
	m.ReplyTo, m.Guarantee = t.replyTo, t.guarantee
	if t.ttl != 0 {
		m.Deadline = core.Now().Add(t.ttl)
	}
}

// size returns the memory that t takes.
func (t *template) size() int {
	n := len(t.via.Properties)
	for _, h := range t.headers {
		n += headerBytes + len(h.Name) + len(h.Value)
	}
	return n
}

// newTemplate parses via's properties into p, and completes via.
func newTemplate(p *codec.Properties, via *core.Via) (template, error) {
	if err := p.Parse(via.Properties); err != nil {
		return template{}, err
	}
	via.Priority = p.Priority
	t := template{via: via, contentType: codec.TextOf(p.ContentType), correlationID: p.CorrelationID}
	if p.DeliveryMode == codec.Persistent {
		t.guarantee = core.AtLeastOnce
	}
	if err := cmp.Or(t.readExpiration(p), t.readHeaders(p)); err != nil {
		return template{}, err
	}
	return t, nil
}

// readProperties returns the template of the message that the channel is receiving.
func (ch *channel) readProperties(encoded string) (template, error) {
	var p codec.Properties
	publish := &ch.incoming.publish
	t, err := newTemplate(&p, &core.Via{Exchange: ch.namespace.Name(publish.Exchange), Key: publish.Key, Properties: encoded})
	if err != nil {
		return template{}, err
	}
	if p.Has(codec.HasUserID) && p.UserID != ch.user.Name {
		return template{}, raise(preconditionFailed, "user_id property set to %.80q but authenticated user was %.80q", p.UserID, ch.user.Name)
	}
	if err := ch.readReplyTo(&t, &p); err != nil {
		return template{}, err
	}
	if t.rewritten {
		t.via.Properties = string(new(codec.Writer).Properties(&p).B)
	}
	return t, nil
}

func (t *template) readExpiration(p *codec.Properties) error {
	if !p.Has(codec.HasExpiration) {
		return nil
	}
	milliseconds, err := strconv.ParseInt(p.Expiration, 10, 64)
	ttl, ok := mapping.TTL(milliseconds)
	if err != nil || !ok {
		return raise(preconditionFailed, "invalid expiration %.40q: write a whole number of milliseconds, up to ten years", p.Expiration)
	}
	t.ttl = ttl
	return nil
}

// readHeaders takes BCC out of p.
func (t *template) readHeaders(p *codec.Properties) (err error) {
	for name, v := range p.Headers.All {
		switch name {
		case "BCC":
			t.rewritten = true
			t.blind, err = appendKeys(t.blind, name, v)
		case "CC":
			t.via.CC, err = appendKeys(t.via.CC, name, v)
			fallthrough
		default:
			t.headers = append(t.headers, core.Header{Name: codec.TextOf(name), Value: v.Text()})
		}
		if err != nil {
			return err
		}
	}
	if t.rewritten {
		var w codec.Writer
		for name, v := range p.Headers.All {
			if name != "BCC" {
				w.Copy(name, v)
			}
		}
		p.Headers = codec.Table(w.B)
	}
	t.addHeader(encodingHeader, p.ContentEncoding)
	t.addHeader(messageIDHeader, p.MessageID)
	t.addHeader(typeHeader, p.Type)
	t.addHeader(userIDHeader, p.UserID)
	t.addHeader(appIDHeader, p.AppID)
	if p.Has(codec.HasTimestamp) {
		t.addHeader(timestampHeader, strconv.FormatUint(p.Timestamp, 10))
	}
	t.headers = t.headers[:len(t.headers):len(t.headers)] // Messages share them.
	return nil
}

func (t *template) addHeader(name, value string) {
	if value != "" {
		t.headers = append(t.headers, core.Header{Name: name, Value: codec.TextOf(value)})
	}
}

func appendKeys(keys []string, header string, v codec.Value) ([]string, error) {
	if v.Type != codec.Array {
		return nil, raise(preconditionFailed, "invalid message: the header %s must be an array of routing keys", header)
	}
	for item := range v.Items {
		if item.Type == codec.String {
			keys = append(keys, item.Data)
		}
	}
	return keys, nil
}
