package peer

import (
	"math"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"bridge/core"
	"bridge/internal/transport"
	"bridge/internal/unacked"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/stanza"
)

const (
	pingPrefix  = "settle-"
	pingTimeout = 30 * time.Second

	// A client with stream management is offered nothing past this. It keeps its jobs,
	// which may just take long, but its chat and feeds go to the account's other devices.
	ackTimeout = time.Minute

	// The timeout starts again with each answer. So a client that works through a long
	// batch, one stanza at a time, has all of it for this many deliveries.
	deliveriesPerPing = 8
)

// acks hold a peer's deliveries until it shows that it has read them.
// Stanzas arrive in order, so one count, or the answer to one ping, settles all that came before.
type acks struct {
	peer   *Peer
	silent atomic.Bool

	mu       sync.Mutex                       // never held while writing to the socket or calling the core
	encoded  []encoded                        // their frames have yet to reach the frameWriter
	unacked  unacked.Table[uint64, placement] // by the message's id
	sent     uint64                           // stanzas so far
	managed  *management                      // nil without stream management
	received receivedMessages
	timing   bool               // timeout runs
	timeout  *transport.Timeout // apart from the Peer, which its timer must not keep in memory
	changed  []func()           // are told of silent
}

type encoded struct {
	delivery *core.Delivery
	from     core.Address
}

// A placement says which stanza carried a delivery, and from where.
type placement struct {
	position uint64
	from     core.Address
}

func (a *acks) hold(d *core.Delivery) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.encoded = append(a.encoded, encoded{d, d.Address()})
}

// placeLocked ties the oldest encoded delivery to the last stanza so far.
func (a *acks) placeLocked() {
	e := a.encoded[0]
	a.encoded[0], a.encoded = encoded{}, a.encoded[1:]
	a.unacked.Add(e.delivery.ID(), e.delivery, placement{a.sent, e.from})
}

// requestLocked returns what asks the peer to settle all that is written.
func (a *acks) requestLocked() xmlstream.XML {
	if !a.timing && a.unacked.Len() > 0 {
		a.startTimeoutLocked()
	}
	if a.managed != nil {
		a.managed.asked = a.sent
		return ackRequest
	}
	a.sent++
	return a.peer.Ping(pingPrefix + strconv.FormatUint(a.sent, 10))
}

// Ping returns a request that p need only answer.
func (p *Peer) Ping(id string) xmlstream.XML {
	request := xmlstream.XML("<ping xmlns='" + stanza.PingSpace + "'/>")
	if strings.HasPrefix(p.JID.Resource, "go-sendxmpp") { // version 0.5 crashes on any request but a <query/>
		request = "<query xmlns='" + stanza.InfoSpace + "'/>"
	}
	return stanza.Envelope{Name: stanza.IQ, Type: "get", ID: id, From: p.Pinger, To: p.JID}.Wrap(request)
}

func (a *acks) startTimeoutLocked() {
	if a.timeout == nil {
		a.timeout = new(transport.Timeout)
	}
	wait := pingTimeout
	if a.managed != nil {
		wait = ackTimeout
	}
	a.timing = true
	a.timeout.Start(wait, func() { go a.timeOut() })
}

func (a *acks) stopTimeoutLocked() {
	if a.timing {
		a.timeout.Stop()
		a.timing = false
	}
}

// timeOut ends with a request, since the peer's last answer may have come a moment ago.
func (a *acks) timeOut() {
	p := a.peer
	a.mu.Lock()
	managed := a.managed
	a.stopTimeoutLocked()
	a.mu.Unlock()
	a.setSilent(true) // first, or what is requeued would go straight out again
	if managed != nil {
		p.giveBack(isPersonal)
		p.Client.Send(p.counted(streamFrame, ackRequest))
		return
	}
	a.settleUpTo(math.MaxUint64, p.Client.Requeue)
	p.Send(p.Ping("awake"))
	p.Client.Flush()
}

func (a *acks) setSilent(silent bool) {
	if !a.silent.CompareAndSwap(!silent, silent) {
		return
	}
	a.mu.Lock()
	watchers := a.changed
	a.mu.Unlock()
	for _, changed := range watchers {
		changed()
	}
}

// Silent reports whether p has lost its connection, or has let a request for an ack time out and sent nothing since.
// It should be offered nothing: a phone that sleeps would wake to one more copy for each timeout.
func (p *Peer) Silent() bool { return p.acks.silent.Load() }

// WatchSilence has changed called, with no lock held, whenever Silent has changed.
func (p *Peer) WatchSilence(changed func()) {
	p.acks.mu.Lock()
	defer p.acks.mu.Unlock()
	p.acks.changed = append(p.acks.changed, changed)
}

func (a *acks) settleUpTo(position uint64, outcome func(*core.Delivery)) {
	a.mu.Lock()
	var settled []*core.Delivery
	for f := a.unacked.Oldest(); f != nil && f.Value.position <= position; f = a.unacked.Oldest() {
		settled = append(settled, a.unacked.Remove(f))
	}
	if len(settled) > 0 {
		a.noteProgressLocked()
	}
	a.mu.Unlock()
	for _, d := range settled {
		outcome(d)
	}
}

func (a *acks) noteProgressLocked() {
	if a.unacked.Len() == 0 {
		a.stopTimeoutLocked()
	} else {
		a.startTimeoutLocked()
	}
}

func (a *acks) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.stopTimeoutLocked()
}

// Settles reports whether s is p's word on its deliveries, and acts on it if so. It must see each stanza from p.
func (p *Peer) Settles(s *stanza.Stanza) bool {
	p.acks.setSilent(false)
	if !s.IsAnswer() || s.To.Domain != p.Pinger.Domain {
		return false
	}
	number, pinged := strings.CutPrefix(s.ID, pingPrefix)
	n, err := strconv.ParseUint(number, 10, 64)
	if err != nil || pinged != (s.Name == stanza.IQ) {
		return false
	}
	switch condition := s.Condition(); {
	case p.Relayed && condition.Absent():
		p.Client.Evict(ErrAbsent)
	case !pinged:
		return p.bounced(n, s)
	case s.Type == "result", condition == stanza.NotImplemented, condition == stanza.ServiceUnavailable:
		// A client that does not know pings has still read up to this one.
		p.acks.settleUpTo(n, p.Client.Ack)
	default:
		p.acks.settleUpTo(n, p.Client.Requeue)
	}
	return true
}

// bounced takes back the delivery of a message that p has answered with an error.
func (p *Peer) bounced(id uint64, answer *stanza.Stanza) bool {
	a := &p.acks
	a.mu.Lock()
	d := a.unacked.Take(id)
	if d != nil {
		a.noteProgressLocked()
	}
	a.mu.Unlock()
	switch {
	case d == nil:
		return false
	case answer.Condition() == stanza.NotAcceptable:
		p.Client.RejectBecause(d, answer.ErrorText())
	default:
		p.Client.Requeue(d)
	}
	return true
}
