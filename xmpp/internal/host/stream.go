package host

import (
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os"
	"time"

	"bridge/core"
	"bridge/internal/transport"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

const (
	framingSpace = "urn:ietf:params:xml:ns:xmpp-framing"
	tlsSpace     = "urn:ietf:params:xml:ns:xmpp-tls"
)

// Nobody who has not logged in needs more.
var loginLimits = xmlstream.Limits{Size: 16 << 10, Depth: 16}

// A stream is a client's connection. It writes to it directly until there is a session.
type stream struct {
	host      *Host
	conn      net.Conn
	reader    *xmlstream.Reader
	webSocket bool
	opened    bool // our header has been sent
	deadline  time.Time
	claimed   string // the user name of the latest try to log in, for the log

	client *core.Client // nil until there is a session
	held   []heldElement
}

// logIn negotiates the stream, up to a bound resource.
func (st *stream) logIn() (*session, error) {
	if timeout := st.host.broker.Limits().LoginTimeout; timeout > 0 {
		st.deadline = time.Now().Add(timeout)
	}
	_ = st.conn.SetDeadline(st.deadline) // on a closed connection the next read fails
	account, err := st.authenticate()
	if err != nil {
		return nil, err
	}
	return st.bind(account)
}

func (st *stream) write(elements ...xmlstream.XML) error {
	for _, element := range elements {
		st.traceLogin(core.ToClient, element)
	}
	if !st.webSocket {
		elements = []xmlstream.XML{xmlstream.Join(elements)}
	}
	for _, element := range elements {
		if _, err := io.WriteString(st.conn, string(element)); err != nil {
			return err
		}
	}
	return nil
}

func (st *stream) connection() *peer.Connection {
	return &peer.Connection{Conn: st.conn, WebSocket: st.webSocket, Interrupt: st.reader.Interrupt}
}

// open reads the client's header, and answers with ours and the features.
func (st *stream) open(features func() xmlstream.XML) error {
	read, space, name := st.reader.Header, xmlstream.StreamSpace, "stream"
	st.opened = false
	if st.webSocket {
		read, space, name = st.reader.Next, framingSpace, "open"
	}
	header, err := read(loginLimits)
	if err != nil {
		return err
	}
	st.traceLogin(core.FromClient, xmlstream.Format("<%s to='%s'>", xmlstream.XML(name), xmlstream.Text(header.Attr("to"))))
	if !header.Is(space, name) {
		return &xmlstream.StreamError{Condition: "invalid-namespace", Text: "this does not open an XMPP stream"}
	}
	if to := header.Attr("to"); to != "" {
		if jid, _ := stanza.ParseJID(to); jid != st.host.Domain {
			return &xmlstream.StreamError{Condition: "host-unknown", Text: "addresses here end in @" + st.host.Domain.String() + " (xmpp.domain)"}
		}
	}
	st.opened = true
	return st.write(st.header(), "<stream:features xmlns:stream='"+xmlstream.StreamSpace+"'>"+features()+"</stream:features>")
}

func (st *stream) header() xmlstream.XML {
	attributes := xmlstream.Format("from='%s' id='%s' version='1.0' xml:lang='en'", st.host.Domain, rand.Text())
	if st.webSocket {
		return "<open xmlns='" + framingSpace + "' " + attributes + "/>"
	}
	return "<?xml version='1.0'?><stream:stream xmlns='" + stanza.ClientSpace + "' xmlns:stream='" + xmlstream.StreamSpace + "' " + attributes + ">"
}

// next reads an element, and takes those that end the stream for errors.
func (st *stream) next(limits xmlstream.Limits) (*xmlstream.Element, error) {
	e, err := st.reader.Next(limits)
	st.traceRead(e)
	switch {
	case e.Is(framingSpace, "close"), e.Is(xmlstream.StreamSpace, "error"):
		return nil, xmlstream.ErrClosed
	default:
		return e, err
	}
}

func (st *stream) canStartTLS() bool {
	return st.host.TLS != nil && !st.webSocket && !transport.Encrypted(st.conn)
}

func (st *stream) startTLS() error {
	if err := st.write("<proceed xmlns='" + tlsSpace + "'/>"); err != nil {
		return err
	}
	// A new reader, because nothing that was sent in the clear may pass for encrypted.
	st.conn = transport.ServeTLS(st.conn, st.host.TLS, st.host.RecordSize)
	st.reader = xmlstream.NewReader(st.conn)
	return nil
}

// fail ends a stream that has no session.
func (st *stream) fail(reason error) {
	if !transport.PeerLeft(reason) && !errors.Is(reason, xmlstream.ErrClosed) {
		st.host.Log.Info("login failed", "protocol", "xmpp", "remote", st.conn.RemoteAddr().String(), "reason", reason)
		st.reportRefusal(reason)
	}
	closing := st.closingElements(reason)
	if !st.opened {
		closing = append([]xmlstream.XML{st.header()}, closing...)
	}
	_ = st.conn.SetDeadline(time.Now().Add(time.Second))
	_ = st.write(closing...) // it may be gone already
}

// closingElements returns the elements that end the stream for a reason.
func (st *stream) closingElements(reason error) []xmlstream.XML {
	end := xmlstream.XML("</stream:stream>")
	if st.webSocket {
		end = "<close xmlns='" + framingSpace + "'/>"
	}
	if fault := streamError(reason); fault != nil {
		return []xmlstream.XML{fault.XML(), end}
	}
	return []xmlstream.XML{end}
}

// streamError returns what to tell a client of the reason, or nil.
func streamError(reason error) *xmlstream.StreamError {
	if fault, ok := errors.AsType[*xmlstream.StreamError](reason); ok {
		return fault
	}
	fault := &xmlstream.StreamError{Text: reason.Error()}
	switch {
	case errors.Is(reason, os.ErrDeadlineExceeded):
		fault.Condition, fault.Text = "connection-timeout", "logging in took longer than limits.login_timeout"
	case errors.Is(reason, core.ErrStopping), errors.Is(reason, core.ErrUnavailable):
		fault.Condition = "system-shutdown"
	case errors.Is(reason, core.ErrDenied):
		fault.Condition = "not-authorized"
	case errors.Is(reason, core.ErrSlow), errors.Is(reason, core.ErrFull):
		fault.Condition = "resource-constraint"
	case errors.Is(reason, core.ErrKicked), errors.Is(reason, core.ErrDeleted):
		fault.Condition = "policy-violation"
	default:
		return nil
	}
	return fault
}
