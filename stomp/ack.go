package stomp

import (
	"bytes"
	"fmt"
	"strconv"

	"bridge/core"
	"bridge/internal/stompframe"
)

// An ackMode is a subscription's ack header.
type ackMode uint8

const (
	ackAuto ackMode = iota
	ackCumulative
	ackIndividual
)

func parseAckMode(text string) (ackMode, error) {
	switch text {
	case "", "auto":
		return ackAuto, nil
	case "client":
		return ackCumulative, nil
	case "client-individual":
		return ackIndividual, nil
	}
	return 0, fmt.Errorf("%w ack %.40q: write auto, client or client-individual", core.ErrInvalid, text)
}

// A settler is a client, which settles at once, or a transaction.
type settler interface {
	Ack(*core.Delivery)
	Requeue(*core.Delivery)
	RejectBecause(d *core.Delivery, why string)
}

// An ackAction is the method of a settler that an ACK or a NACK stands for.
type ackAction func(settler, *core.Delivery)

// A settlement is an ACK or a NACK.
type settlement struct {
	id     ackID
	of     *subscription // nil if the frame did not say
	action ackAction     // nil rejects
	reason string        // the client's own words for that
}

// acknowledge ignores an ack that names no unacked delivery of this connection.
func (c *connection) acknowledge(f *stompframe.Frame) error {
	text, ok := f.Lookup("id")
	if !ok || c.version < stompframe.V12 {
		if messageID, named := f.Lookup("message-id"); named {
			text, ok = messageID, true
		}
	}
	if !ok {
		return fmt.Errorf("%w %v: it needs an id header in STOMP 1.2, and message-id before", core.ErrInvalid, f.Command)
	}
	t, err := c.transactionOf(f)
	if err != nil {
		return err
	}
	s := settlement{id: parseAckID(text), action: c.actionOf(f)}
	if s.action == nil {
		reason, _ := f.Lookup("reason")
		s.reason = string(reason)
	}
	if name, ok := f.Lookup("subscription"); ok && len(name) > 0 && s.id.serial == 0 {
		s.of = c.unacked.holder(s.id, c.subscriptions[string(name)])
		if s.of == nil {
			return nil
		}
	}
	if t != nil {
		return c.stageSettlement(t, s)
	}
	c.settle(c.client, s)
	return nil
}

func (c *connection) actionOf(f *stompframe.Frame) ackAction {
	if f.Command == stompframe.Ack {
		return settler.Ack
	}
	if requeue, said := flag(f, "requeue"); requeue || !said && !c.server.options.Load().NackDead {
		return settler.Requeue
	}
	return nil
}

func (c *connection) settle(by settler, s settlement) {
	c.settling, s.of = c.unacked.take(c.settling[:0], s.id, s.of)
	if s.of != nil && s.of.widened > 0 {
		s.of.widen(c.unacked.reserved(s.of))
	}
	for _, d := range c.settling {
		if s.action != nil {
			s.action(by, d)
		} else {
			by.RejectBecause(d, s.reason)
		}
	}
	clear(c.settling)
}

// appendAckID writes MESSAGE-SERIAL. It holds no colon, which 1.0 clients would have to leave unescaped.
func appendAckID(b []byte, id ackID) []byte {
	return strconv.AppendUint(append(strconv.AppendUint(b, id.message, 10), '-'), id.serial, 10)
}

// parseAckID also reads a bare message-id. Anything else gives an id that no delivery has.
func parseAckID(text []byte) ackID {
	first, second, hasSerial := bytes.Cut(text, []byte{'-'})
	message, _ := stompframe.ParseNumber(first)
	serial, _ := stompframe.ParseNumber(second)
	if hasSerial && serial == 0 {
		return ackID{}
	}
	return ackID{uint64(message), uint64(serial)}
}
