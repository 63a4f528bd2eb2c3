package bench

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/xml"
	"errors"
	"fmt"
	"html"
	"slices"
	"strconv"
	"strings"
)

const (
	nsPubsub = "http://jabber.org/protocol/pubsub"
	nsMUC    = "http://jabber.org/protocol/muc"
)

// A xmppClient publishes to a pubsub node, or talks in a room. Its names are escaped for XML.
type xmppClient struct {
	room          bool
	service, name string
	jid           string
	echoID        []byte // starts the id of this connection's own lines in a room
	endTag        []byte // scratch

	head, middle, tail string // of a message, around its number and its payload
}

// A stanza is as much of an element as logging in and subscribing need.
type stanza struct {
	XMLName    xml.Name
	ID         string    `xml:"id,attr"`
	Type       string    `xml:"type,attr"`
	JID        string    `xml:"bind>jid"`
	Mechanisms []string  `xml:"mechanisms>mechanism"`
	NeedsTLS   *struct{} `xml:"starttls>required"`
	Statuses   []status  `xml:"x>status"`
	Inner      string    `xml:",innerxml"`
}

type status struct {
	Code int `xml:"code,attr"`
}

// The statuses of one's own presence in a room.
var selfPresence, roomCreated = status{110}, status{201}

// ask writes text and returns the first element that wanted accepts.
func ask(c *conn, text string, wanted func(stanza) bool) (s stanza, err error) {
	_, err = c.request([]byte(text), func(frame []byte) bool {
		s = stanza{}
		return xml.Unmarshal(frame, &s) == nil && wanted(s)
	})
	return s, err
}

func named(names ...string) func(stanza) bool {
	return func(s stanza) bool { return slices.Contains(names, s.XMLName.Local) }
}

// set sends an IQ, to the server itself if to is empty, and waits for its result.
func set(c *conn, to, child string) (stanza, error) {
	if to != "" {
		to = " to='" + to + "'"
	}
	s, err := ask(c, "<iq type='set' id='setup'"+to+">"+child+"</iq>", func(s stanza) bool { return s.ID == "setup" })
	if err == nil && s.Type != "result" {
		err = fmt.Errorf("the server refused %s with %.400q", child, s.Inner)
	}
	return s, err
}

func (d *xmppClient) open(c *conn) error {
	d.service, d.name, _ = strings.Cut(html.EscapeString(c.target.path), "/")
	if err := d.login(c); err != nil {
		return err
	}
	if _, err := c.Write([]byte("<presence/>")); err != nil {
		return err
	}
	if d.room {
		return d.join(c)
	}
	d.head = "<iq type='set' to='" + d.service + "' id='"
	d.middle = "'><pubsub xmlns='" + nsPubsub + "'><publish node='" + d.name + "'><item><entry xmlns='http://www.w3.org/2005/Atom'><title>"
	d.tail = "</title></entry></item></publish></pubsub></iq>"
	if c.first {
		// It may exist already. If it neither exists nor can be made, using it will say so.
		_, _ = set(c, d.service, "<pubsub xmlns='"+nsPubsub+"'><create node='"+d.name+"'/></pubsub>")
	}
	if c.subscriber {
		return d.subscription(c, "subscribe")
	}
	return nil
}

// login takes the server's domain from the user's name, or else from the service's.
func (d *xmppClient) login(c *conn) error {
	user, domain, qualified := strings.Cut(c.target.user, "@")
	if !qualified {
		_, domain, _ = strings.Cut(d.service, ".")
	}
	header := "<stream:stream xmlns='jabber:client' xmlns:stream='http://etherx.jabber.org/streams' version='1.0' to='" + html.EscapeString(domain) + "'>"
	features, err := ask(c, header, named("features"))
	if err == nil && c.load.TLS != nil {
		if _, err = ask(c, "<starttls xmlns='urn:ietf:params:xml:ns:xmpp-tls'/>", named("proceed")); err == nil {
			c.secure(domain)
			features, err = ask(c, header, named("features"))
		}
	}
	mechanism, proof := "ANONYMOUS", "="
	if user != "" {
		mechanism, proof = "PLAIN", base64.StdEncoding.EncodeToString([]byte("\x00"+user+"\x00"+c.target.password))
	}
	switch {
	case err != nil:
		return err
	case features.NeedsTLS != nil:
		return errors.New("the server requires TLS")
	case !slices.Contains(features.Mechanisms, mechanism):
		return fmt.Errorf("the server offers %q and not %s; it may need TLS or a login", features.Mechanisms, mechanism)
	}
	if _, err := ask(c, "<auth xmlns='urn:ietf:params:xml:ns:xmpp-sasl' mechanism='"+mechanism+"'>"+proof+"</auth>", named("success")); err != nil {
		return err
	}
	if _, err := ask(c, header, named("features")); err != nil {
		return err
	}
	bound, err := set(c, "", "<bind xmlns='urn:ietf:params:xml:ns:xmpp-bind'><resource>"+c.name+"</resource></bind>")
	d.jid = html.EscapeString(bound.JID)
	return err
}

func (d *xmppClient) join(c *conn) error {
	room := d.name + "@" + d.service
	d.head, d.middle, d.tail = "<message type='groupchat' to='"+room+"' id='"+c.name+"-", "'><body>", "</body></message>"
	d.echoID = []byte(c.name + "-")
	presence := "<presence to='" + room + "/" + c.name + "'><x xmlns='" + nsMUC + "'><history maxstanzas='0'/></x></presence>"
	own, err := ask(c, presence, func(s stanza) bool { return slices.Contains(s.Statuses, selfPresence) })
	if err == nil && slices.Contains(own.Statuses, roomCreated) { // it stays locked until its owner accepts its settings
		_, err = set(c, room, "<query xmlns='"+nsMUC+"#owner'><x xmlns='jabber:x:data' type='submit'/></query>")
	}
	return err
}

func (d *xmppClient) subscription(c *conn, verb string) error {
	_, err := set(c, d.service, "<pubsub xmlns='"+nsPubsub+"'><"+verb+" node='"+d.name+"' jid='"+d.jid+"'/></pubsub>")
	return err
}

func (d *xmppClient) appendMessage(b []byte, n int64, payload []byte) []byte {
	b = strconv.AppendInt(append(b, d.head...), n, 10)
	return append(append(append(b, d.middle...), payload...), d.tail...)
}

// cut finds the end of an element by its name alone, since no stanza of a load holds another of its kind.
func (d *xmppClient) cut(data []byte) (int, error) {
	start := bytes.IndexByte(data, '<')
	if start < 0 {
		return 0, nil
	}
	tag, _, whole := bytes.Cut(data[start:], []byte(">"))
	if !whole {
		return 0, nil
	}
	name, end := tag[1:], start+len(tag)+1
	if space := bytes.IndexByte(name, ' '); space >= 0 {
		name = name[:space]
	}
	switch {
	case string(name) == "/stream:stream":
		return 0, errors.New("the server ended the stream")
	case tag[len(tag)-1] == '/' || string(name) == "?xml" || string(name) == "stream:stream":
		return end, nil
	}
	d.endTag = append(append(append(d.endTag[:0], "</"...), name...), '>')
	if length := bytes.Index(data[end:], d.endTag); length >= 0 {
		return end + length + len(d.endTag), nil
	}
	return 0, nil
}

func (d *xmppClient) read(c *conn, frame []byte) (event, error) {
	frame = frame[bytes.IndexByte(frame, '<'):]
	if c.subscriber && bytes.HasPrefix(frame, []byte("<message")) {
		return event{payload: textFrom(frame, c.mark)}, nil
	}
	tag, content, _ := bytes.Cut(frame, []byte(">"))
	is := func(prefix string) bool { return bytes.HasPrefix(tag, []byte(prefix)) }
	switch kind := attribute(tag, " type="); {
	case string(kind) == "error" || is("<stream:error") || is("<failure"):
		return event{}, fmt.Errorf("the server refused with %.400q", content)
	case is("<iq") && string(kind) == "result":
		return event{confirms: 1}, nil
	case is("<iq"): // a ping, most likely
		c.answers = fmt.Appendf(c.answers, "<iq type='result' id='%s' to='%s'/>", attribute(tag, " id="), attribute(tag, " from="))
	case is("<message"):
		return confirmation(d.room && bytes.HasPrefix(attribute(tag, " id="), d.echoID)), nil
	}
	return event{}, nil
}

// textFrom returns the first text that starts with mark, up to the next tag.
func textFrom(content, mark []byte) []byte {
	start := bytes.Index(content, mark)
	if start < 0 {
		return nil
	}
	text, _, _ := bytes.Cut(content[start:], []byte("<"))
	return text
}

// attribute returns the quoted value that follows prefix in a start tag.
func attribute(tag []byte, prefix string) []byte {
	_, rest, _ := bytes.Cut(tag, []byte(prefix))
	if len(rest) == 0 {
		return nil
	}
	value, _, _ := bytes.Cut(rest[1:], rest[:1])
	return value
}

func (d *xmppClient) close(_ context.Context, c *conn) {
	if c.subscriber && !d.room {
		_ = d.subscription(c, "unsubscribe")
	}
	if c.first && !d.room && c.target.fresh {
		_, _ = set(c, d.service, "<pubsub xmlns='"+nsPubsub+"#owner'><delete node='"+d.name+"'/></pubsub>")
	}
	_, _ = c.Write([]byte("</stream:stream>"))
}
