package peer

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"bridge/core"
	"bridge/internal/transport"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/stanza"
)

// ManagementSpace is the namespace of stream management, XEP-0198.
const ManagementSpace = "urn:xmpp:sm:3"

const (
	pingPrefix  = "settle-"
	pingTimeout = 30 * time.Second

	// The timeout starts again with each answer. So a client that works through a long
	// batch, one stanza at a time, has all of it for this many deliveries.
	deliveriesPerPing = 8
)

// A ledger holds a peer's deliveries until it shows that it has read them.
// Stanzas arrive in order, so one count, or the answer to one ping, settles all that came before.
type ledger struct {
	peer   *Peer
	silent atomic.Bool

	mu      sync.Mutex // never held while writing to the socket or calling the core
	encoded []*core.Delivery
	written []entry // by position
	sent    uint64  // stanzas so far
	managed bool
	base    uint64             // sent, when stream management began
	pinged  bool               // timeout runs
	timeout *transport.Timeout // apart from the Peer, which its timer must not keep in memory
	changed func()             // is told of silent
}

type entry struct {
	delivery *core.Delivery
	position uint64
}

func (l *ledger) hold(d *core.Delivery) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.encoded = append(l.encoded, d)
}

// passed notes that a frame goes on the wire. The caller holds mu.
func (l *ledger) passed(kind frameKind) {
	switch kind {
	case stanzaFrame, deliveryFrame:
		l.sent++
	case heldFrame:
		l.sent++
		l.written = append(l.written, entry{l.encoded[0], l.sent})
		l.encoded = l.encoded[1:]
	case enabledFrame:
		l.managed, l.base = true, l.sent
	case streamFrame, lastFrame:
	}
}

// request returns what asks the peer to settle all that is written. The caller holds mu.
func (l *ledger) request() xmlstream.XML {
	if l.managed {
		return "<r xmlns='" + ManagementSpace + "'/>"
	}
	if !l.pinged {
		l.startTimeoutLocked()
	}
	l.sent++
	return l.peer.Ping(pingPrefix + strconv.FormatUint(l.sent, 10))
}

// Ping returns a request that p need only answer.
func (p *Peer) Ping(id string) xmlstream.XML {
	request := xmlstream.XML("<ping xmlns='" + stanza.PingSpace + "'/>")
	if strings.HasPrefix(p.JID.Resource, "go-sendxmpp") { // version 0.5 crashes on any request but a <query/>
		request = "<query xmlns='" + stanza.InfoSpace + "'/>"
	}
	return stanza.Envelope{Name: stanza.IQ, Type: "get", ID: id, From: p.Pinger, To: p.JID}.Wrap(request)
}

func (l *ledger) startTimeoutLocked() {
	if l.timeout == nil {
		l.timeout = new(transport.Timeout)
	}
	l.pinged = true
	l.timeout.Start(pingTimeout, func() { go l.timeOut() })
}

func (l *ledger) timeOut() {
	l.mu.Lock()
	managed, base := l.managed, l.base
	l.mu.Unlock()
	if managed {
		l.settleUpTo(base, l.peer.Client.Requeue)
	} else {
		l.setSilent(true) // first, or what is cancelled would go straight out again
		l.settleUpTo(math.MaxUint64, l.peer.Client.Requeue)
		l.peer.Send(l.peer.Ping("awake")) // its last answer may have come a moment ago
	}
	l.peer.Client.Flush()
}

func (l *ledger) setSilent(silent bool) {
	if !l.silent.CompareAndSwap(!silent, silent) {
		return
	}
	l.mu.Lock()
	changed := l.changed
	l.mu.Unlock()
	if changed != nil {
		changed()
	}
}

// Silent reports whether p has let a ping time out and sent nothing since. It should be
// offered nothing: a phone that sleeps would wake to one more copy for each timeout.
func (p *Peer) Silent() bool { return p.ledger.silent.Load() }

// WatchSilence has changed called, with no lock held, whenever Silent has changed.
func (p *Peer) WatchSilence(changed func()) {
	p.ledger.mu.Lock()
	defer p.ledger.mu.Unlock()
	p.ledger.changed = changed
}

func (l *ledger) settleUpTo(position uint64, outcome func(*core.Delivery)) {
	l.settle(outcome, func(written []entry) (from, to int) {
		for to < len(written) && written[to].position <= position {
			to++
		}
		return 0, to
	})
}

// settle gives the entries that pick selects their outcome.
func (l *ledger) settle(outcome func(*core.Delivery), pick func([]entry) (from, to int)) bool {
	l.mu.Lock()
	from, to := pick(l.written)
	settled := slices.Clone(l.written[from:to])
	l.written = slices.Delete(l.written, from, to)
	switch {
	case !l.pinged:
	case len(l.written) == 0:
		l.timeout.Stop()
		l.pinged = false
	case len(settled) > 0:
		l.startTimeoutLocked()
	}
	l.mu.Unlock()

	for _, e := range settled {
		outcome(e.delivery)
	}
	return len(settled) > 0
}

func (l *ledger) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.pinged {
		l.timeout.Stop()
	}
}

// Manage turns stream management on.
func (p *Peer) Manage() {
	p.Client.Send(p.counted(enabledFrame, "<enabled xmlns='"+ManagementSpace+"'/>"))
}

// Acknowledge settles the deliveries among the first stanzas since Manage. The count wraps around.
func (p *Peer) Acknowledge(handled uint32) error {
	l := &p.ledger
	l.mu.Lock()
	sent, counted := l.sent, l.sent-l.base
	if !l.managed {
		counted = 0
	}
	l.mu.Unlock()
	behind := uint64(uint32(counted) - handled)
	if behind > counted {
		return &xmlstream.StreamError{Condition: "undefined-condition", Text: fmt.Sprintf("you acknowledged %d stanzas, but %d were sent", handled, counted)}
	}
	if counted > 0 {
		l.settleUpTo(sent-behind, p.Client.Ack)
	}
	return nil
}

// Settles reports whether s is p's word on its deliveries, and acts on it if so. It must see each stanza from p.
func (p *Peer) Settles(s *stanza.Stanza) bool {
	p.ledger.setSilent(false)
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
		return p.bounced(n, condition)
	case s.Type == "result", condition == stanza.NotImplemented, condition == stanza.ServiceUnavailable:
		// A client that does not know pings has still read up to this one.
		p.ledger.settleUpTo(n, p.Client.Ack)
	default:
		p.ledger.settleUpTo(n, p.Client.Requeue)
	}
	return true
}

// bounced takes back the delivery of a message that p has answered with an error.
func (p *Peer) bounced(id uint64, condition stanza.Condition) bool {
	outcome := p.Client.Requeue
	if condition == stanza.NotAcceptable {
		outcome = p.Client.Reject
	}
	return p.ledger.settle(outcome, func(written []entry) (from, to int) {
		i := slices.IndexFunc(written, func(e entry) bool { return e.delivery.ID() == id })
		return max(i, 0), i + 1
	})
}
