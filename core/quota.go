package core

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"bridge/core/internal/policy"
)

// A quota is what one user who has limits uses of them in this partition.
type quota struct {
	clients map[*Client]struct{} // Broker.clientsMu guards it

	mu     sync.Mutex
	limits UserLimits
	repaid time.Time // when the publishes so far will have been spread out at the allowed rate
}

// quotas are by user name. Broker.clientsMu guards them.
type quotas struct {
	byUser map[string]*quota
	kept   int // by the last sweep
}

func limitsOf(r *policy.Rules, info ClientInfo) UserLimits {
	if r.Permissions == nil || info.Trusted || info.Hidden {
		return UserLimits{}
	}
	return r.Permissions.Limits(info.Identity)
}

// getLocked returns a user's quota, or nil if there are no limits.
func (qs *quotas) getLocked(user string, limits UserLimits) *quota {
	if limits == (UserLimits{}) {
		return nil
	}
	q := qs.byUser[user]
	if q == nil {
		qs.sweepLocked()
		q = &quota{clients: map[*Client]struct{}{}}
		qs.byUser[user] = q
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.limits != limits {
		q.limits, q.repaid = limits, time.Time{}
	}
	return q
}

// sweepLocked drops the idle quotas each time that their number has doubled.
// A quota outlives its last connection, or reconnecting would reset the rate.
func (qs *quotas) sweepLocked() {
	if len(qs.byUser) <= 2*qs.kept {
		return
	}
	now := time.Now()
	maps.DeleteFunc(qs.byUser, func(_ string, q *quota) bool {
		q.mu.Lock()
		defer q.mu.Unlock()
		return len(q.clients) == 0 && q.repaid.Before(now)
	})
	qs.kept = len(qs.byUser)
}

// setQuotaLocked makes the client count against q, which may be nil. Broker.clientsMu is held.
func (c *Client) setQuotaLocked(q *quota) {
	if old := c.quota.Swap(q); old != nil {
		delete(old.clients, c)
	}
	if q != nil {
		q.clients[c] = struct{}{}
	}
}

// renewQuota applies limits that may have changed.
func (c *Client) renewQuota(rules *policy.Rules) {
	b, limits := c.broker, limitsOf(rules, c.info)
	b.clientsMu.Lock()
	defer b.clientsMu.Unlock()
	if b.clients[c.id] == c {
		c.setQuotaLocked(b.quotas.getLocked(c.info.Identity.Name, limits))
	}
}

// connectionsLocked counts the user's connections that would remain beside a new one.
func (qs *quotas) connectionsLocked(arriving ClientInfo) (n int64) {
	q := qs.byUser[arriving.Identity.Name]
	if q == nil {
		return 0
	}
	for c := range q.clients {
		replaced := arriving.Replaces && c.info.Protocol == arriving.Protocol && c.info.Name == arriving.Name
		if !replaced && !c.evicted.Load() {
			n++
		}
	}
	return n
}

// takeQuotaLocked admits the client under its user's limits. Broker.clientsMu is held.
func (c *Client) takeQuotaLocked(rules *policy.Rules, elsewhere int64) error {
	quotas, limits := &c.broker.quotas, limitsOf(rules, c.info)
	if limits.Connections > 0 && elsewhere+quotas.connectionsLocked(c.info) >= limits.Connections {
		return fmt.Errorf("%w: max_connections of %s is %d", ErrFull, c.info.Identity.Described(), limits.Connections)
	}
	c.setQuotaLocked(quotas.getLocked(c.info.Identity.Name, limits))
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
	q := b.quotas.getLocked(c.info.Identity.Name, limits)
	b.clientsMu.Unlock()
	c.throttle(q, publishes)
	return c.ctx.Err()
}

// charge books some publishes, and returns how long they must wait.
func (q *quota) charge(publishes int) time.Duration {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.limits.Publishes == 0 || publishes == 0 {
		return 0
	}
	now := time.Now()
	if q.repaid.Before(now) {
		q.repaid = now
	}
	q.repaid = q.repaid.Add(q.limits.Period / time.Duration(q.limits.Publishes) * time.Duration(publishes))
	return q.repaid.Sub(now) - q.limits.Period
}

// throttle holds the caller back until its user's rate allows some publishes, or the client ends.
func (c *Client) throttle(q *quota, publishes int) {
	wait := q.charge(publishes)
	if wait <= 0 {
		return
	}
	c.Flush() // what came before need not wait
	ctx, cancel := context.WithTimeout(c.ctx, wait)
	defer cancel()
	<-ctx.Done()
}
