package core

import (
	"errors"
	"math"
	"slices"
	"time"

	"bridge/core/internal/journal"
	"bridge/internal/binenc"
)

// A pendingSync is a sync in another partition that a client's next confirmation must wait for.
// As with a commit, it is the writer that waits, so the client's next publishes need not.
type pendingSync struct {
	conn   *peerConn
	seq    journal.Seq
	round  uint64 // of the connection's settling
	serial uint64 // rises each time that the pending sync grows
}

// everything stands for the commit that covers all that was sent over a connection before.
const everything = journal.Seq(math.MaxUint64)

// syncInterval is how long a connection lets pending syncs gather before it asks for their sync by itself.
const syncInterval = 4 * journal.LazyCommit

func (conn *peerConn) newPendingSync(owed journal.Seq) pendingSync {
	d := pendingSync{conn: conn, seq: owed, round: conn.round.Load()}
	select {
	case conn.syncWanted <- struct{}{}:
	default:
	}
	return d
}

func (d pendingSync) settled() bool { return d.round < d.conn.settled.Load() }

// syncPeriodically keeps those that no confirmation has asked about from failing one long after, when the connection has ended.
func (conn *peerConn) syncPeriodically() {
	for {
		select {
		case <-conn.syncWanted:
		case <-conn.ctx.Done():
			return
		}
		select {
		case <-time.After(syncInterval):
		case <-conn.ctx.Done():
			return
		}
		next := conn.round.Add(1)
		if _, err := conn.sync(everything).await(); err == nil {
			conn.settled.Store(next)
		}
	}
}

func (conn *peerConn) sync(owed journal.Seq) call {
	return conn.call(frameSync, func(w *binenc.Writer) { w.Uint(uint64(owed)) })
}

func (c *Client) notePendingSync(d pendingSync) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.syncsNoted++
	d.serial = c.syncsNoted
	if i := slices.IndexFunc(c.pendingSyncs, func(other pendingSync) bool { return other.conn == d.conn }); i >= 0 {
		c.pendingSyncs[i] = pendingSync{d.conn, max(c.pendingSyncs[i].seq, d.seq), max(c.pendingSyncs[i].round, d.round), d.serial}
	} else {
		c.pendingSyncs = append(slices.DeleteFunc(c.pendingSyncs, pendingSync.settled), d)
	}
}

// syncElsewhere returns once the client has none of the pending syncs that it had.
func (c *Client) syncElsewhere() (err error) {
	c.mu.Lock()
	c.pendingSyncs = slices.DeleteFunc(c.pendingSyncs, pendingSync.settled)
	debts := slices.Clone(c.pendingSyncs)
	c.mu.Unlock()
	calls := make([]call, len(debts))
	for i, d := range debts {
		calls[i] = d.conn.sync(d.seq)
	}
	for i, call := range calls {
		if _, failure := call.await(); failure != nil {
			err = errors.Join(err, failure)
			continue
		}
		c.mu.Lock()
		c.pendingSyncs = slices.DeleteFunc(c.pendingSyncs, func(d pendingSync) bool { return d == debts[i] }) // unless it has grown since
		c.mu.Unlock()
	}
	return err
}

func (conn *peerConn) onSync(r *binenc.Reader, _ *binenc.Writer) error {
	store := conn.broker.store
	if store.Wait(conn.ctx, min(journal.Seq(r.Uint()), store.Latest())) != nil {
		return unreachableError(conn.broker.partition)
	}
	return r.Err()
}
