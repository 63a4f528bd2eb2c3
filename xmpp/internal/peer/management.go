package peer

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/stanza"
)

// ManagementSpace is the namespace of stream management, XEP-0198.
const ManagementSpace = "urn:xmpp:sm:3"

const ackRequest = "<r xmlns='" + ManagementSpace + "'/>"

// ErrGap means that a stream cannot be resumed, because some of what its client lacks was not kept.
var ErrGap = errors.New("more was unacked than is kept for a resumption")

// A Connection is the way to a client that has logged in here.
type Connection struct {
	Conn
	WebSocket bool        // each element is a write, and a document, of its own
	Interrupt func(error) // ends its reader
}

// management is the state of stream management. The mutex of the acks guards it.
type management struct {
	base  uint64 // the stanzas that were sent before it began
	acked uint64 // a position, like asked
	asked uint64 // the last request for an ack followed this stanza
	kept  resendBuffer

	next     *Connection // takes over at the last of the resumedFrames on their way
	resuming int         // how many those are
}

// Manage turns stream management on, and sends the answer that says so. Stanzas
// that p has yet to ack are kept within the budget: all of them if it may resume, or else those of Forward.
func (p *Peer) Manage(enabled xmlstream.XML, resumable bool, budget *ResendBudget) {
	p.acks.mu.Lock()
	p.writer.enabling = &management{kept: resendBuffer{budget: budget, keepsAll: resumable}}
	p.acks.mu.Unlock()
	p.Client.Send(p.counted(enabledFrame, enabled))
}

// Acknowledge settles the deliveries among the first stanzas since Manage. The count wraps around.
func (p *Peer) Acknowledge(handled uint32) error {
	again, err := p.acknowledge(handled)
	if err != nil {
		return err
	}
	p.acks.setSilent(false)
	if again {
		p.Client.Send(p.counted(streamFrame, ackRequest))
	}
	return nil
}

// acknowledge reports whether the peer must be asked again, for what was written since the last request.
func (p *Peer) acknowledge(handled uint32) (again bool, err error) {
	a := &p.acks
	a.mu.Lock()
	m, counted := a.managed, uint64(0)
	if m != nil {
		counted = a.sent - m.base
	}
	behind := uint64(uint32(counted) - handled)
	position := a.sent - behind
	if m != nil && behind <= counted {
		m.acked = max(m.acked, position)
		m.kept.keepLast(int(a.sent - m.acked))
		again = a.owesRequestLocked()
		if again {
			m.asked = a.sent
		}
	}
	a.mu.Unlock()
	if behind > counted {
		return false, &xmlstream.StreamError{Condition: "undefined-condition", Text: fmt.Sprintf("you acknowledged %d stanzas, but %d were sent", handled, counted)}
	}
	if m != nil {
		a.settleUpTo(position, p.Client.Ack)
	}
	return again, nil
}

// owesRequestLocked reports whether stanzas are kept that no request on its way will free.
func (a *acks) owesRequestLocked() bool {
	m := a.managed
	return m != nil && m.kept.count > 0 && m.asked <= m.acked
}

// Detach notes that the connection is lost. What is sent to p from now on is only kept, and p is Silent.
func (p *Peer) Detach() {
	a := &p.acks
	a.mu.Lock()
	lost := p.writer.connection
	p.writer.connection = nil
	if a.managed != nil {
		a.managed.next = nil
	}
	a.stopTimeoutLocked()
	a.mu.Unlock()
	if lost != nil {
		_ = lost.SetWriteDeadline(time.Unix(1, 0)) // it ends a write in progress; if it fails, so has the write
	}
	a.setSilent(true)
}

// GiveBack returns a detached peer's deliveries to their queues, for others to take. If it resumes and
// gets one of them again, it is not sent a second time.
func (p *Peer) GiveBack() { p.giveBack(func(core.Address) bool { return true }) }

// isPersonal reports whether a delivery's Address is of a message for one account, rather than a job in a named queue.
func isPersonal(from core.Address) bool {
	return !from.Queue || strings.HasPrefix(from.Name, BacklogPrefix)
}

func (p *Peer) giveBack(wanted func(from core.Address) bool) {
	a := &p.acks
	a.mu.Lock()
	var deliveries []*core.Delivery
	a.received.trim(len(a.received.order))
	for f := range a.unacked.All() {
		if wanted(f.Value.from) {
			a.received.add(messageKey{f.Key(), f.Value.from})
			deliveries = append(deliveries, a.unacked.Remove(f))
		}
	}
	a.mu.Unlock()
	p.Client.ReturnLost(deliveries)
	p.Client.Flush()
}

// Resume gives a detached peer a new connection. Once all that p has done is synced, it is sent
// the answer, and then each stanza after those that it has handled.
func (p *Peer) Resume(c *Connection, handled uint32, resumed xmlstream.XML) error {
	if _, err := p.acknowledge(handled); err != nil {
		return err
	}
	a := &p.acks
	a.mu.Lock()
	m := a.managed
	whole := m != nil && uint32(m.acked-m.base) == handled && uint64(m.kept.count) == a.sent-m.acked
	if whole {
		m.next = c
		m.resuming++
	}
	a.mu.Unlock()
	if !whole {
		return ErrGap
	}
	p.Client.Reply(p.counted(resumedFrame, resumed), core.InOrder)
	p.Client.Flush()
	a.setSilent(false)
	return nil
}

// Forward is Pass for a stanza whose sender should learn if it never arrives. See Undelivered.
func (p *Peer) Forward(e stanza.Envelope, content xmlstream.XML) error {
	if err := p.checkPass(e, content); err != nil {
		return err
	}
	p.Client.Send(p.counted(forwardedFrame, e.Wrap(content)))
	return nil
}

// Undelivered returns the stanzas of Forward that a peer with stream management has not acked,
// and lets go of all that was kept. Call it after Close.
func (p *Peer) Undelivered() []stanza.Envelope {
	a := &p.acks
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.managed == nil {
		return nil
	}
	defer a.managed.kept.keepLast(0)
	return a.managed.kept.forwarded()
}
