package stomp

import (
	"fmt"
	"slices"
	"strings"

	"bridge/core"
	"bridge/internal/stompframe"
	"bridge/mapping"
)

// maxDestinations bounds a composite destination.
const maxDestinations = 1000

// A sendTarget is a destination header, resolved. Most connections send to the same one again and again.
type sendTarget struct {
	text      string
	addresses []core.Address
}

func (c *connection) send(f *stompframe.Frame) error {
	to, err := c.destinationsOf(f)
	if err != nil {
		return err
	}
	m, err := c.unpack(f, to[0])
	if err != nil {
		return err
	}
	if len(m.Headers) > 0 {
		if err := c.declare(f, to...); err != nil {
			return err
		}
	}
	t, err := c.transactionOf(f)
	if err != nil {
		return err
	}
	if t == nil && len(to) == 1 && !strings.HasPrefix(c.leave(to[0]).Name, exchangeTopics) {
		return c.submit(f, m, nil, c.done)
	}
	var copies []*core.Message
	for _, address := range to {
		next := m.Copy()
		next.To = address
		if copies, err = c.appendRouted(copies, next); err != nil {
			return err
		}
	}
	if t == nil {
		return c.submit(f, nil, core.NewTx(copies...), c.done)
	}
	if err := c.stage(t, copies); err != nil {
		return err
	}
	c.confirm(f)
	return nil
}

func (c *connection) destinationsOf(f *stompframe.Frame) ([]core.Address, error) {
	text, err := required(f, "destination")
	if err != nil {
		return nil, err
	}
	if string(text) == c.lastSend.text && len(text) > 0 {
		return c.lastSend.addresses, nil
	}
	target := sendTarget{text: string(text), addresses: c.lastSend.addresses[:0]}
	target.addresses, err = c.resolve(target.addresses, target.text, parseTarget)
	c.lastSend = target
	return target.addresses, err
}

func parseTarget(destination string) (core.Address, error) {
	return mapping.ParseDestination(exchangeAsTopic(destination, false))
}

// resolve appends the distinct addresses in a list of destinations.
func (c *connection) resolve(addresses []core.Address, list string, parse func(string) (core.Address, error)) ([]core.Address, error) {
	commas := strings.Count(list, ",")
	if commas >= maxDestinations {
		return nil, fmt.Errorf("%w: a composite destination may have %d parts", core.ErrTooLarge, maxDestinations)
	}
	for destination := range strings.SplitSeq(list, ",") {
		if commas > 0 || strings.HasPrefix(destination, " ") { // padded, it would pass for a queue's bare name
			destination = strings.TrimSpace(destination)
		}
		var address core.Address
		var err error
		if isTemporary(destination) {
			address, err = c.temporaryAddress(destination)
		} else {
			address, err = parse(destination)
			address = c.enter(address)
		}
		if err != nil {
			return nil, err
		}
		if !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	return addresses, nil
}

func (c *connection) unpack(f *stompframe.Frame, to core.Address) (*core.Message, error) {
	m, err := c.unpacker.Unpack(f, to)
	if err != nil {
		return nil, err
	}
	m.Origin, m.ReplyTo = c.origin, c.enter(m.ReplyTo)
	// The unpacker leaves a reply-to that it cannot read among the headers.
	name, unread := m.Header("reply-to")
	if !unread {
		return m, nil
	}
	m.Headers = slices.DeleteFunc(m.Headers, func(h core.Header) bool { return h.Name == "reply-to" })
	if isTemporary(name) {
		m.ReplyTo, err = c.expectReplies(name)
	} else {
		m.ReplyTo, err = parseTarget(f.Get("reply-to"))
		m.ReplyTo = c.enter(m.ReplyTo)
	}
	if err != nil {
		return nil, fmt.Errorf("header reply-to: %w", err)
	}
	return m, nil
}

// submit hands the core a message or a transaction, with the RECEIPT that f asks for.
func (c *connection) submit(f *stompframe.Frame, m *core.Message, tx *core.Tx, done func(core.Request, error) ([]byte, error)) error {
	id, ok := f.Lookup("receipt")
	if !ok {
		return c.client.Submit(core.Request{Message: m, Tx: tx, Quiet: tx == nil, Done: done})
	}
	c.scratch = appendReceipt(c.scratch[:0], c.version, id)
	return c.client.Submit(core.Request{Message: m, Tx: tx, Answers: true, Data: c.scratch, Done: done})
}

// submitted is the Done of every request. STOMP can refuse one only by ending the connection.
func (c *connection) submitted(r core.Request, outcome error) (answer []byte, end error) {
	if outcome == nil {
		return r.Data, nil
	}
	refused := outcome
	if r.Answers {
		refused = &refusal{outcome, receiptHeader(r.Data)}
	}
	c.refused.CompareAndSwap(nil, &refused)
	return nil, refused
}
