package stomp

import (
	"fmt"

	"bridge/core"
	"bridge/internal/stompframe"
)

// What a step costs in memory besides its text, so that empty ones are bounded too.
const (
	stagedMessageBytes    = 256
	stagedHeaderBytes     = 32
	stagedSettlementBytes = 32
)

// A transaction gathers steps until COMMIT. Its acks stay unacked till
// then, so that after an ABORT the client can settle them anew.
type transaction struct {
	messages    []*core.Message
	settlements []settlement // each holds its subscription open
	bytes       int64
}

func (c *connection) begin(f *stompframe.Frame) error {
	name, err := required(f, "transaction")
	if err != nil {
		return err
	}
	if err := checkName("transaction", string(name)); err != nil {
		return err
	}
	if c.transactions[string(name)] != nil {
		return fmt.Errorf("%w BEGIN: transaction %.80q is open already", core.ErrInvalid, name)
	}
	if limit := c.server.broker.Limits().Transactions; limit > 0 && int64(len(c.transactions)) >= limit {
		return fmt.Errorf("%w: limits.transactions is %d", core.ErrFull, limit)
	}
	if c.transactions == nil {
		c.transactions = map[string]*transaction{}
	}
	c.transactions[string(name)] = &transaction{}
	return nil
}

// transactionOf returns the transaction that f names, or nil if it names none.
func (c *connection) transactionOf(f *stompframe.Frame) (*transaction, error) {
	name, ok := f.Lookup("transaction")
	t := c.transactions[string(name)] // none has an empty name
	if ok && t == nil {
		return nil, fmt.Errorf("%w %v: transaction %.80q is not open", core.ErrInvalid, f.Command, name)
	}
	return t, nil
}

func (c *connection) stage(t *transaction, messages []*core.Message) error {
	for _, m := range messages {
		// COMMIT asks again, but an error here points at the SEND. An exchange has asked already.
		if err := c.server.broker.Authorize(c.user, core.ActionPublish, m.To); err != nil && m.Via == nil {
			return err
		}
		if err := c.charge(t, int64(stagedMessageBytes+len(m.Headers)*stagedHeaderBytes+m.Size())); err != nil {
			return err
		}
	}
	t.messages = append(t.messages, messages...)
	return nil
}

func (c *connection) stageSettlement(t *transaction, s settlement) error {
	s.id, s.of = c.unacked.reserve(s.id, s.of)
	if s.of == nil {
		return nil
	}
	s.of.hold()
	s.of.widen(c.unacked.reserved(s.of))
	t.settlements = append(t.settlements, s)
	return c.charge(t, stagedSettlementBytes+int64(len(s.reason)))
}

// charge bounds the open transactions of the connection, and those of all connections.
func (c *connection) charge(t *transaction, bytes int64) error {
	t.bytes += bytes
	all, limits := c.countStaged(bytes), c.server.broker.Limits()
	switch {
	case limits.TransactionSize > 0 && c.transactionBytes > limits.TransactionSize:
		return fmt.Errorf("%w: the open transactions hold %d bytes, and limits.transaction_size is %d", core.ErrTooLarge, c.transactionBytes, limits.TransactionSize)
	case limits.Memory > 0 && all > limits.Memory/4:
		return fmt.Errorf("%w: all clients' open transactions hold %d bytes, and may take a quarter of limits.memory, which is %d", core.ErrFull, all, limits.Memory)
	}
	return nil
}

// countStaged adds to what the connection's open transactions hold, and returns what those of all connections do.
func (c *connection) countStaged(bytes int64) int64 {
	c.transactionBytes += bytes
	c.server.broker.CountMemory(bytes)
	return c.server.transactionBytes.Add(bytes)
}

func (c *connection) commit(f *stompframe.Frame) error {
	t, err := c.endTransaction(f)
	if err != nil {
		return err
	}
	tx := core.NewTx(t.messages...)
	for _, s := range t.settlements {
		c.settle(tx, s)
	}
	done := func(r core.Request, outcome error) ([]byte, error) {
		t.release()
		return c.submitted(r, outcome)
	}
	return c.submit(f, nil, tx, done)
}

func (c *connection) abort(f *stompframe.Frame) error {
	t, err := c.endTransaction(f)
	if err == nil {
		t.release()
	}
	return err
}

func (c *connection) endTransaction(f *stompframe.Frame) (*transaction, error) {
	name, err := required(f, "transaction")
	if err != nil {
		return nil, err
	}
	t, err := c.transactionOf(f)
	if err != nil {
		return nil, err
	}
	delete(c.transactions, string(name))
	c.countStaged(-t.bytes)
	return t, nil
}

func (t *transaction) release() {
	for _, s := range t.settlements {
		s.of.release()
	}
}
