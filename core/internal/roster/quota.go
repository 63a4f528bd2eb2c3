package roster

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"bridge/core/internal/connection"
	"bridge/core/internal/fault"
	"bridge/core/internal/policy"
	"bridge/internal/clock"
)

// A quota is what one user who has limits uses of them: its connections, and its rate of publishes.
type quota struct {
	connections map[*Conn]struct{} // the Roster's lock guards it

	mu     sync.Mutex
	limits policy.UserLimits
	repaid time.Time // when the publishes so far will have been spread out at the allowed rate
}

// quotas are found by user name. The Roster's lock guards them.
type quotas struct {
	byUser map[string]*quota
	kept   int // by the last sweep
}

// get returns a user's quota, or nil if there are no limits.
func (t *quotas) get(user string, limits policy.UserLimits) *quota {
	if limits == (policy.UserLimits{}) {
		return nil
	}
	if t.byUser == nil {
		t.byUser = make(map[string]*quota)
	}
	q := t.byUser[user]
	if q == nil {
		t.sweep()
		q = &quota{connections: make(map[*Conn]struct{})}
		t.byUser[user] = q
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.limits != limits {
		q.limits, q.repaid = limits, time.Time{}
	}
	return q
}

// connections returns those that count against a user's quota.
func (t *quotas) connections(user string) map[*Conn]struct{} {
	if q := t.byUser[user]; q != nil {
		return q.connections
	}
	return nil
}

// sweep drops the idle quotas each time that their number has doubled.
// A quota outlives its last connection, or reconnecting would reset the rate.
func (t *quotas) sweep() {
	if len(t.byUser) <= 2*t.kept {
		return
	}
	now := time.Now()
	maps.DeleteFunc(t.byUser, func(_ string, q *quota) bool {
		q.mu.Lock()
		defer q.mu.Unlock()
		return len(q.connections) == 0 && q.repaid.Before(now)
	})
	t.kept = len(t.byUser)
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

func limitsOf(r *policy.Rules, info *connection.Info) policy.UserLimits {
	if r.Permissions == nil || info.Trusted || info.Hidden {
		return policy.UserLimits{}
	}
	return r.Permissions.Limits(info.Identity)
}

// setQuotaLocked makes the connection count against q, which may be nil.
func (c *Conn) setQuotaLocked(q *quota) {
	if old := c.quota.Swap(q); old != nil {
		delete(old.connections, c)
	}
	if q != nil {
		q.connections[c] = struct{}{}
	}
}

// takeQuotaLocked admits the connection under its user's limits.
func (r *Roster) takeQuotaLocked(c *Conn, rules *policy.Rules, elsewhere int64) error {
	limits := limitsOf(rules, &c.Info)
	if limits.Connections > 0 && elsewhere+r.countUsersLocked(&c.Info) >= limits.Connections {
		return fmt.Errorf("%w: max_connections of %s is %d", fault.ErrFull, c.Info.Identity.Described(), limits.Connections)
	}
	c.setQuotaLocked(r.quotas.get(c.Info.Identity.Name, limits))
	return nil
}

// renewQuota applies limits that may have changed.
func (r *Roster) renewQuota(c *Conn, rules *policy.Rules) {
	limits := limitsOf(rules, &c.Info)
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, connected := r.conns.Get(c.ID); connected {
		c.setQuotaLocked(r.quotas.get(c.Info.Identity.Name, limits))
	}
}

// LimitsConnections reports whether a client's user has a max_connections.
func (r *Roster) LimitsConnections(info connection.Info) bool {
	return limitsOf(r.Rules.Load(), &info).Connections > 0
}

// CountUsers counts the connections of such a user that would remain beside a new one.
func (r *Roster) CountUsers(arriving connection.Info) int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.countUsersLocked(&arriving)
}

func (r *Roster) countUsersLocked(arriving *connection.Info) (n int64) {
	for c := range r.quotas.connections(arriving.Identity.Name) {
		replaced := arriving.Replaces && c.Info.Protocol == arriving.Protocol && c.Info.Name == arriving.Name
		if !replaced && !c.Evicted() {
			n++
		}
	}
	return n
}

// HasQuota reports whether the connection's user has limits.
func (c *Conn) HasQuota() bool { return c.quota.Load() != nil }

// Charge books some publishes against the user's rate, and returns how long they must wait.
func (c *Conn) Charge(publishes int) time.Duration {
	if q := c.quota.Load(); q != nil {
		return q.charge(publishes)
	}
	return 0
}

// AwaitRate holds a caller that has no connection back until its user's rate allows some publishes, or ctx ends.
func (r *Roster) AwaitRate(ctx context.Context, info connection.Info, publishes int) error {
	limits := limitsOf(r.Rules.Load(), &info)
	if limits.Publishes == 0 {
		return nil
	}
	r.mu.Lock()
	q := r.quotas.get(info.Identity.Name, limits)
	r.mu.Unlock()
	if wait := q.charge(publishes); wait > 0 {
		clock.Sleep(ctx, wait)
	}
	return ctx.Err()
}
