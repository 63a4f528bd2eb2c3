package roster

import (
	"context"
	"iter"
	"slices"

	"bridge/core/internal/blocking"
	"bridge/core/internal/fault"
	"bridge/core/internal/listing"
	"bridge/core/operator"
	"bridge/internal/prefetch"
)

// This file answers operators.

// mostListedFilters bounds a ClientStatus, since one client may have 200,000 subscriptions.
const mostListedFilters = 100

func (c *Conn) status() operator.ClientStatus {
	s := operator.ClientStatus{
		Info: c.Info, ID: c.ID, Since: c.roster.opened.Add(c.since), Blocked: c.Block.Active(),
		Received: c.received.Load(), Sent: c.sent.Load(),
	}
	if t := c.troubles.Load(); t != nil {
		s.Dropped, s.Refused, s.LastRefusal = t.dropped.Load(), t.refused.Load(), blocking.Describe(t.lastRefusal.Load())
	}
	if s.Blocked {
		s.BlockedBy = c.Block.Cause()
	}
	unacked, filters := c.owner.Holdings()
	slices.Sort(filters)
	s.Unacked, s.Subscriptions, s.Filters = unacked, len(filters), slices.Clone(filters[:min(len(filters), mostListedFilters)])
	return s
}

// FindClients implements operator.Clients.
func (r *Roster) FindClients(query operator.ClientQuery) operator.Page[operator.ClientStatus] {
	type entry = listing.Entry[uint64, *Conn]
	warm := func(e entry) { prefetch.Value(e.Value) }
	wanted := func(e entry) bool { return query.Finds(e.Key, &e.Value.Info, e.Value.Block.Active()) }
	from := func(id uint64) iter.Seq[entry] {
		return listing.Select(listing.Ascend(&r.mu, &r.conns, id), warm, func(entry) bool { return true }, wanted)
	}
	page := listing.Take(query.Cursor, from, func(e entry) uint64 { return e.Key })
	return listing.Map(page, func(e entry) operator.ClientStatus { return e.Value.status() })
}

// Kick implements operator.Clients.
func (r *Roster) Kick(_ context.Context, id uint64) (bool, error) {
	r.mu.Lock()
	c, _ := r.conns.Get(id)
	r.mu.Unlock()
	if c == nil || c.Info.Hidden {
		return false, nil
	}
	c.Evict(fault.ErrKicked)
	return true, nil
}

// CountListed returns the number of clients that are not hidden.
func (r *Roster) CountListed() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.countListedLocked()
}

func (r *Roster) countListedLocked() (n int64) {
	for _, t := range r.traffic {
		n += t.clients.Load()
	}
	return n
}

// ReadStats enters the figures of the clients.
func (r *Roster) ReadStats(s *operator.Stats) {
	s.Refused = r.refused.Load()
	s.Blocked, s.Blockages = r.blocked.Summary()
	r.mu.Lock()
	defer r.mu.Unlock()
	for protocol, t := range r.traffic {
		s.Protocols[protocol] = operator.Traffic{
			Clients: t.clients.Load(), Received: t.received.Load(), ReceivedBytes: t.receivedBytes.Load(), Sent: t.sent.Load(), SentBytes: t.sentBytes.Load(),
		}
	}
}
