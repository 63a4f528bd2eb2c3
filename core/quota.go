package core

import (
	"context"
	"fmt"

	"bridge/core/internal/policy"
	"bridge/core/internal/quota"
)

// A userQuota is what one user who has limits uses of them. Broker.clientsMu guards its connections.
type userQuota = quota.Quota[*Client]

func limitsOf(r *policy.Rules, info ClientInfo) UserLimits {
	if r.Permissions == nil || info.Trusted || info.Hidden {
		return UserLimits{}
	}
	return r.Permissions.Limits(info.Identity)
}

// setQuotaLocked makes the client count against q, which may be nil. Broker.clientsMu is held.
func (c *Client) setQuotaLocked(q *userQuota) {
	if old := c.quota.Swap(q); old != nil {
		delete(old.Connections, c)
	}
	if q != nil {
		q.Connections[c] = struct{}{}
	}
}

// renewQuota applies limits that may have changed.
func (c *Client) renewQuota(rules *policy.Rules) {
	b, limits := c.broker, limitsOf(rules, c.info)
	b.clientsMu.Lock()
	defer b.clientsMu.Unlock()
	if _, connected := b.clients.Get(c.id); connected {
		c.setQuotaLocked(b.quotas.Get(c.info.Identity.Name, limits))
	}
}

// countConnectionsLocked counts the user's connections that would remain beside a new one.
func (b *Broker) countConnectionsLocked(arriving ClientInfo) (n int64) {
	for c := range b.quotas.Connections(arriving.Identity.Name) {
		replaced := arriving.Replaces && c.info.Protocol == arriving.Protocol && c.info.Name == arriving.Name
		if !replaced && !c.evicted.Load() {
			n++
		}
	}
	return n
}

// takeQuotaLocked admits the client under its user's limits. Broker.clientsMu is held.
func (c *Client) takeQuotaLocked(rules *policy.Rules, elsewhere int64) error {
	b, limits := c.broker, limitsOf(rules, c.info)
	if limits.Connections > 0 && elsewhere+b.countConnectionsLocked(c.info) >= limits.Connections {
		return fmt.Errorf("%w: max_connections of %s is %d", ErrFull, c.info.Identity.Described(), limits.Connections)
	}
	c.setQuotaLocked(b.quotas.Get(c.info.Identity.Name, limits))
	return nil
}

// awaitRate is throttle for a caller that has no connection, and may give up.
func (c *Client) awaitRate(publishes int) error {
	b := c.broker
	limits := limitsOf(b.rules.Load(), c.info)
	if limits.Publishes == 0 {
		return nil
	}
	b.clientsMu.Lock()
	q := b.quotas.Get(c.info.Identity.Name, limits)
	b.clientsMu.Unlock()
	c.throttle(q, publishes)
	return c.ctx.Err()
}

// throttle holds the caller back until its user's rate allows some publishes, or the client ends.
func (c *Client) throttle(q *userQuota, publishes int) {
	wait := q.Charge(publishes)
	if wait <= 0 {
		return
	}
	c.Flush() // what came before need not wait
	c.yield()
	ctx, cancel := context.WithTimeout(c.ctx, wait)
	defer cancel()
	<-ctx.Done()
}
