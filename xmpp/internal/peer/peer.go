// Package peer ties one XMPP address to a client of the core. The services see
// only peers, so they work alike for a client that has logged in here and for
// one behind another server.
package peer

import (
	"errors"
	"fmt"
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

	// A component's peers share one reader, which none of them may hold up by parking too much.
	relayedParkedBytes = 256 << 10
	parkingCost        = 1 << 10
)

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
	WebSocket  bool       // each element is a write, and a document, of its own
}

// A Peer is one full JID that talks to the broker.
type Peer struct {
	Options
	Client *core.Client

	broker  *core.Broker
	opening xmlstream.XML // of every message to it
	waiting atomic.Int64
	parked  atomic.Int64
	ledger  ledger
}

// Connect returns a peer that writes to conn. The core calls evict as Broker.Connect says.
func Connect(b *core.Broker, o Options, conn Conn, evict func(reason error)) (p *Peer, err error) {
	p = &Peer{Options: o, broker: b, opening: xmlstream.Format("<message to='%s'", o.JID)}
	p.ledger.peer = p
	info := core.ClientInfo{Protocol: "xmpp", Name: o.JID.String(), Identity: o.User, Remote: o.Remote, Replaces: true, Trusted: o.Own, Hidden: o.Own}
	if p.Client, err = b.Connect(info, &frameWriter{Conn: conn, peer: p}, evict); err != nil {
		return nil, err
	}
	return p, nil
}

// Close ends p as Client.Close does.
func (p *Peer) Close(reason error) {
	p.Client.Close(reason)
	p.ledger.close()
}

// Send sends a stanza at once.
func (p *Peer) Send(stanza xmlstream.XML) { p.queue(p.Client.Send, stanzaFrame, stanza) }

// Answer sends a stanza once all that p has done so far is synced. It waits for no blocked publish.
func (p *Peer) Answer(stanza xmlstream.XML) { p.queue(p.Client.Answer, stanzaFrame, stanza) }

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
	p.Client.Barrier()
	p.Answer(s.Envelope().Result(content))
}

// HoldBack makes all that is sent to p from now on wait until what has been written so far is on disk.
func (p *Peer) HoldBack() {
	p.Client.Barrier()
	p.Client.Answer(nil)
	p.Client.Flush()
}

// Refuse answers a stanza with an error, unless it is an answer itself.
func (p *Peer) Refuse(s *stanza.Stanza, err error) {
	if !s.IsAnswer() {
		p.Send(s.Envelope().Refusal(err))
	}
}

// Tell sends an element that belongs to the stream and is no stanza, once all that p has done is synced.
func (p *Peer) Tell(element xmlstream.XML) { p.queue(p.Client.Confirm, streamFrame, element) }

// End sends the last element of the stream. An orderly end waits for the confirmations before it.
func (p *Peer) End(orderly bool, elements ...xmlstream.XML) {
	p.Client.AwaitForwarded() // or its next connection could overtake this one
	send := p.Client.Send
	if orderly {
		send = p.Client.Confirm
	}
	for i, element := range elements {
		kind := streamFrame
		if i == len(elements)-1 {
			kind = lastFrame
		}
		send(frame(kind, element))
	}
	p.Client.Flush()
}

func (p *Peer) queue(send func([]byte), kind frameKind, element xmlstream.XML) {
	p.waiting.Add(int64(len(element)))
	send(frame(kind, element))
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
	switch {
	case p.Congested():
		return stanza.Errorf(stanza.ResourceConstraint, "the recipient is not keeping up")
	case len(content) > p.Budget():
		return stanza.Errorf(stanza.NotAcceptable, "the stanza is larger than %d bytes", p.Budget())
	}
	p.Send(e.Wrap(content))
	return nil
}

// Publish publishes m, waiting in the background if a limit blocks it. Then it
// confirms with the stanza that answer returns for the outcome, if any.
func (p *Peer) Publish(m *core.Message, answer func(error) xmlstream.XML) {
	reply := func(send func([]byte), err error) {
		if stanza := answer(err); stanza != "" {
			p.queue(send, stanzaFrame, stanza)
		}
	}
	err := p.Client.Publish(m)
	if !errors.Is(err, core.ErrBlocked) {
		reply(p.Client.Confirm, err)
		return
	}
	cost := int64(m.Size()) + parkingCost
	if p.Relayed && !p.mayPark(cost) {
		p.Client.AwaitForwarded() // in a cluster, they may only be on their way
	}
	if p.Relayed && !p.mayPark(cost) {
		reply(p.Client.Send, fmt.Errorf("%w: too many of your messages are waiting for room", core.ErrFull))
		return
	}
	p.parked.Add(cost)
	p.Client.Park(core.NewTx(m), true, func(err error) {
		p.parked.Add(-cost)
		reply(p.Client.Answer, err)
	})
}

// mayPark reports whether Park is sure not to wait.
func (p *Peer) mayPark(cost int64) bool {
	parked, memory := p.parked.Load(), p.broker.Usage().Memory
	if parked == 0 {
		return true
	}
	return parked+cost <= relayedParkedBytes && (memory.Limit == 0 || parked+cost <= memory.Limit/16 && memory.Used+cost < memory.Limit)
}

// Blocked reports whether a publish of p is waiting for room.
func (p *Peer) Blocked() bool { return p.parked.Load() > 0 }
