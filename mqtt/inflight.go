package mqtt

import (
	"cmp"
	"errors"
	"math"
	"sync"

	"github.com/mochi-mqtt/server/v2/packets"

	"bridge/core"
	"bridge/internal/unacked"
	"bridge/mqtt/internal/codec"
)

var errNoPacketID = errors.New("every packet identifier is in use")

// A stage says which packet a delivery is waiting for.
type stage uint8

const (
	awaitsPuback stage = iota + 1
	awaitsPubrec
	awaitsPubcomp
)

// A flow is the state of a delivery under a packet identifier. At QoS 2 it lasts
// until PUBCOMP, so that the core's window counts just as Receive Maximum does.
type flow struct {
	stage   stage
	grouped bool // it comes from a shared group
	moved   bool // its identifier is not the message's usual one
}

// An inflight is a copy of an entry of packetIDs.
type inflight struct {
	flow
	delivery *core.Delivery // nil while a resumed session's delivery is yet to be sent again
}

// packetIDs are a connection's packet identifiers. The writer takes them, the reader gives them back.
type packetIDs struct {
	mu      sync.Mutex
	table   unacked.Table[uint32, flow] // Go's maps have a fast path for 32-bit keys, but none for 16-bit ones.
	earlier map[uint64]uint16           // by message: the moved identifiers of the last connection

	// While all identifiers are the usual ones of rising message ids, newest is the last of those ids. Otherwise it is 0.
	newest uint64
}

// isSureToBeFreeLocked reports, with no search, whether a message's usual identifier is free and keeps that order.
func (p *packetIDs) isSureToBeFreeLocked(message uint64) bool {
	oldest := p.table.Oldest()
	if oldest == nil {
		return true
	}
	if p.newest == 0 || message <= p.newest {
		return false
	}
	spanned := (uint64(usualID(p.newest)) + math.MaxUint16 - uint64(oldest.Key())) % math.MaxUint16
	return spanned+message-p.newest < math.MaxUint16
}

func usualID(message uint64) uint16 { return uint16(message%math.MaxUint16) + 1 }

// add returns a free identifier for f, or 0. A message must be sent again under the same
// one, so it follows from the message's id, and only one that had to move needs a record.
func (p *packetIDs) add(f inflight, message uint64) (id uint16, moved bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.table.Len() == math.MaxUint16 {
		return 0, false
	}
	usual := usualID(message)
	id = cmp.Or(p.earlier[message], usual)
	if id == usual && p.isSureToBeFreeLocked(message) {
		p.newest = message
	} else {
		p.newest = 0
		for p.table.Find(uint32(id)) != nil {
			id = id%math.MaxUint16 + 1
		}
	}
	f.moved = id != usual && f.stage == awaitsPuback
	p.table.Append(uint32(id), f.delivery, f.flow)
	return id, f.moved
}

// resume takes up a stored session's identifiers, and reserves those of its QoS 2 exchanges.
// It returns the released ones whose delivery is gone, which must not pass for a later one's.
func (p *packetIDs) resume(pins []uint16, s state) (stale []uint16) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.earlier = s.moved
	for _, id := range pins {
		p.table.Append(uint32(id), nil, flow{stage: awaitsPubrec})
	}
	for _, id := range s.released {
		if f := p.table.Find(uint32(id)); f != nil {
			f.Value.stage = awaitsPubcomp
		} else {
			stale = append(stale, id)
		}
	}
	return stale
}

// restore gives a reserved identifier its delivery, and reports whether PUBREC has come.
func (p *packetIDs) restore(id uint16, d *core.Delivery) (released bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f := p.table.Find(uint32(id))
	if f == nil {
		p.newest = 0
		f = p.table.Append(uint32(id), nil, flow{})
	}
	f.Delivery = d
	f.Value = flow{stage: max(f.Value.stage, awaitsPubrec)}
	return f.Value.stage == awaitsPubcomp
}

// advance returns the entry of id as it was. If that is at stage from, and has
// been sent, it moves on to stage to, or ends if to is 0.
func (p *packetIDs) advance(id uint16, from, to stage) (was inflight, moved bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f := p.table.Find(uint32(id))
	if f == nil {
		return inflight{}, false
	}
	was = inflight{f.Value, f.Delivery}
	switch {
	case was.stage != from || was.delivery == nil:
		return was, false
	case to == 0:
		p.table.Remove(f)
	default:
		f.Value.stage = to
	}
	return was, true
}

func (p *packetIDs) remove(id uint16) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.table.Take(uint32(id))
}

func (p *packetIDs) takeAll() (all []inflight) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for f := range p.table.All() {
		all = append(all, inflight{f.Value, f.Delivery})
		p.table.Remove(f)
	}
	return all
}

// assignPacketID gives d a packet identifier. For a stored session's QoS 2 that goes to disk first.
func (c *conn) assignPacketID(d *core.Delivery, from *share) (uint16, error) {
	f := inflight{flow{stage: awaitsPuback, grouped: from != nil && from.inGroup()}, d}
	exact := d.Guarantee() == core.ExactlyOnce
	if exact {
		f.stage = awaitsPubrec
	}
	if exact && c.backlog != nil {
		f.delivery = nil
	}
	id, moved := c.out.packetIDs.add(f, d.ID())
	if id == 0 {
		return 0, errNoPacketID
	}
	if moved && c.backlog != nil {
		saveMoved(c.backlog, id, d.ID())
	}
	if f.delivery == nil {
		pinned, err := d.Pin(c.topics, id)
		if err != nil {
			c.out.packetIDs.remove(id)
			return 0, err
		}
		c.out.packetIDs.restore(id, pinned)
	}
	return id, nil
}

func (c *conn) onPuback(id uint16, failure codec.Failure) error {
	f, ended := c.out.packetIDs.advance(id, awaitsPuback, 0)
	if f.moved && c.backlog != nil {
		c.backlog.Table().Delete(packetKey(movedPrefix, id))
	}
	switch {
	case ended && failure.Code != 0:
		c.client.RejectBecause(f.delivery, failure.String())
	case ended:
		c.client.Ack(f.delivery)
	case f.delivery != nil:
		return violation("PUBACK for a message of QoS 2")
	}
	return nil
}

func (c *conn) onPubrec(id uint16, failure codec.Failure) error {
	next := awaitsPubcomp
	if failure.Code != 0 {
		next = awaitsPubrec
	}
	f, moved := c.out.packetIDs.advance(id, awaitsPubrec, next)
	switch {
	case f.stage == awaitsPuback:
		return violation("PUBREC for a message of QoS 1")
	case moved && failure.Code != 0:
		c.client.RejectBecause(f.delivery, failure.String())
		c.client.Flush() // before the identifier can be pinned anew
		c.out.packetIDs.remove(id)
	case failure.Code != 0, f.stage != 0 && f.delivery == nil: // the exchange is about to be taken up again
	case f.stage == 0:
		c.client.Reply(c.peer.Nack(packets.Pubrel, id, packets.ErrPacketIdentifierNotFound.Code, ""), 0)
	default:
		if moved && c.backlog != nil {
			c.backlog.Table().Put(packetKey(releasedPrefix, id), present)
		}
		pubrel := codec.Ack(packets.Pubrel, id)
		c.answerOnceStored(pubrel[:])
	}
	return nil
}

func (c *conn) onPubcomp(id uint16) error {
	f, sent := c.out.packetIDs.advance(id, awaitsPubcomp, awaitsPubcomp)
	if !sent {
		if f.delivery != nil {
			return violation("PUBCOMP for a message that has had no PUBREL")
		}
		return nil
	}
	defer c.out.packetIDs.remove(id) // not before its records are on their way out
	if c.backlog == nil {
		c.client.Ack(f.delivery)
		return nil
	}
	var tx core.Tx
	tx.Ack(f.delivery)
	tx.Delete(c.backlog.Table(), packetKey(releasedPrefix, id))
	return c.client.Submit(core.Request{Tx: &tx, NoWait: true})
}

// abandonExchanges settles the QoS 2 deliveries of a session that ends with its connection,
// so that no other client gets what this one has, or in a shared group may have.
func (c *conn) abandonExchanges() {
	for _, f := range c.out.packetIDs.takeAll() {
		if f.stage == awaitsPubcomp {
			c.client.Ack(f.delivery)
		} else if f.stage == awaitsPubrec && f.grouped {
			c.client.RejectBecause(f.delivery, "its session ended during the QoS 2 exchange")
		}
	}
	c.client.Flush()
}
