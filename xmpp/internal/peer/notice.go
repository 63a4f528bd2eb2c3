package peer

import (
	"fmt"
	"strings"
	"sync/atomic"
	"weak"

	"bridge/core"
	"bridge/internal/xmlstream"
)

// A Notice is a message stanza for any recipient: the attributes after `to`,
// the end of the start tag, and the content.
type Notice xmlstream.XML

// Append appends a notice, and more content, to the frames of an Encoder.
// If d is not nil and needs an ack, it is settled once p has read this stanza.
func (p *Peer) Append(out *core.Buffer, d *core.Delivery, n Notice, more xmlstream.XML) {
	kind := deliveryFrame
	if d != nil && d.NeedsAck() {
		if d.Redelivered() && p.SkipIfReceived(out, d) {
			return
		}
		kind = heldFrame
		p.acks.hold(d)
	}
	out.B = append(append(out.B, byte(kind)), p.opening...)
	out.B = append(append(out.B, n...), more...)
	out.B = append(append(out.B, "</message>"...), frameEnd)
}

// AppendDelivery is Append for a whole stanza.
func (p *Peer) AppendDelivery(out *core.Buffer, d *core.Delivery, stanza xmlstream.XML) {
	kind := deliveryFrame
	if d.NeedsAck() {
		kind = heldFrame
		p.acks.hold(d)
	}
	out.B = append(append(append(out.B, byte(kind)), stanza...), frameEnd)
}

// AppendStanza is Append for a whole stanza that needs no ack.
func (*Peer) AppendStanza(out *core.Buffer, stanza xmlstream.XML) {
	out.B = append(append(append(out.B, byte(deliveryFrame)), stanza...), frameEnd)
}

// Message returns a notice, and more content, as a stanza to p.
func (p *Peer) Message(n Notice, more xmlstream.XML) xmlstream.XML {
	return p.opening + xmlstream.XML(n) + more + "</message>"
}

// Shortened returns what stands in for a text that is too large to reach p.
func (p *Peer) Shortened(text string, size int) string {
	keep := min(len(text), 1000, p.Budget()/16)
	return fmt.Sprintf("%s… [shortened: the whole message has %d bytes]", strings.ToValidUTF8(text[:keep], ""), size)
}

// smallNoticeBytes bounds a notice that a Cache keeps in memory by itself.
const smallNoticeBytes = 2 << 10

// A Cache lets all the recipients of a message share one encoding of it. It holds large
// notices weakly, so their size needs no bound. That is too slow for small ones. The zero Cache is ready.
type Cache struct {
	slots [1024]atomic.Pointer[cached]
}

type cached struct {
	id    uint64
	to    core.Address
	view  View
	small Notice
	large weak.Pointer[Notice]
}

// notice reports false once the garbage collector has taken a large notice.
func (c *cached) notice() (Notice, bool) {
	if c.large == (weak.Pointer[Notice]{}) {
		return c.small, true
	}
	if large := c.large.Value(); large != nil {
		return *large, true
	}
	return "", false
}

// A View is one way to show messages. It must be comparable, and give the same notice each time.
type View interface {
	Show(m *core.Message) Notice
}

// Show returns v's notice of m.
func (c *Cache) Show(v View, m *core.Message) Notice {
	slot := &c.slots[m.ID%uint64(len(c.slots))]
	if hit := slot.Load(); hit != nil && hit.id == m.ID && hit.view == v && hit.to == m.To {
		if notice, ok := hit.notice(); ok {
			return notice
		}
	}
	notice := v.Show(m)
	fresh := &cached{id: m.ID, to: m.To, view: v}
	fresh.to.Name = strings.Clone(m.To.Name) // or it could keep all of m in memory
	if len(notice)+len(m.To.Name) <= smallNoticeBytes {
		fresh.small = notice
	} else {
		fresh.large = weak.Make(new(notice))
	}
	slot.Store(fresh)
	return notice
}
