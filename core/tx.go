package core

import (
	"slices"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/journal"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
	"bridge/core/internal/subqueue"
	"bridge/core/internal/table"
)

// A Tx is a set of sends, settlements and state changes that take effect
// together or not at all, across a crash too. The zero Tx is empty. It is used once.
type Tx struct {
	sends       []send
	settlements []settlement
	removals    []removal
	edits       []table.Edit
	state       []State    // the core's own records
	replaces    *deadEntry // the message that a letter in sends stands for
	mode        admissionMode
	size        int64
	visible     bool // its one message needs no hiding until the sync
	whole       bool // even its one message must take effect everywhere or nowhere
	cluster     txCluster
}

type send struct {
	message  *Message
	queue    *Queue          // if set, the message goes there and nowhere else
	flags    entrylist.Flags // with a queue: how it enters
	rule     *policy.TopicRule
	pin      *pinning
	archives []*Queue    // with a queue: these keep the message too
	into     string      // or to the queue of this name
	part     *partTarget // or, once its routes have been followed, there

	audience *Audience // if set, the message goes to these consumers, and to queue if that is set
}

type removal struct {
	from    string
	id      uint64
	outcome outcome // acked or rejected
	detail  string  // for the dead letter
	lenient bool    // it is no error if the message has gone
	queue   *Queue  // once it is found
}

// findLocked returns the waiting entry. The queue is locked.
func (r *removal) findLocked() (subqueue.Class, entrylist.Entry, bool) {
	if r.queue == nil {
		return subqueue.Class{}, entrylist.Entry{}, false
	}
	return r.queue.waiting.Find(r.id)
}

func (tx *Tx) retains() bool {
	return slices.ContainsFunc(tx.sends, func(s send) bool { return s.message.Retain && !s.targeted() })
}

// diskCost returns about what the transaction's messages take on disk.
func (tx *Tx) diskCost() (bytes int64) {
	for _, s := range tx.sends {
		bytes += journal.DiskCost(message.SealedSize(s.message), 1)
	}
	return bytes
}

func (s *send) targeted() bool { return s.queue != nil || s.into != "" || s.audience != nil }

// stepOverhead is what each part of a transaction counts for besides its bytes.
const stepOverhead = 64

// NewTx returns a transaction that publishes messages.
func NewTx(messages ...*Message) *Tx {
	tx := new(Tx)
	for _, m := range messages {
		tx.Publish(m)
	}
	return tx
}

// reset empties a transaction that has had its outcome, and keeps the room for its sends and settlements.
func (tx *Tx) reset() {
	clear(tx.sends)
	clear(tx.settlements)
	*tx = Tx{sends: tx.sends[:0], settlements: tx.settlements[:0]}
}

// Publish adds a message for its address.
func (tx *Tx) Publish(m *Message) {
	tx.sends = append(tx.sends, send{message: m})
	tx.size += int64(m.Size()) + message.Overhead
}

// Enqueue adds a message for one named queue or backlog, whatever its address and the routes say.
// No permission is checked. A named queue is made on first use. If there is no such backlog, the commit fails with ErrNotFound.
// With Retain, the message is delivered from a backlog with that flag, and is not retained.
func (tx *Tx) Enqueue(queue string, m *Message) {
	tx.sends = append(tx.sends, send{message: m, into: queue})
	tx.size += int64(m.Size()) + message.Overhead
}

// Remove takes a waiting message out of a queue, where it counts as acked. The commit fails with
// ErrNotFound if it is no longer waiting. It is for Broker.Commit, and for one queue in each transaction.
//
// It makes the transaction a move: the commit fails with ErrFull where it would
// displace a message, and with ErrNoReceiver if what it sends would reach nobody.
func (tx *Tx) Remove(queue string, id uint64) {
	tx.mode = moving
	tx.removals = append(tx.removals, removal{from: queue, id: id})
	tx.size += stepOverhead
}

// Ack adds what Client.Ack does. If the consumer closes first, the message comes
// back, and a commit with sends fails with ErrNotFound.
func (tx *Tx) Ack(d *Delivery) { tx.settle(d, acked) }

// Requeue adds what Client.Requeue does.
func (tx *Tx) Requeue(d *Delivery) { tx.settle(d, requeued) }

// Reject adds what Client.Reject does.
func (tx *Tx) Reject(d *Delivery) { tx.settle(d, rejected) }

// RejectBecause adds what Client.RejectBecause does.
func (tx *Tx) RejectBecause(d *Delivery, why string) {
	tx.settlements = append(tx.settlements, settlement{delivery: d, outcome: rejected, detail: why})
	tx.size += stepOverhead + int64(len(why))
}

func (tx *Tx) settle(d *Delivery, o outcome) {
	tx.settlements = append(tx.settlements, settlement{delivery: d, outcome: o})
	tx.size += stepOverhead
}

// keepSettlementsOf leaves out the settlements that would change nothing, so that none seems to make room.
func (tx *Tx) keepSettlementsOf(c *Client) {
	if len(tx.settlements) == 0 {
		return
	}
	seen := make(map[*Delivery]bool)
	tx.settlements = slices.DeleteFunc(tx.settlements, func(s settlement) bool {
		repeated := seen[s.delivery]
		seen[s.delivery] = true
		return repeated || !c.holds(s.delivery)
	})
}

// Put adds what Table.Put does.
func (tx *Tx) Put(t *Table, key string, value []byte) {
	tx.edits = append(tx.edits, table.Edit{Table: t, Key: key, Value: append([]byte{}, value...)})
	tx.size += int64(len(key)+len(value)) + stepOverhead
}

// Delete adds what Table.Delete does.
func (tx *Tx) Delete(t *Table, key string) {
	tx.edits = append(tx.edits, table.Edit{Table: t, Key: key})
	tx.size += int64(len(key)) + stepOverhead
}
