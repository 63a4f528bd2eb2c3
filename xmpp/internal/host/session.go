package host

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"slices"
	"strconv"
	"time"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

const (
	bindSpace    = "urn:ietf:params:xml:ns:xmpp-bind"
	sessionSpace = "urn:ietf:params:xml:ns:xmpp-session"

	managementFailed = "<failed xmlns='" + peer.ManagementSpace + "'><unexpected-request xmlns='urn:ietf:params:xml:ns:xmpp-stanzas'/></failed>"
)

var (
	errReplaced = &xmlstream.StreamError{Condition: "conflict", Text: "another connection has taken this resource"}
	errHungUp   = errors.New("it hung up without closing the stream")
)

// A session is a client that has logged in.
type session struct {
	*peer.Peer
	host   *Host
	stream *stream
	gone   chan struct{}

	managed bool
	handled uint32 // stanzas since stream management began

	// Host.mu guards these.
	available   bool
	status      xmlstream.XML // the content of its last presence
	priority    int
	greeted     map[stanza.JID]bool // have been sent its presence directly, and must be told when it goes
	carbons     bool
	rostered    bool // it has asked for the roster, and so gets the changes
	blocklisted bool // likewise for the blocklist
}

func boundFeatures() xmlstream.XML {
	return "<bind xmlns='" + bindSpace + "'/><session xmlns='" + sessionSpace + "'><optional/></session><sm xmlns='" + peer.ManagementSpace + "'/>"
}

func (st *stream) bind(a account) (*session, error) {
	for err := st.open(boundFeatures); ; {
		var e *xmlstream.Element
		if err == nil {
			e, err = st.next(loginLimits)
		}
		switch {
		case err != nil:
			return nil, err
		case e.Space == peer.ManagementSpace: // no stream is resumed: what it left unacked is delivered again
			err = st.write(managementFailed)
		case !e.Is(stanza.ClientSpace, stanza.IQ) || !e.First().Is(bindSpace, "bind"):
			return nil, &xmlstream.StreamError{Condition: "not-authorized", Text: "bind a resource first"}
		default:
			request := stanza.Envelope{Name: stanza.IQ, ID: e.Attr("id")}
			jid, invalid := stanza.ParseJID(a.jid.String() + "/" + cmp.Or(e.First().Child("resource").Text(), rand.Text()[:10]))
			if invalid == nil {
				return st.begin(a, jid, request)
			}
			refusal := request.Refusal(stanza.Errorf(stanza.BadRequest, "that is not a valid resource"))
			err = st.write("<iq xmlns='" + stanza.ClientSpace + "'" + refusal[len("<iq"):])
		}
	}
}

func (st *stream) begin(a account, jid stanza.JID, request stanza.Envelope) (s *session, err error) {
	h := st.host
	_ = st.conn.SetDeadline(time.Time{}) // on a closed connection the next read fails
	st.releaseHeld(core.ClientInfo{Protocol: "xmpp", Name: jid.String(), StableName: a.jid.String(), Identity: a.user, Remote: st.conn.RemoteAddr().String()})
	s = &session{host: h, stream: st, gone: make(chan struct{})}
	s.Peer, err = peer.Connect(h.broker, peer.Options{
		JID: jid, User: a.user, Guest: a.guest, Remote: st.conn.RemoteAddr().String(), Pinger: h.PubSub.Domain, WebSocket: st.webSocket,
		Blocks: func(sender stanza.JID) bool { return h.separated(jid, sender) },
	}, st.conn, st.reader.Interrupt)
	if err != nil {
		return nil, err
	}
	st.client, st.held = s.Client, nil
	st.reader.BeforeRead = s.Client.Flush
	st.reader.Memory = s.Client
	h.add(s, request.Result(xmlstream.Format("<bind xmlns='"+bindSpace+"'><jid>%s</jid></bind>", xmlstream.Text(jid.String()))))
	return s, nil
}

// add lists a session in place of any other with its address. The greeting is the first that it is sent.
func (h *Host) add(s *session, greeting xmlstream.XML) {
	for {
		h.mu.Lock()
		old := h.findLocked(s.JID)
		if old == nil {
			break
		}
		h.mu.Unlock()
		old.terminate(errReplaced)
	}
	defer h.mu.Unlock()
	if !s.Guest {
		h.setOwner(s.JID, s.User)
	}
	h.sessions[s.JID.Local] = append(h.sessions[s.JID.Local], s)
	s.Send(greeting)
}

// terminate returns once the session has ended.
func (s *session) terminate(reason error) {
	s.Client.Evict(reason)
	<-s.gone
}

// serve returns why the session ended.
func (s *session) serve() error {
	for {
		e, err := s.stream.next(s.host.Limits())
		switch {
		case err != nil:
		case stanza.IsStanza(e, stanza.ClientSpace):
			s.handled++
			s.handle(e)
		case e.Space == peer.ManagementSpace:
			err = s.manage(e)
		default:
			err = &xmlstream.StreamError{Condition: "unsupported-stanza-type", Text: "only iq, message and presence in " + stanza.ClientSpace + " are served"}
		}
		if err != nil {
			return err
		}
	}
}

func (s *session) handle(e *xmlstream.Element) {
	st, err := stanza.Read(e)
	st.From = s.JID
	if err == nil && !s.Settles(st) {
		err = s.route(st)
	}
	if err != nil {
		s.Refuse(st, err)
	}
}

// manage acts on an element of stream management.
func (s *session) manage(e *xmlstream.Element) error {
	switch {
	case e.Name == "enable" && !s.managed:
		s.managed, s.handled = true, 0
		s.Manage()
	case e.Name == "r" && s.managed:
		s.Tell(xmlstream.Format("<a xmlns='"+peer.ManagementSpace+"' h='%d'/>", s.handled))
	case e.Name == "a" && s.managed:
		handled, err := strconv.ParseUint(e.Attr("h"), 10, 32)
		if err != nil {
			return &xmlstream.StreamError{Condition: "bad-format", Text: "an acknowledgement needs a count"}
		}
		return s.Acknowledge(uint32(handled))
	default:
		s.Tell(managementFailed)
	}
	return nil
}

func (s *session) end(reason error) {
	h, closing := s.host, s.stream.closingElements(reason)
	s.Client.Flush()
	orderly := errors.Is(reason, xmlstream.ErrClosed)
	if orderly {
		reason = nil
		_ = s.Client.Drain() // The stream ends as the client has asked, even if it is evicted meanwhile.
	} else if errors.Is(reason, io.EOF) {
		reason = errHungUp
	}
	told := reason
	if len(closing) == 1 { // the connection was lost, which needs no explaining to the others
		told = nil
	}
	h.Rooms.Leave(s.Peer, told)
	h.PubSub.Leave(s.Peer, told)

	h.mu.Lock()
	h.sessions[s.JID.Local] = slices.DeleteFunc(h.sessions[s.JID.Local], func(other *session) bool { return other == s })
	if len(h.sessions[s.JID.Local]) == 0 {
		delete(h.sessions, s.JID.Local)
	}
	s.goUnavailableLocked("", "")
	h.mu.Unlock()
	s.announce(nil)
	s.End(orderly, closing...)
	s.Close(reason)
	close(s.gone)
}
