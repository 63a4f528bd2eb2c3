package peer

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"mellium.im/sasl"
	"mellium.im/xmpp"
	"mellium.im/xmpp/jid"
	"mellium.im/xmpp/stream"
)

const (
	pubsubService = "pubsub.localhost"
	nsManagement  = "urn:xmpp:sm:3"
)

// xmppClient logs in with mellium and then writes its own stanzas, because
// mellium has no stream management and cannot pipeline requests in order.
type xmppClient struct {
	socket
	out      io.Writer // the socket, or TLS on it
	in       *xml.Decoder
	self     jid.JID
	requests requests

	mu       sync.Mutex
	managed  bool     // stream management is on
	received uint32   // stanzas since then
	held     []uint32 // of those, the deliveries that are not acked
}

func dialXMPP(c *Client, addr string) (x *xmppClient, err error) {
	err = open(c, addr, func(s socket) error {
		x = &xmppClient{socket: s}
		return x.login()
	})
	return x, err
}

func (x *xmppClient) login() error {
	o := x.client.options
	self, err := jid.New(cmp.Or(o.User, o.Name), "localhost", "")
	if err != nil {
		return err
	}
	// Told that the line is secure, mellium logs in without STARTTLS, as an open broker allows.
	state, features := xmpp.Secure, []xmpp.StreamFeature{xmpp.SASL("", cmp.Or(o.Password, "any"), sasl.Plain), xmpp.BindResource()}
	if o.User != "" {
		state, features = 0, append(features, xmpp.StartTLS(&tls.Config{InsecureSkipVerify: true})) // the test's own broker, self-signed
	}
	negotiate := xmpp.NewNegotiator(func(*xmpp.Session, *xmpp.StreamConfig) xmpp.StreamConfig {
		return xmpp.StreamConfig{Features: features}
	})
	session, err := xmpp.NewSession(context.Background(), self.Domain(), self, x.socket, state, negotiate)
	if strings.HasPrefix(fmt.Sprintf("%T", err), "saslerr.") { // mellium does not export the type
		return &Refusal{Code: "failure", Text: err.Error()}
	} else if err != nil {
		return streamRefusal(err)
	}
	x.out = session.Conn()
	x.self, x.in = session.LocalAddr(), xml.NewTokenDecoder(session.TokenReader())
	x.client.repeat(x.read)
	return nil
}

func streamRefusal(err error) error {
	if refusal, ok := errors.AsType[stream.Error](err); ok {
		return &Refusal{Code: refusal.Err, Text: fmt.Sprint(refusal.Text)}
	}
	return err
}

func (x *xmppClient) put(format string, args ...any) error {
	_ = x.SetWriteDeadline(time.Now().Add(Patience))
	_, err := fmt.Fprintf(x.out, format, args...)
	return err
}

func escapeXML(text string) string {
	var out strings.Builder
	_ = xml.EscapeText(&out, []byte(text))
	return out.String()
}

func (x *xmppClient) request(r *Receipt, kind, to, payload string) *Receipt {
	_ = x.put(`<iq type='%s' to='%s' id='%s'>%s</iq>`, kind, to, x.requests.add(r), payload)
	return r
}

func (x *xmppClient) send(m Message, r *Receipt) {
	x.request(r, "set", pubsubService, publishElement(m))
}

func (x *xmppClient) subscribe(s Subscription) error {
	if !s.NoAck {
		x.mu.Lock()
		managed := x.managed
		x.mu.Unlock()
		if !managed {
			_ = x.put(`<enable xmlns='%s'/>`, nsManagement)
		}
	}
	subscriber := x.self
	if x.client.options.Durable && !s.From.Queue {
		subscriber = subscriber.Bare()
	}
	var options string
	if s.Since != "" {
		options = `<options><x xmlns='jabber:x:data' type='submit'><field var='bridge#since'><value>` + escapeXML(s.Since) + `</value></field></x></options>`
	}
	_ = x.put(`<presence/>`)
	return x.request(x.client.newReceipt(), "set", pubsubService, fmt.Sprintf(
		`<pubsub xmlns='http://jabber.org/protocol/pubsub'><subscribe node='%s' jid='%s'/>%s</pubsub>`,
		escapeXML(s.From.node()), escapeXML(subscriber.String()), options)).Wait()
}

func (x *xmppClient) backlog(Subscription) string { return "xmpp:" + x.self.Bare().String() }

func (x *xmppClient) settle(d Delivery, v verdict) error {
	if d.packet == 0 {
		return nil
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if v == ack {
		x.held = x.held[slices.Index(x.held, d.packet)+1:]
		return x.report()
	}
	x.held = slices.DeleteFunc(x.held, func(n uint32) bool { return n == d.packet })
	return x.put(`<message type='error' id='%s' to='%s'><error type='cancel'><%s xmlns='urn:ietf:params:xml:ns:xmpp-stanzas'/>`+
		`<text xmlns='urn:ietf:params:xml:ns:xmpp-stanzas'>%s</text></error></message>`,
		escapeXML(d.token), pubsubService, map[verdict]string{nack: "undefined-condition", reject: "not-acceptable"}[v], escapeXML(d.Reason))
}

// report acks every stanza up to the first delivery that is still held.
func (x *xmppClient) report() error {
	handled := x.received
	if len(x.held) > 0 {
		handled = x.held[0] - 1
	}
	return x.put(`<a xmlns='%s' h='%d'/>`, nsManagement, handled)
}

func (x *xmppClient) ping() error {
	return x.request(x.client.newReceipt(), "get", "localhost", `<ping xmlns='urn:xmpp:ping'/>`).Wait()
}

func (x *xmppClient) goodbye() { _ = x.put(`</stream:stream>`) }

func (x *xmppClient) read() error {
	var s stanza
	if err := x.in.Decode(&s); err != nil {
		return streamRefusal(err)
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if s.XMLName.Space == nsManagement {
		x.managed = true
		if s.XMLName.Local == "r" {
			_ = x.report()
		}
		return nil
	}
	if x.managed {
		x.received++
	}
	switch {
	case s.XMLName.Local == "iq" && s.Type == "get":
		_ = x.put(`<iq type='result' id='%s' to='%s'/>`, escapeXML(s.ID), escapeXML(s.From))
	case s.XMLName.Local == "iq" && s.Type != "set":
		x.requests.answer(s.ID, s.refusal())
	case s.Items.Item != nil:
		m, err := s.message()
		if err != nil {
			return err
		}
		if x.managed {
			x.held = append(x.held, x.received)
		}
		d := Delivery{Message: m, packet: x.received, token: s.ID}
		if s.Redelivered != nil {
			d.Redelivered, d.Attempts = true, s.Redelivered.Attempts
		}
		x.client.deliver(d)
	}
	return nil
}
