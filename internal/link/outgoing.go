package link

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	"bridge/core"
)

// An outgoing is a message from the backlog, ready to be written.
type outgoing struct {
	delivery  *core.Delivery
	id        uint64
	from, to  core.Address // here and there
	origin    string
	published core.Instant
	size      int
	looped    bool // it has crossed this link before, and is not to be sent
	empty     bool // its format gave nothing, so likewise

	frame        []byte // until it is written
	packetID     uint16
	qos          byte
	echo         string        // its messageDigest, if the remote will send it back unmarked
	retained     *core.Message // the local message, if its mapping passes it on as retained
	retainedBody []byte        // what the remote then retains
	stale        bool          // it is retained, but goes without the flag

	sent  time.Time
	alone bool
	ping  uint64 // at QoS 0, the one whose answer confirms it; 0 until that is sent
}

// prepare runs on the core's writer, so it reads only what never changes.
func (s *session) prepare(d *core.Delivery) (*outgoing, error) {
	local := d.Message()
	o := &outgoing{delivery: d, id: d.ID(), from: local.To, origin: local.Origin, published: local.Time, size: local.Size()}
	to, r, err := s.out.carrier(local)
	if err != nil {
		return nil, err
	}
	m, err := s.reshape(r, local)
	if m == nil {
		o.empty = true
		return o, err
	}
	m.To, m.Deadline, m.ReplyTo, m.Retain = to, d.Deadline(), s.in.replyTo(m.ReplyTo), false
	if (d.Retained() || local.Retain) && r.retain && !to.Queue && !local.To.Queue {
		o.retained, o.stale = local, d.Redelivered() && s.superseded(local)
		m.Retain, o.retainedBody = !o.stale, m.Body
	}
	if err := s.stamp(m, to); errors.Is(err, errLoop) && !local.To.Queue {
		o.looped = true
		return o, nil
	} else if err != nil {
		return nil, err // a queue's message has no other copy, so it goes to the dead store
	}
	if _, comesBack := s.in.find(to); comesBack && s.conn.echoes {
		o.echo = messageDigest(m)
	}
	o.to, o.qos = to, min(r.qos, s.conn.maxQoS)
	o.packetID = uint16(s.prepared.Add(1)%(requestID-1)) + 1
	o.frame, err = s.conn.publish(o.packetID, m, o.qos)
	return o, err
}

// superseded reports whether m's topic retains something else by now. That may
// have reached the remote while m was being refused, and m must not undo it.
func (s *session) superseded(m *core.Message) bool {
	current, err := retainedOn(s.broker, m.To)
	return err == nil && !bytes.Equal(current.Body, m.Body)
}

// offerTo returns what takes the deliveries of one round. The window keeps the channel from filling.
func (s *session) offerTo(offered chan<- *outgoing) func(*core.Delivery) error {
	return func(d *core.Delivery) error {
		o, err := s.prepare(d)
		if err != nil {
			s.refused.Add(1)
			s.report("link cannot send a message", fmt.Errorf("sending %.100q: %w", d.Message().To, err))
			return err
		}
		offered <- o
		return nil
	}
}
