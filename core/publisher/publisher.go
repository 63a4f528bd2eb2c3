// Package publisher turns a publish to an exchange into ordinary messages for
// queues and topics. Those go into one transaction, like any others.
package publisher

import (
	"sync/atomic"

	"bridge/core"
	"bridge/core/internal/definition"
)

// A Publisher routes one client's messages through exchanges. One goroutine uses it.
type Publisher struct {
	client   *core.Client
	router   *definition.Router
	targets  []definition.Target // of the last messages
	messages []*core.Message
}

// New returns a publisher for a client.
func New(c *core.Client) *Publisher { return &Publisher{client: c, router: c.Declarer().NewRouter()} }

// Route returns a message for each queue and topic that m.Via's exchange and keys lead to. The first is m
// itself. Blind are further keys, which the receivers do not learn. The slice is valid until the next call.
//
// It fails with ErrNotFound if there is no such exchange, and with ErrDenied if the client may not publish to it.
func (p *Publisher) Route(m *core.Message, blind []string) ([]*core.Message, error) {
	targets, err := p.router.Route(m, blind)
	if err != nil {
		return nil, err
	}
	p.targets = targets
	clear(p.messages)
	p.messages = p.messages[:0]
	for i, target := range p.targets {
		next := m
		if i > 0 {
			next = m.Copy()
			next.AsSent = m.AsSent
		}
		target.Ready(next)
		p.messages = append(p.messages, next)
	}
	return p.messages, p.client.Err()
}

// Submit is Client.Submit for the messages that Route has just returned, if any. They take effect
// together, except that a queue whose terms say so refuses only its own. Done then gets that refusal.
func (p *Publisher) Submit(routed []*core.Message, r core.Request) error {
	if len(routed) == 1 {
		r.Message = routed[0]
		return p.client.Submit(r)
	}
	var together []*core.Message
	var refused atomic.Pointer[refusedCopy]
	for i, m := range routed {
		if def := p.targets[i].Definition; def == nil || !def.RefusesAlone() {
			together = append(together, m)
			continue
		}
		err := p.client.Submit(core.Request{Message: m, Done: func(_ core.Request, outcome error) ([]byte, error) {
			if outcome != nil {
				refused.CompareAndSwap(nil, &refusedCopy{m, outcome})
			}
			return nil, nil
		}})
		if err != nil {
			return err
		}
	}
	done := r.Done
	r.Tx = core.NewTx(together...)
	r.Done = func(r core.Request, outcome error) ([]byte, error) {
		if first := refused.Load(); first != nil && outcome == nil {
			r.Message, outcome = first.message, first.why
		}
		return done(r, outcome)
	}
	return p.client.Submit(r)
}

type refusedCopy struct {
	message *core.Message
	why     error
}

// Discard counts a message that Route has found no way for, and that its sender does not want back.
func (p *Publisher) Discard() { p.router.Discard() }
