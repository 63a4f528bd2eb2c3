package core

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"bridge/core/internal/journal"
	"bridge/core/internal/partset"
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
	return pendingSync{conn: conn, seq: seq, round: conn.round.Load()}
}

func (d pendingSync) settled() bool {
	return uint64(d.seq) <= d.conn.synced.Load() || d.round < d.conn.settled.Load()
}

// oweSync tells the peer once a commit is synced, in one frame for all its clients that wait for that.
func (conn *peerConn) oweSync(seq journal.Seq) {
	if seq <= conn.owed {
		return
	}
	conn.owed = seq
	conn.unreported.Add(1)
	if report := (syncReport{conn, seq}); !conn.broker.store.Notify(seq, report) {
		report.Synced()
	}
}

// A syncReport is a journal.Waiter.
type syncReport struct {
	conn *peerConn
	seq  journal.Seq
}

func (r syncReport) Synced() {
	defer r.conn.unreported.Add(-1)
	if b := r.conn.broker; b.store.IsSynced(r.seq) {
		r.conn.Send(frameSynced, uint64(r.seq), nil)
	} else {
		r.conn.End(cmp.Or(b.Err(), ErrStopping))
	}
}

func (conn *peerConn) onSynced(seq journal.Seq) {
	conn.synced.Store(max(conn.synced.Load(), uint64(seq)))
	conn.syncedMore.Fire()
}

// begin asks for the sync unless the peer reports it unasked, and returns a function that waits for it.
func (d pendingSync) begin() (await func() error) {
	if d.seq != everything {
		return d.awaitReport
	}
	call := d.conn.Call(frameSync, nil)
	return func() error {
		_, err := call.Await()
		return err
	}
}

func (d pendingSync) awaitReport() error {
	for {
		more, ended := d.conn.syncedMore.Next(), d.conn.Ended()
		if d.settled() {
			return nil
		}
		if ended {
			return d.conn.lost()
		}
		select {
		case <-more:
		case <-d.conn.Context().Done():
		}
	}
}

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
		if _, err := conn.Call(frameSync, nil).Await(); err == nil {
			conn.settled.Store(next)
		}
	}
}

func (c *Client) notePendingSync(d pendingSync) {
	c.mu.Lock()
	defer c.mu.Unlock()
	d.serial = c.cluster.syncsNoted.Add(1)
	c.cluster.pendingSyncs = slices.DeleteFunc(c.cluster.pendingSyncs, pendingSync.settled)
	if i := slices.IndexFunc(c.cluster.pendingSyncs, func(other pendingSync) bool { return other.conn == d.conn }); i >= 0 {
		old := c.cluster.pendingSyncs[i]
		d.seq, d.round = max(old.seq, d.seq), max(old.round, d.round)
		c.cluster.pendingSyncs[i] = d
	} else {
		c.cluster.pendingSyncs = append(c.cluster.pendingSyncs, d)
	}
	if d.seq == everything {
		select {
		case d.conn.syncWanted <- struct{}{}:
		default:
		}
	}
}

// syncsElsewhere reports whether the client's confirmations may have to wait for other partitions.
func (c *Client) syncsElsewhere() bool { return c.forwards() && c.cluster.syncsNoted.Load() > 0 }

// syncElsewhere returns once the client has none of the pending syncs that it had.
func (c *Client) syncElsewhere() (err error) {
	if !c.syncsElsewhere() {
		return nil
	}
	c.mu.Lock()
	c.cluster.pendingSyncs = slices.DeleteFunc(c.cluster.pendingSyncs, pendingSync.settled)
	pending := slices.Clone(c.cluster.pendingSyncs)
	c.mu.Unlock()
	waits := make([]func() error, len(pending))
	for i, d := range pending {
		waits[i] = d.begin()
	}
	for i, await := range waits {
		if failure := await(); failure != nil {
			err = errors.Join(err, failure)
			continue
		}
		c.mu.Lock()
		c.cluster.pendingSyncs = slices.DeleteFunc(c.cluster.pendingSyncs, func(d pendingSync) bool { return d == pending[i] }) // unless it has grown since
		c.mu.Unlock()
	}
	return err
}

func (conn *peerConn) onSync(*binenc.Reader, *binenc.Writer) error {
	if conn.broker.store.Sync(conn.Context()) != nil {
		return unreachableError(conn.broker.partition)
	}
	return nil
}

// clientCluster is the cluster's part of a Client.
type clientCluster struct {
	proxy        *proxy
	unsynced     atomic.Uint32 // a partset.Set
	sentOneWay   atomic.Uint32 // the partset.Set to which it has sent messages one way
	syncsNoted   atomic.Uint64 // how many pending syncs there have ever been
	pendingSyncs []pendingSync // Client.mu guards it
}

// newClientPart returns nil for the nil cluster of a single node.
func (cl *cluster) newClientPart() *clientCluster {
	if cl == nil {
		return nil
	}
	return new(clientCluster)
}

// unsynced returns the partitions of the client's last persistent publishes, until they are known to be synced.
func (c *Client) unsynced() partset.Set {
	if c.cluster == nil {
		return 0
	}
	return partset.Set(c.cluster.unsynced.Load())
}

// proxy returns nil unless the client stands for a consumer in another partition.
func (c *Client) proxy() *proxy {
	if c.cluster == nil {
		return nil
	}
	return c.cluster.proxy
}

// awaitElsewhere is await for what went to other partitions.
func (w *writer) awaitElsewhere() {
	if w.broken {
		return
	}
	w.flush()
	if err := w.client.syncElsewhere(); err != nil {
		w.fail(err)
	}
}
