package host

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

const (
	bindSpace    = "urn:ietf:params:xml:ns:xmpp-bind"
	sessionSpace = "urn:ietf:params:xml:ns:xmpp-session"
)

var (
	errReplaced = &xmlstream.StreamError{Condition: "conflict", Text: "another connection has taken this resource"}
	errHungUp   = errors.New("it hung up without closing the stream")
)

// A session is a client that has logged in. One goroutine at a time owns it:
// that of its connection, or awaitResumption while it has none.
type session struct {
	*peer.Peer
	host   *Host
	stream atomic.Pointer[stream] // nil while it waits to be resumed
	inbox  inboxReader

	eviction    context.Context // ends when the core wants the session to
	noteEvicted context.CancelCauseFunc
	handover    chan struct{}      // whoever receives from it owns the session
	giveBackNow chan chan struct{} // awaitResumption closes what it receives
	gone        chan struct{}

	// These are its owner's.
	managed  bool
	handled  uint32        // stanzas since stream management began
	patience time.Duration // how long it waits to be resumed; 0 if it cannot be

	// Host.mu guards these.
	resumeID    string
	available   bool
	status      xmlstream.XML // the content of its last presence
	priority    int
	greeted     map[stanza.JID]bool // have been sent its presence directly, and must be told when it goes
	carbons     bool
	rostered    bool // it has asked for the roster, and so gets the changes
	blocklisted bool // likewise for the blocklist
}

func (h *Host) boundFeatures() xmlstream.XML {
	return "<bind xmlns='" + bindSpace + "'/><session xmlns='" + sessionSpace + "'><optional/></session>" +
		"<sm xmlns='" + peer.ManagementSpace + "'/><csi xmlns='" + stateSpace + "'/>" + h.capabilities()
}

// bind returns a new session, or one that the client resumes.
func (st *stream) bind(a account) (s *session, err error) {
	err = st.open(st.host.boundFeatures)
	for s == nil && err == nil {
		var e *xmlstream.Element
		e, err = st.next(loginLimits)
		switch {
		case err != nil:
		case e.Is(peer.ManagementSpace, "resume"):
			s, err = st.resume(a, e)
		case e.Space == peer.ManagementSpace:
			err = st.write(managementFailed("unexpected-request"))
		case e.Is(stanza.ClientSpace, stanza.IQ) && e.First().Is(bindSpace, "bind"):
			s, err = st.bindResource(a, e)
		default:
			err = &xmlstream.StreamError{Condition: "not-authorized", Text: "bind a resource first"}
		}
	}
	return s, err
}

// bindResource returns no session if it has refused the resource, and the client may ask for another.
func (st *stream) bindResource(a account, iq *xmlstream.Element) (*session, error) {
	h, request := st.host, stanza.Envelope{Name: stanza.IQ, ID: iq.Attr("id")}
	jid, err := stanza.ParseJID(a.jid.String() + "/" + cmp.Or(iq.First().Child("resource").Text(), rand.Text()[:10]))
	if err != nil {
		refusal := request.Refusal(stanza.Errorf(stanza.BadRequest, "that is not a valid resource"))
		return nil, st.write("<iq xmlns='" + stanza.ClientSpace + "'" + refusal[len("<iq"):])
	}
	_ = st.conn.SetDeadline(time.Time{}) // on a closed connection the next read fails
	st.releaseHeld(core.ClientInfo{Protocol: "xmpp", Name: jid.String(), StableName: a.jid.String(), Identity: a.user, Remote: st.conn.RemoteAddr().String()})
	s, err := st.newSession(a, jid)
	for errors.Is(err, core.ErrFull) && h.endOneDetached(jid) { // those count against the limits on connections
		s, err = st.newSession(a, jid)
	}
	if err != nil {
		return nil, err
	}
	h.relieveDetached(jid)
	h.add(s, request.Result(xmlstream.Format("<bind xmlns='"+bindSpace+"'><jid>%s</jid></bind>", xmlstream.Text(jid.String()))))
	return s, nil
}

func (st *stream) newSession(a account, jid stanza.JID) (s *session, err error) {
	h := st.host
	s = &session{host: h, gone: make(chan struct{})}
	s.inbox.token = rand.Text()[:10]
	s.eviction, s.noteEvicted = context.WithCancelCause(context.Background())
	s.Peer, err = peer.ConnectOver(h.broker, peer.Options{
		JID: jid, User: a.user, Guest: a.guest, Remote: st.conn.RemoteAddr().String(), Pinger: h.PubSub.Domain,
		Blocks: func(sender stanza.JID) bool { return h.separated(jid, sender) },
	}, st.connection(), s.evict)
	if err != nil {
		return nil, err
	}
	s.WatchSilence(s.divideInbox)
	s.attach(st)
	return s, nil
}

// attach makes st the stream that s reads.
func (s *session) attach(st *stream) {
	st.client, st.held = s.Client, nil
	st.reader.BeforeRead = s.Client.Flush
	st.reader.Memory = s.Client
	s.stream.Store(st)
	if reason := context.Cause(s.eviction); reason != nil {
		st.reader.Interrupt(reason)
	}
}

func (s *session) evict(reason error) {
	s.noteEvicted(reason)
	if st := s.stream.Load(); st != nil {
		st.reader.Interrupt(reason)
	}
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

// endOneDetached ends a session of an account that waits to be resumed, and reports whether there was one.
func (h *Host) endOneDetached(account stanza.JID) bool {
	for _, s := range h.sessionsOf(account) {
		if s.stream.Load() == nil {
			s.terminate(errReplaced)
			return true
		}
	}
	return false
}

// terminate returns once the session has ended.
func (s *session) terminate(reason error) {
	s.Client.Evict(reason)
	<-s.gone
}

// serve returns why the connection ended.
func (s *session) serve() error {
	st := s.stream.Load()
	for {
		e, err := st.next(s.host.Limits())
		switch {
		case err != nil:
		case stanza.IsStanza(e, stanza.ClientSpace):
			s.handled++
			s.handle(e)
		case e.Space == peer.ManagementSpace:
			err = s.manage(e)
		case e.Is(stateSpace, "active"), e.Is(stateSpace, "inactive"):
			s.SetActive(e.Name == "active")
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

// disconnect follows the end of the session's connection.
func (s *session) disconnect(reason error) {
	s.Client.Flush()
	if !s.mayResume(reason) {
		s.end(reason)
		return
	}
	s.Detach()
	s.stream.Store(nil)
	s.host.detached.Go(s.awaitResumption)
}

func (s *session) end(reason error) {
	h := s.host
	var closing []xmlstream.XML
	if st := s.stream.Load(); st != nil {
		closing = st.closingElements(reason)
	}
	var told error // a lost connection needs no explaining to the others
	if streamError(reason) != nil {
		told = reason
	}
	orderly := errors.Is(reason, xmlstream.ErrClosed)
	if orderly {
		reason = nil
		_ = s.Client.Drain() // The stream ends as the client has asked, even if it is evicted meanwhile.
	} else if errors.Is(reason, io.EOF) {
		reason = errHungUp
	}
	h.Rooms.Leave(s.Peer, told)
	h.PubSub.Leave(s.Peer, told)

	h.mu.Lock()
	h.sessions[s.JID.Local] = slices.DeleteFunc(h.sessions[s.JID.Local], func(other *session) bool { return other == s })
	if len(h.sessions[s.JID.Local]) == 0 {
		delete(h.sessions, s.JID.Local)
	}
	s.inbox.share.Store(nil)
	s.goUnavailableLocked("", "")
	h.mu.Unlock()
	s.announce(nil)
	s.End(orderly, closing...)
	s.Close(reason)
	s.divideInbox() // only now, so that the next session gets what s held before what s had yet to get
	h.bounce(s.Undelivered())
	s.noteEvicted(nil)
	close(s.gone)
}
