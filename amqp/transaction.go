package amqp

import (
	"fmt"

	"bridge/amqp/internal/codec"
	"bridge/core"
)

// What a step costs in memory besides its text, so that empty ones are bounded too.
const (
	stagedMessageBytes    = 320
	stagedSettlementBytes = 32
)

// A transaction gathers steps until tx.commit. What it settles stays among the
// channel's unacked deliveries till then, so that the client can settle it anew after a rollback.
type transaction struct {
	messages    []*core.Message
	returns     [][]byte
	settlements []stagedSettlement
	bytes       int64
}

type stagedSettlement struct {
	tag    uint64
	action action
}

var errNotTransactional = raise(preconditionFailed, "channel is not transactional")

func (ch *channel) selectTransactions() error {
	if ch.confirms {
		return raise(preconditionFailed, "cannot switch from confirm to tx mode")
	}
	if ch.tx == nil {
		ch.tx = new(transaction)
	}
	ch.send(ch.method(codec.TxSelectOK))
	return nil
}

func (ch *channel) stagePublish(routed []*core.Message, returned []byte) error {
	bytes := len(returned)
	for _, m := range routed {
		bytes += stagedMessageBytes + len(m.Headers)*headerBytes + m.Size()
	}
	ch.tx.messages = append(ch.tx.messages, routed...)
	if returned != nil {
		ch.tx.returns = append(ch.tx.returns, returned)
	}
	return ch.charge(int64(bytes))
}

// charge bounds the open transactions of the connection, and those of all connections.
func (ch *channel) charge(bytes int64) error {
	ch.tx.bytes += bytes
	all, limits := ch.countStaged(bytes), ch.server.broker.Limits()
	var err error
	switch {
	case limits.TransactionSize > 0 && ch.transactionBytes > limits.TransactionSize:
		err = fmt.Errorf("%w: the open transactions hold %d bytes, and limits.transaction_size is %d", core.ErrTooLarge, ch.transactionBytes, limits.TransactionSize)
	case limits.Memory > 0 && all > limits.Memory/4:
		err = fmt.Errorf("%w: all clients' open transactions hold %d bytes, and may take a quarter of limits.memory, which is %d", core.ErrFull, all, limits.Memory)
	}
	if err != nil {
		ch.rollBack()
	}
	return err
}

// countStaged adds to what the connection's open transactions hold, and returns what those of all connections do.
func (c *connection) countStaged(bytes int64) int64 {
	c.transactionBytes += bytes
	c.server.broker.CountMemory(bytes)
	return c.server.transactionBytes.Add(bytes)
}

// nextTransaction returns the open one, and opens another.
func (ch *channel) nextTransaction() transaction {
	t := *ch.tx
	*ch.tx = transaction{}
	ch.countStaged(-t.bytes)
	return t
}

func (ch *channel) commit() error {
	if ch.tx == nil {
		return errNotTransactional
	}
	t := ch.nextTransaction()
	tx := core.NewTx(t.messages...)
	ch.mu.Lock()
	for _, s := range t.settlements {
		s.action(tx, ch.unacked.Take(s.tag))
	}
	ch.mu.Unlock()
	for _, frames := range t.returns {
		if err := ch.sendBack(frames); err != nil {
			return err
		}
	}
	return ch.client.Submit(core.Request{Tx: tx, Answers: true, Data: ch.method(codec.TxCommitOK).End(), Done: ch.finishCommit})
}

func (ch *channel) finishCommit(r core.Request, outcome error) (answer []byte, end error) {
	switch {
	case outcome != nil:
		return ch.refuse(codec.TxCommit, outcome)
	case ch.closed.Load():
		return nil, nil
	}
	return r.Data, nil
}

func (ch *channel) abort() error {
	if ch.tx == nil {
		return errNotTransactional
	}
	ch.rollBack()
	ch.send(ch.method(codec.TxRollbackOK))
	return nil
}

func (ch *channel) rollBack() {
	if ch.tx == nil {
		return
	}
	t := ch.nextTransaction()
	ch.mu.Lock()
	defer ch.mu.Unlock()
	for _, s := range t.settlements {
		ch.unacked.Find(s.tag).Value = unstaged
	}
}
