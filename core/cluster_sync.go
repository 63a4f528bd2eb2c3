package core

import (
	"errors"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"bridge/core/internal/journal"
	"bridge/core/internal/rpc"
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

func (conn *peerConn) newPendingSync(seq journal.Seq) pendingSync {
	d := pendingSync{conn: conn, seq: seq, round: conn.round.Load()}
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
		case <-conn.Context().Done():
			return
		}
		select {
		case <-time.After(syncInterval):
		case <-conn.Context().Done():
			return
		}
		next := conn.round.Add(1)
		if _, err := conn.sync(everything).Await(); err == nil {
			conn.settled.Store(next)
		}
	}
}

func (conn *peerConn) sync(seq journal.Seq) rpc.Call {
	return conn.Call(frameSync, func(w *binenc.Writer) { w.Uint(uint64(seq)) })
}

func (c *Client) notePendingSync(d pendingSync) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cluster.syncsNoted++
	d.serial = c.cluster.syncsNoted
	if i := slices.IndexFunc(c.cluster.pendingSyncs, func(other pendingSync) bool { return other.conn == d.conn }); i >= 0 {
		c.cluster.pendingSyncs[i] = pendingSync{d.conn, max(c.cluster.pendingSyncs[i].seq, d.seq), max(c.cluster.pendingSyncs[i].round, d.round), d.serial}
	} else {
		c.cluster.pendingSyncs = append(slices.DeleteFunc(c.cluster.pendingSyncs, pendingSync.settled), d)
	}
}

// syncElsewhere returns once the client has none of the pending syncs that it had.
func (c *Client) syncElsewhere() (err error) {
	c.mu.Lock()
	c.cluster.pendingSyncs = slices.DeleteFunc(c.cluster.pendingSyncs, pendingSync.settled)
	pending := slices.Clone(c.cluster.pendingSyncs)
	c.mu.Unlock()
	calls := make([]rpc.Call, len(pending))
	for i, d := range pending {
		calls[i] = d.conn.sync(d.seq)
	}
	for i, call := range calls {
		if _, failure := call.Await(); failure != nil {
			err = errors.Join(err, failure)
			continue
		}
		c.mu.Lock()
		c.cluster.pendingSyncs = slices.DeleteFunc(c.cluster.pendingSyncs, func(d pendingSync) bool { return d == pending[i] }) // unless it has grown since
		c.mu.Unlock()
	}
	return err
}

func (conn *peerConn) onSync(r *binenc.Reader, _ *binenc.Writer) error {
	store := conn.broker.store
	if store.Wait(conn.Context(), min(journal.Seq(r.Uint()), store.Latest())) != nil {
		return unreachableError(conn.broker.partition)
	}
	return r.Err()
}

// clientCluster is the cluster's part of a Client.
type clientCluster struct {
	proxy    *proxy        // set if the client stands for a consumer in another partition
	unsynced atomic.Uint32 // the partset.Set of its last persistent publishes, until they are known to be synced

	// Client.mu guards these.
	pendingSyncs []pendingSync
	syncsNoted   uint64 // how many there have ever been
}
