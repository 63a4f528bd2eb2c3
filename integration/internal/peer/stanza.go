package peer

import (
	"encoding/base64"
	"encoding/xml"
	"fmt"
	"math"
	"strings"
	"time"
)

// A stanza holds what the client reads of any top-level XMPP element.
type stanza struct {
	XMLName xml.Name
	ID      string `xml:"id,attr"`
	Type    string `xml:"type,attr"`
	From    string `xml:"from,attr"`
	Error   struct {
		Text       string                       `xml:"text"`
		Conditions []struct{ XMLName xml.Name } `xml:",any"`
	} `xml:"error"`
	Headers []struct {
		Name  string `xml:"name,attr"`
		Value string `xml:",chardata"`
	} `xml:"headers>header"`
	Redelivered *struct {
		Attempts int `xml:"attempts,attr"`
	} `xml:"urn:bridge:delivery redelivered"`
	Items struct {
		Node string `xml:"node,attr"`
		Item *item  `xml:"item"`
	} `xml:"event>items"`
}

type item struct {
	Text   *string `xml:"http://www.w3.org/2005/Atom entry>content"`
	JSON   *string `xml:"urn:xmpp:json:0 json"`
	Binary *struct {
		Type   string `xml:"type,attr"`
		Base64 string `xml:",chardata"`
	} `xml:"urn:xmpp:bob data"`
}

func (s *stanza) refusal() error {
	if len(s.Error.Conditions) == 0 {
		return nil
	}
	return &Refusal{Code: s.Error.Conditions[0].XMLName.Local, Text: s.Error.Text}
}

// message returns the message in a pubsub event.
func (s *stanza) message() (m Message, err error) {
	m = Message{To: parseNode(s.Items.Node), Headers: map[string]string{}}
	for _, h := range s.Headers {
		m.Headers[h.Name] = h.Value
	}
	if created, err := time.Parse(time.RFC3339, m.Headers["Created"]); err == nil {
		ttl, _ := time.ParseDuration(m.Headers["TTL"] + "s")
		m.TTL = time.Until(created.Add(ttl))
	}
	switch item := s.Items.Item; {
	case item.Text != nil:
		m.Body = []byte(*item.Text)
	case item.JSON != nil:
		m.Body, m.ContentType = []byte(*item.JSON), "application/json"
	case item.Binary != nil:
		m.ContentType = item.Binary.Type
		m.Body, err = base64.StdEncoding.DecodeString(item.Binary.Base64)
	default:
		err = fmt.Errorf("an item of %s holds no text, JSON or base64", s.Items.Node)
	}
	return m, err
}

// publishElement returns the request to publish m, whose body travels as base64.
func publishElement(m Message) string {
	var headers strings.Builder
	header := func(name, value string) {
		fmt.Fprintf(&headers, `<header name='%s'>%s</header>`, escapeXML(name), escapeXML(value))
	}
	for name, value := range m.Headers {
		header(name, value)
	}
	if m.TTL > 0 {
		header("TTL", fmt.Sprint(math.Ceil(m.TTL.Seconds())))
	}
	if m.Transient {
		header("persistent", "false")
	}
	if m.Retain {
		header("retain", "true")
	}
	return fmt.Sprintf(`<pubsub xmlns='http://jabber.org/protocol/pubsub'><publish node='%s'><item>`+
		`<data xmlns='urn:xmpp:bob' type='%s'>%s</data></item></publish>`+
		`<headers xmlns='http://jabber.org/protocol/shim'>%s</headers></pubsub>`,
		escapeXML(m.To.node()), escapeXML(m.ContentType), base64.StdEncoding.EncodeToString(m.Body), &headers)
}
