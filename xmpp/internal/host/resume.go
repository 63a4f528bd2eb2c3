package host

import (
	"context"
	"crypto/rand"
	"errors"
	"strconv"
	"time"

	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

const (
	// resumeTime is how long a session whose connection is lost waits for its client.
	resumeTime = 10 * time.Minute

	// holdTime is how long it keeps its unacked deliveries from other devices and workers meanwhile.
	holdTime = 5 * time.Second

	// handoverTime bounds the wait for a session's former connection to let go of it.
	handoverTime = 10 * time.Second

	stateSpace = "urn:xmpp:csi:0"
)

var (
	errResumed    = errors.New("its client has resumed it on another connection")
	errNotResumed = errors.New("it hung up, and did not resume its stream in time")
)

func managementFailed(condition xmlstream.XML) xmlstream.XML {
	return "<failed xmlns='" + peer.ManagementSpace + "'><" + condition + " xmlns='urn:ietf:params:xml:ns:xmpp-stanzas'/></failed>"
}

// manage acts on an element of stream management, XEP-0198.
func (s *session) manage(e *xmlstream.Element) error {
	switch {
	case e.Name == "enable" && !s.managed:
		s.enable(e)
	case e.Name == "r" && s.managed:
		s.Tell(xmlstream.Format("<a xmlns='"+peer.ManagementSpace+"' h='%d'/>", s.handled))
	case e.Name == "a" && s.managed:
		handled, err := handledCount(e)
		if err != nil {
			return err
		}
		return s.Acknowledge(handled)
	default:
		s.Tell(managementFailed("unexpected-request"))
	}
	return nil
}

func handledCount(e *xmlstream.Element) (uint32, error) {
	handled, err := strconv.ParseUint(e.Attr("h"), 10, 32)
	if err != nil {
		return 0, &xmlstream.StreamError{Condition: "bad-format", Text: "an acknowledgement needs a count"}
	}
	return uint32(handled), nil
}

// enable turns stream management on. A guest cannot resume, since it cannot log in as itself again.
func (s *session) enable(request *xmlstream.Element) {
	var terms xmlstream.XML
	resumable := !s.Guest && (request.Attr("resume") == "true" || request.Attr("resume") == "1")
	if resumable {
		s.patience = resumeTime
		if seconds, err := strconv.ParseUint(request.Attr("max"), 10, 31); err == nil && seconds > 0 {
			s.patience = min(resumeTime, time.Duration(seconds)*time.Second)
		}
		s.handover, s.giveBackNow = make(chan struct{}), make(chan chan struct{})
		s.host.mu.Lock()
		s.resumeID = rand.Text()
		s.host.mu.Unlock()
		terms = xmlstream.Format(" id='%s' resume='true' max='%d'", s.resumeID, int(s.patience.Seconds()))
	}
	s.managed, s.handled = true, 0
	s.Manage("<enabled xmlns='"+peer.ManagementSpace+"'"+terms+"/>", resumable, s.host.resendBudget)
	s.requireAcks()
}

// mayResume reports whether the session outlasts a connection that has ended for that reason.
func (s *session) mayResume(reason error) bool {
	return s.patience > 0 && s.eviction.Err() == nil && !errors.Is(reason, xmlstream.ErrClosed) && !isStreamError(reason)
}

func isStreamError(err error) bool {
	_, is := errors.AsType[*xmlstream.StreamError](err)
	return is
}

// awaitResumption owns a session that has no connection, until it hands it to a new one or ends it.
// To its contacts and rooms the session is still there.
func (s *session) awaitResumption() {
	hold, deadline := time.NewTimer(holdTime), time.NewTimer(s.patience)
	defer hold.Stop()
	defer deadline.Stop()
	for {
		select {
		case s.handover <- struct{}{}:
			return
		case <-hold.C:
			s.GiveBack()
		case done := <-s.giveBackNow:
			s.GiveBack()
			close(done)
		case <-deadline.C:
			s.end(errNotResumed)
			return
		case <-s.eviction.Done():
			s.end(context.Cause(s.eviction))
			return
		}
	}
}

// relieveDetached makes an account's sessions that have no connection give their deliveries back at once.
// A new session of the account then gets them, and before any later ones.
func (h *Host) relieveDetached(account stanza.JID) {
	for _, s := range h.sessionsOf(account) {
		if s.stream.Load() != nil {
			continue
		}
		done := make(chan struct{})
		select {
		case s.giveBackNow <- done:
			<-done
		case <-s.gone:
		case <-time.After(time.Second): // it has just been resumed
		}
	}
}

// resume moves a session of the account to st. If it cannot, it tells the client, who may then bind a resource, and returns nil.
func (st *stream) resume(a account, request *xmlstream.Element) (*session, error) {
	handled, err := handledCount(request)
	if err != nil {
		return nil, err
	}
	s := st.host.claim(a, request.Attr("previd"))
	if s == nil {
		return nil, st.write(managementFailed("item-not-found"))
	}
	resumed := xmlstream.Format("<resumed xmlns='"+peer.ManagementSpace+"' previd='%s' h='%d'/>", s.resumeID, s.handled)
	_ = st.conn.SetDeadline(time.Time{}) // on a closed connection the next read fails
	if err := s.Resume(st.connection(), handled, resumed); err != nil {
		s.end(err)
		_ = st.conn.SetDeadline(st.deadline)
		if isStreamError(err) {
			return nil, err
		}
		return nil, st.write(managementFailed("item-not-found"))
	}
	s.attach(st)
	return s, nil
}

// claim takes a resumable session from its connection or from its wait. The caller then owns it.
func (h *Host) claim(a account, id string) *session {
	s := h.resumable(a, id)
	if s == nil {
		return nil
	}
	if former := s.stream.Load(); former != nil {
		former.reader.Interrupt(errResumed)
	}
	select {
	case <-s.handover:
		return s
	case <-s.gone:
	case <-time.After(handoverTime):
	}
	return nil
}

// resumable finds a session by its id. The new login must bring the same rights, since the session keeps those of the old.
func (h *Host) resumable(a account, id string) *session {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, s := range h.sessions[a.jid.Local] {
		same := s.User.Name == a.user.Name && s.User.Method == a.user.Method && s.User.Roles == a.user.Roles
		if same && id != "" && s.resumeID == id {
			return s
		}
	}
	return nil
}
