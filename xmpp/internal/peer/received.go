package peer

import (
	"bridge/core"
	"bridge/internal/xmlstream"
)

// recentMessages is how many receivedMessages a peer remembers while it is connected. It is well above any prefetch of a backlog.
const recentMessages = 1024

// receivedMessages are those that a peer has been sent with no delivery to settle: copies of another
// device's deliveries, and its own that were given back. If one of them is delivered to it after all, it is not sent again.
type receivedMessages struct {
	set   map[messageKey]bool
	order []messageKey // oldest first; some have left the set
}

type messageKey struct {
	id   uint64
	from core.Address
}

func (r *receivedMessages) add(key messageKey) {
	if r.set == nil {
		r.set = map[messageKey]bool{}
	}
	r.set[key], r.order = true, append(r.order, key)
}

// trim forgets up to n of those that are not recent. With a small n, the many that a resumption leaves are used before they go.
func (r *receivedMessages) trim(n int) {
	for i := 0; i < n && len(r.order) > recentMessages; i++ {
		delete(r.set, r.order[0])
		r.order = r.order[1:]
	}
}

// SendCopy sends a stanza that shows m, which waits in a backlog for some device of p's account to settle it.
func (p *Peer) SendCopy(m *core.Message, stanza xmlstream.XML) {
	a := &p.acks
	a.mu.Lock()
	a.received.add(messageKey{m.ID, m.To})
	if p.writer.connection != nil { // or else its resendBuffer bounds them
		a.received.trim(2)
	}
	a.mu.Unlock()
	p.Send(stanza)
}

// SkipIfReceived is Skip for a delivery whose message p has been sent before. It reports whether d is such a one.
func (p *Peer) SkipIfReceived(out *core.Buffer, d *core.Delivery) bool {
	a, key := &p.acks, messageKey{d.ID(), d.Address()}
	a.mu.Lock()
	received := a.received.set[key]
	delete(a.received.set, key)
	a.mu.Unlock()
	if received {
		p.Skip(out, d)
	}
	return received
}

// Skip is Append with no stanza. d is settled once p has read all that came before.
func (p *Peer) Skip(out *core.Buffer, d *core.Delivery) {
	if d != nil && d.NeedsAck() {
		p.acks.hold(d)
		out.B = append(out.B, byte(skippedFrame), frameEnd)
	}
}
