package core

import (
	"context"
	"encoding/json"
	"sync/atomic"

	"bridge/core/internal/definition"
	"bridge/internal/binenc"
)

// Definitions are copied to every partition through the outboxes, as declared rules are.

// definitionCopies counts this partition's changes, so that a request which has changed nothing waits for no other partition.
type definitionCopies struct{ written, arrived atomic.Int64 }

// define sends its request as JSON, because gob would not tell a key that is none from one that is unset.
func (cl *cluster) define(ctx context.Context, partition int, r *definitionRequest) (QueueStatus, error) {
	request, err := json.Marshal(r)
	if err != nil {
		return QueueStatus{}, err
	}
	return changeDefinition.askWithRetry(ctx, cl, partition, request)
}

// defineHere returns once every partition has the change.
func (cl *cluster) defineHere(from caller, request []byte) (QueueStatus, error) {
	var r definitionRequest
	if err := json.Unmarshal(request, &r); err != nil {
		return QueueStatus{}, err
	}
	status, err := cl.broker.defineHere(from, &r)
	written := cl.definitions.written.Load()
	if err != nil || written <= cl.definitions.arrived.Load() {
		return status, err
	}
	if err := cl.drainAll(from); err != nil {
		return status, err
	}
	cl.definitions.arrived.Store(written)
	return status, nil
}

func (cl *cluster) storeDefinitionLocked(c definition.Change, records []State) error {
	var w binenc.Writer
	w.Byte(byte(definitionRecord))
	w.Bytes(stateRecord("", c).Value)
	defer cl.definitions.written.Add(1)
	return cl.share(w.B, records...)
}

// copyDefinition takes in what storeDefinitionLocked sent.
func (b *Broker) copyDefinition(r *binenc.Reader, receipt State) error {
	c, err := definition.ParseChange(r.Bytes())
	if err != nil {
		return err
	}
	b.configureMu.Lock()
	defer b.configureMu.Unlock()
	changes, records := b.applyDefinitionLocked(c)
	b.store.Write(nil, append(records, receipt)...)
	return b.endUnboundLocked(changes)
}

// endExclusiveQueues deletes this partition's exclusive queues whose clients were on the peer, since nobody may be left to do so.
func (conn *peerConn) endExclusiveQueues() {
	b := conn.broker
	if b.stopping.Load() {
		return
	}
	for _, def := range b.exclusiveQueues(func(owner uint64) bool { return int(owner%uint64(b.partitions)) == conn.peer.number }) {
		if q := b.Queue(def.Name); q != nil && q.id == def.ID {
			q.Delete()
		}
	}
}

// A pullAnswer says whether a proxy has been given a message, and how many are left.
type pullAnswer struct {
	Taken bool
	Left  int64
}

// fetch has one message sent from the queue that m stands for, if that has any.
func (m *remoteQueue) fetch() (pullAnswer, error) { return pullProxy.over(m.conn, m.queue.id) }

func (cl *cluster) pullProxyHere(from caller, number uint64) (pullAnswer, error) {
	p := from.conn.proxy(number)
	if p == nil {
		return pullAnswer{}, from.conn.lost()
	}
	taken, err := p.consumer.Pull()
	p.client.awaitIdle(func(*sendQueue) {}) // The delivery arrives before the answer.
	return pullAnswer{taken, p.consumer.Left()}, err
}
