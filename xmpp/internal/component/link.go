package component

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"bridge/core"
	"bridge/internal/transport"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

const (
	// A peer that has been silent for this long is forgotten, unless its service keeps it.
	quietTime = time.Minute

	closeTimeout = 2 * time.Second
)

var errOtherUser = fmt.Errorf("%w: its address no longer counts as that user", core.ErrDenied)

// A link is one connection to the other server. Each address that speaks through it is a peer.
type link struct {
	*Component
	stream *stream
	reader *xmlstream.Reader
	self   *peer.Peer
	work   sync.WaitGroup
	dirty  map[*peer.Peer]bool // need a Flush; the reader's alone

	mu    sync.Mutex // held while the service is called
	peers map[stanza.JID]*remote

	// The core's evictions must not block, so they leave the rest to maintain.
	evictedMu sync.Mutex
	evicted   map[*remote]error
	wake      chan struct{}
}

type remote struct {
	*peer.Peer
	heard time.Time
}

func newLink(c *Component, conn net.Conn, reader *xmlstream.Reader) *link {
	return &link{
		Component: c, stream: &stream{conn: conn, failed: reader.Interrupt}, reader: reader, wake: make(chan struct{}, 1),
		dirty: map[*peer.Peer]bool{}, peers: map[stanza.JID]*remote{}, evicted: map[*remote]error{},
	}
}

func (l *link) options(jid stanza.JID) peer.Options {
	return peer.Options{JID: jid, Relayed: true, Remote: l.Server, Pinger: l.Domain, StanzaSize: l.StanzaSize}
}

// serve returns why the link ended.
func (l *link) serve() (err error) {
	own := l.options(l.Domain)
	own.Own = true
	if l.self, err = peer.Connect(l.Broker, own, l.stream, l.reader.Interrupt); err != nil {
		return err
	}
	l.Service.Linked(l.self)
	l.reader.BeforeRead, l.reader.Memory = l.flush, l.self.Client
	stop := make(chan struct{})
	l.work.Go(func() { l.maintain(stop) })
	for err == nil {
		err = peer.Contain(l.Log, l.read)
	}
	l.reader.Release()
	l.flush()
	close(stop)
	l.close(err)
	return err
}

func (l *link) flush() {
	l.self.Client.Flush()
	for p := range l.dirty {
		p.Client.Flush()
	}
	clear(l.dirty)
}

func (l *link) read() error {
	e, refused := l.reader.Next(l.Limits())
	if fault, ok := errors.AsType[*xmlstream.StreamError](refused); ok {
		// The stream carries everybody's stanzas, so one that is over a limit must not end it.
		var err error
		e, err = l.reader.Skip()
		if e == nil || err != nil {
			return err
		}
		refused = &stanza.Error{Condition: stanza.PolicyViolation, Text: fault.Text}
	} else if refused != nil {
		return refused
	}
	if e.Is(xmlstream.StreamSpace, "error") {
		return xmlstream.ParseStreamError(e)
	}
	if !stanza.IsStanza(e, space) && !stanza.IsStanza(e, stanza.ClientSpace) {
		return nil
	}
	s, invalid := stanza.Read(e)
	// An answer with no sender or recipient of ours would make the server close the stream.
	if from, err := stanza.ParseJID(e.Attr("from")); err == nil && s.To.Domain == l.Domain.Domain {
		s.From = from
		if err := errors.Join(refused, invalid); err != nil {
			l.self.Refuse(s, err)
		} else {
			l.dispatch(s)
		}
	}
	return nil
}

func (l *link) dispatch(s *stanza.Stanza) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dropEvictedLocked()
	if l.Service.Claim(s) || l.peers[s.From] == nil && (s.IsAnswer() || s.Type == "unavailable") {
		return
	}
	r, err := l.admitLocked(s.From)
	if err != nil {
		l.Broker.Reporter().LoginRefused(core.ClientInfo{Protocol: "xmpp", Name: s.From.String(), Remote: l.Server}, err)
		l.self.Refuse(s, err)
		return
	}
	if r.Client.Traced() {
		r.Client.Trace(core.FromClient, s.XML().Describe())
	}
	r.heard, l.dirty[r.Peer] = time.Now(), true
	if r.Settles(s) {
		return
	}
	if err := l.Service.Handle(r.Peer, s); err != nil {
		r.Refuse(s, err)
	}
}

// admitLocked returns the peer for an address, and makes it if need be.
func (l *link) admitLocked(jid stanza.JID) (r *remote, err error) {
	user, known := l.UserOf(jid.Bare())
	r = l.peers[jid]
	if r != nil {
		if known && user == r.User {
			return r, nil
		}
		l.dropLocked(r, errOtherUser)
	}
	if !known {
		return nil, fmt.Errorf("%w: no user of the broker lists %s in jids", core.ErrDenied, jid.Bare())
	}
	o := l.options(jid)
	o.User, r = user, new(remote)
	if r.Peer, err = peer.Connect(l.Broker, o, l.stream, func(reason error) { l.evict(r, reason) }); err != nil {
		return nil, err
	}
	l.peers[jid] = r
	return r, nil
}

func (l *link) evict(r *remote, reason error) {
	if l.stream.broken.Load() {
		return // it goes with the link, by when the service knows that no last stanza will reach it
	}
	l.evictedMu.Lock()
	l.evicted[r] = reason
	l.evictedMu.Unlock()
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// dropEvictedLocked and drop run under mu.
func (l *link) dropEvictedLocked() {
	l.evictedMu.Lock()
	evicted := l.evicted
	if len(evicted) == 0 {
		l.evictedMu.Unlock()
		return
	}
	l.evicted = map[*remote]error{}
	l.evictedMu.Unlock()
	for r, reason := range evicted {
		if r.Peer != nil {
			l.dropLocked(r, reason)
		}
	}
}

func (l *link) dropLocked(r *remote, reason error) {
	if l.peers[r.JID] != r {
		return
	}
	delete(l.peers, r.JID)
	r.Client.Flush()
	l.Service.Leave(r.Peer, reason)
	l.work.Go(func() { r.Close(reason) })
}

// maintain does what no stanza prompts.
func (l *link) maintain(stop <-chan struct{}) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-stop:
			return
		case <-l.wake:
			l.mu.Lock()
			l.dropEvictedLocked()
			l.mu.Unlock()
		case now := <-ticker.C:
			l.tick(now, stop)
		}
	}
}

func (l *link) tick(now time.Time, stop <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	select {
	case <-stop:
		return
	default:
	}
	l.Service.Tick(l.self)
	for jid, r := range l.peers {
		switch user, known := l.UserOf(jid.Bare()); {
		case !known || user != r.User:
			l.dropLocked(r, errOtherUser)
		case now.Sub(r.heard) < quietTime || r.Blocked():
		case l.Service.Keeps(r.Peer):
			r.heard = now
		default:
			l.dropLocked(r, nil)
		}
	}
}

func (l *link) close(reason error) {
	defer time.AfterFunc(closeTimeout, func() { _ = l.stream.conn.Close() }).Stop()
	l.mu.Lock()
	// When the broker stops, the server is still there to pass on the last stanzas.
	stopping := errors.Is(reason, core.ErrStopping)
	if !stopping {
		l.Service.Unlinked()
	}
	for _, r := range l.peers {
		l.dropLocked(r, reason)
	}
	if stopping {
		l.Service.Unlinked()
	}
	l.mu.Unlock()
	l.work.Wait()
	l.self.End(false, "</stream:stream>")
	l.self.Close(nil)
	transport.Linger(l.stream.conn)
}

// A stream lets all the peers of a link write to its connection, whole stanzas at a time.
type stream struct {
	mu     sync.Mutex
	conn   net.Conn
	failed func(error)
	broken atomic.Bool
}

const writeTimeout = time.Minute

func (s *stream) Write(stanzas []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.conn.SetWriteDeadline(time.Now().Add(writeTimeout)) // on a closed connection the write fails
	n, err := s.conn.Write(stanzas)
	if err != nil {
		s.broken.Store(true)
		s.failed(err)
		_ = s.conn.Close() // nothing can follow half a stanza
	}
	return n, err
}

// SetWriteDeadline does nothing: the end of one peer must not cut another's write short.
func (*stream) SetWriteDeadline(time.Time) error { return nil }
