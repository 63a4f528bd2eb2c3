package core

import (
	"context"
	"encoding/json"
	"errors"
	"sync/atomic"

	"bridge/core/internal/definition"
	"bridge/core/internal/gather"
	"bridge/core/internal/record"
	"bridge/internal/binenc"
)

// Each partition has a copy of all definitions, so that a publish is routed where it arrives. One partition
// decides each change: a queue's own for that queue and the bindings to it, and the primary for the rest.
// The changes are copied through the outboxes, as declared rules are.

// definitionCopies counts this partition's changes, so that a request which has changed nothing waits for no other partition.
type definitionCopies struct{ written, arrived atomic.Int64 }

// define sends its request as JSON, because gob would not tell a key that is none from one that is unset.
func (cl *cluster) define(ctx context.Context, r *definition.Request) (QueueStatus, error) {
	partition := primary
	if queue := r.QueueName(); queue != "" {
		partition = cl.home(queue)
	}
	request, err := json.Marshal(r)
	if err != nil {
		return QueueStatus{}, err
	}
	return changeDefinition.askWithRetry(ctx, cl, partition, request)
}

// defineHere returns once every partition has the change.
func (cl *cluster) defineHere(from caller, request []byte) (QueueStatus, error) {
	var r definition.Request
	if err := json.Unmarshal(request, &r); err != nil {
		return QueueStatus{}, err
	}
	status, err := singleNode{cl.broker}.define(from, &r)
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
	w.Bytes(record.New("", c).Value)
	defer cl.definitions.written.Add(1)
	return cl.share(w.B, records...)
}

// copyDefinition takes in what storeDefinitionLocked sent.
func (b *Broker) copyDefinition(r *binenc.Reader, receipt State) error {
	c, err := definition.ParseChange(r.Bytes())
	if err != nil {
		return err
	}
	b.settings.Lock()
	defer b.settings.Unlock()
	return b.definitions.CopyLocked(c, func(records []State) error {
		b.store.Write(nil, append(records, receipt)...)
		return nil
	})
}

// hasQueueElsewhere asks for a queue that was made by its first use in another partition, and so has no definition yet.
func (c *Client) hasQueueElsewhere(name string) bool {
	if c.broker.IsHome(name) || QueueAddress(name).Check() != nil {
		return false
	}
	_, err := declaringClient{c}.Define(definition.Request{Existing: name})
	return !errors.Is(err, ErrNotFound)
}

// deleteExclusive may fail for another partition, because one that has lost this one deletes the queue by itself.
func (cl *cluster) deleteExclusive(def *definition.Queue) {
	b := cl.broker
	if b.IsHome(def.Name) {
		singleNode{b}.deleteExclusive(def)
		return
	}
	ctx, cancel := context.WithTimeout(b.tasks.Context(), gather.CloseTimeout)
	defer cancel()
	_, _ = cl.define(ctx, &definition.Request{Existing: def.Name, Remove: true, Client: def.Owner})
}

// endExclusiveQueues deletes this partition's exclusive queues whose clients were on the peer, since nobody may be left to do so.
func (conn *peerConn) endExclusiveQueues() {
	b := conn.broker
	if b.stopping.Load() {
		return
	}
	owned := b.definitions.OwnedByAny(func(owner uint64) bool { return int(owner%uint64(b.partitions)) == conn.peer.number })
	for _, def := range owned {
		singleNode{b}.deleteExclusive(def)
	}
}

// A pullAnswer says whether a proxy has been given a message, and how many are left.
type pullAnswer struct {
	Taken bool
	Left  int64
}

// take has one message sent from the queue that m stands for, if that has any.
func (m *remoteQueue) take() (*Delivery, error) {
	for {
		answer, err := pullProxy.over(m.conn, m.queue.id)
		if !answer.Taken {
			return nil, err
		}
		if d, err := m.consumer.takeReady(answer.Left); d != nil || err != nil {
			return d, err
		}
	}
}

func (cl *cluster) pullProxyHere(from caller, number uint64) (pullAnswer, error) {
	p := from.conn.proxy(number)
	if p == nil {
		return pullAnswer{}, from.conn.lost()
	}
	taken, err := p.consumer.Pull()
	p.client.sendQueue.AwaitIdle(p.client.wake, false) // The delivery arrives before the answer.
	return pullAnswer{taken, p.consumer.Left()}, err
}
