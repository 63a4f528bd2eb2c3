// Package peer ties one XMPP address to a client of the core. The services see
// only peers, so they work alike for a client that has logged in here and for
// one behind another server.
package peer

import (
	"errors"
	"io"
	"log/slog"
	"runtime/debug"
	"sync/atomic"
	"time"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/stanza"
)

const (
	// The core evicts a client for which too much waits. Others' stanzas are refused well before that.
	congestedBytes = 1 << 20

	// ReplyBytes is the most that one request should bring.
	ReplyBytes = 4 << 20
	// envelopeBytes is room for the tags around a stanza's content, with two long addresses.
	envelopeBytes = 8 << 10
)

// BacklogPrefix starts the names of the backlogs of XMPP accounts.
const BacklogPrefix = "xmpp:"

// BacklogName returns the name of the backlog that has an account's durable subscriptions.
// The names of its other queues go on from there with a slash.
func BacklogName(account stanza.JID) string { return BacklogPrefix + account.Bare().String() }

// ErrAbsent ends a peer behind another server.
var ErrAbsent = errors.New("its server says that it has gone")

// A Service answers the stanzas that peers send to one domain.
type Service interface {
	// Handle acts on a stanza from p. An error is sent back as the refusal.
	Handle(p *Peer, s *stanza.Stanza) error
	// Leave forgets p, which can still be sent a last word. A nil reason means that p chose to go.
	Leave(p *Peer, reason error)
}

// Contain runs serve, and turns a panic into an error, so that it ends one connection in good order.
func Contain(log *slog.Logger, serve func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			log.Error("serving an XMPP stream panicked", "cause", cause, "stack", string(debug.Stack()))
			err = &xmlstream.StreamError{Condition: "internal-server-error", Text: "see the broker's log"}
		}
	}()
	return serve()
}

// A Conn takes whole stanzas.
type Conn interface {
	io.Writer
	SetWriteDeadline(time.Time) error
}

// Options describe a peer and the way to it.
type Options struct {
	JID     stanza.JID
	User    core.Identity
	Guest   bool // its address was made up for this connection
	Relayed bool // it is behind another server

	Remote     string
	Own        bool       // it is the broker itself, and needs no permission
	Pinger     stanza.JID // asks it whether deliveries have arrived
	StanzaSize int        // the most that the way to it takes; 0: no limit

	// Blocks, if set, reports whether nothing from a sender may reach it.
	Blocks func(sender stanza.JID) bool
}

// A Peer is one full JID that talks to the broker.
type Peer struct {
	Options
	Client *core.Client

	broker  *core.Broker
	opening xmlstream.XML // of every message to it
	waiting atomic.Int64
	pending atomic.Int64 // publishes that have no outcome yet
	acks    acks
	writer  frameWriter
}

// Connect returns a peer that writes to conn. The core calls evict as Broker.Connect says.
func Connect(b *core.Broker, o Options, conn Conn, evict func(reason error)) (*Peer, error) {
	return ConnectOver(b, o, &Connection{Conn: conn}, evict)
}

// ConnectOver is Connect for a client that has logged in here.
func ConnectOver(b *core.Broker, o Options, c *Connection, evict func(reason error)) (p *Peer, err error) {
	p = &Peer{Options: o, broker: b, opening: xmlstream.Format("<message to='%s'", o.JID)}
	p.acks.peer, p.writer = p, frameWriter{peer: p, connection: c}
	info := core.ClientInfo{Protocol: "xmpp", Name: o.JID.String(), Identity: o.User, Remote: o.Remote, Replaces: true, Trusted: o.Own, Hidden: o.Own}
	info.SharesReader = o.Relayed // One goroutine reads for all of a component's peers.
	if !o.Guest && !o.Relayed {
		info.StableName = o.JID.Bare().String()
	}
	if p.Client, err = b.Connect(info, &p.writer, evict); err != nil {
		return nil, err
	}
	p.Client.Announce()
	return p, nil
}

// Close ends p as Client.Close does.
func (p *Peer) Close(reason error) {
	p.Client.Close(reason)
	p.acks.close()
	if p.writer.deferred != nil {
		p.writer.setDeferred(nil)
	}
}

// Send sends a stanza at once.
func (p *Peer) Send(stanza xmlstream.XML) { p.Client.Send(p.counted(stanzaFrame, stanza)) }

// Answer sends a stanza as Client.Reply does.
func (p *Peer) Answer(stanza xmlstream.XML, wait core.ReplyWait) {
	p.Client.Reply(p.counted(stanzaFrame, stanza), wait)
}

// Reply answers a request that changed nothing.
func (p *Peer) Reply(s *stanza.Stanza, content xmlstream.XML) error {
	if !p.Fits(content) {
		return stanza.Errorf(stanza.ResourceConstraint, "the answer is larger than your server takes")
	}
	p.Send(s.Envelope().Result(content))
	return nil
}

// Done answers a request once what it changed is on disk.
func (p *Peer) Done(s *stanza.Stanza, content xmlstream.XML) {
	p.Answer(s.Envelope().Result(content), core.OnceStored)
}

// HoldBack makes all that is sent to p from now on wait until what has been written so far is on disk.
func (p *Peer) HoldBack() {
	p.Client.Reply(nil, core.OnceStored)
	p.Client.Flush()
}

// Refuse answers a stanza with an error, unless it is an answer itself.
func (p *Peer) Refuse(s *stanza.Stanza, err error) {
	if !s.IsAnswer() {
		p.Send(s.Envelope().Refusal(err))
	}
}

// Tell sends an element that belongs to the stream and is no stanza, once all that p has done is synced.
func (p *Peer) Tell(element xmlstream.XML) {
	p.Client.Reply(p.counted(streamFrame, element), core.InOrder)
}

// End sends the last element of the stream. An orderly end waits for the confirmations before it.
func (p *Peer) End(orderly bool, elements ...xmlstream.XML) {
	p.Client.Wait() // Otherwise its next connection could overtake this one.
	for i, element := range elements {
		kind := streamFrame
		if i == len(elements)-1 {
			kind = lastFrame
		}
		if orderly {
			p.Client.Reply(p.counted(kind, element), core.InOrder)
		} else {
			p.Client.Send(p.counted(kind, element))
		}
	}
	p.Client.Flush()
}

// counted returns the frame of an element, which counts as waiting until it is written.
func (p *Peer) counted(kind frameKind, element xmlstream.XML) []byte {
	p.waiting.Add(int64(len(element)))
	return frame(kind, element)
}

// Congested reports whether p is so far behind that other people's stanzas for it should be refused.
func (p *Peer) Congested() bool { return p.waiting.Load() > congestedBytes }

// Pace waits while p is congested. It is for a long run of Sends.
func (p *Peer) Pace() {
	if p.Congested() {
		_ = p.Client.AwaitWritten() // it fails only if p is evicted, and Sends are then dropped
	}
}

// Fits reports whether a stanza with that content can reach p.
func (p *Peer) Fits(content xmlstream.XML) bool { return p.StanzaSize == 0 || len(content) <= p.room() }

func (p *Peer) room() int { return max(p.StanzaSize-envelopeBytes, p.StanzaSize/2) }

// Budget returns the bytes of content that one answer to p should stay within.
func (p *Peer) Budget() int {
	if p.StanzaSize == 0 {
		return ReplyBytes
	}
	return min(p.room(), ReplyBytes)
}

// Pass forwards somebody else's stanza to p, or says why it cannot.
func (p *Peer) Pass(e stanza.Envelope, content xmlstream.XML) error {
	if err := p.checkPass(e, content); err != nil {
		return err
	}
	p.Send(e.Wrap(content))
	return nil
}

func (p *Peer) checkPass(e stanza.Envelope, content xmlstream.XML) error {
	switch {
	case p.Blocks != nil && p.Blocks(e.From):
		return stanza.ErrUnhandled // as if it were not there
	case p.Congested():
		return stanza.Errorf(stanza.ResourceConstraint, "the recipient is not keeping up")
	case len(content) > p.Budget():
		return stanza.Errorf(stanza.NotAcceptable, "the stanza is larger than %d bytes", p.Budget())
	}
	return nil
}

// Publish submits m, and answers with the stanza that answer returns for the outcome, if any.
func (p *Peer) Publish(m *core.Message, answer func(error) xmlstream.XML) {
	p.submit(core.Request{Message: m}, answer)
}

// Commit is Publish for a transaction.
func (p *Peer) Commit(tx *core.Tx, answer func(error) xmlstream.XML) {
	p.submit(core.Request{Tx: tx}, answer)
}

func (p *Peer) submit(r core.Request, answer func(error) xmlstream.XML) {
	r.Answers = true
	r.Done = func(_ core.Request, outcome error) ([]byte, error) {
		p.pending.Add(-1)
		if stanza := answer(outcome); stanza != "" {
			return p.counted(stanzaFrame, stanza), nil
		}
		return nil, nil
	}
	p.pending.Add(1)
	_ = p.Client.Submit(r) // No outcome ends the stream.
}

// Blocked reports whether a publish of p is waiting for room.
func (p *Peer) Blocked() bool { return p.pending.Load() > 0 }
