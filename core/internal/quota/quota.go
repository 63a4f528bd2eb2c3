// Package quota keeps what each user who has limits uses of them: its connections, and its rate of publishes.
package quota

import (
	"maps"
	"sync"
	"time"

	"bridge/core/internal/policy"
)

// A Quota is one user's. C identifies a connection.
type Quota[C comparable] struct {
	Connections map[C]struct{} // whatever guards the Table guards it

	mu     sync.Mutex
	limits policy.UserLimits
	repaid time.Time // when the publishes so far will have been spread out at the allowed rate
}

// A Table has the quotas by user name. It has no lock of its own. The zero Table is empty.
type Table[C comparable] struct {
	byUser map[string]*Quota[C]
	kept   int // by the last sweep
}

// Get returns a user's quota, or nil if there are no limits.
func (t *Table[C]) Get(user string, limits policy.UserLimits) *Quota[C] {
	if limits == (policy.UserLimits{}) {
		return nil
	}
	if t.byUser == nil {
		t.byUser = make(map[string]*Quota[C])
	}
	q := t.byUser[user]
	if q == nil {
		t.sweep()
		q = &Quota[C]{Connections: make(map[C]struct{})}
		t.byUser[user] = q
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.limits != limits {
		q.limits, q.repaid = limits, time.Time{}
	}
	return q
}

// Connections returns those that count against a user's quota.
func (t *Table[C]) Connections(user string) map[C]struct{} {
	if q := t.byUser[user]; q != nil {
		return q.Connections
	}
	return nil
}

// sweep drops the idle quotas each time that their number has doubled.
// A quota outlives its last connection, or reconnecting would reset the rate.
func (t *Table[C]) sweep() {
	if len(t.byUser) <= 2*t.kept {
		return
	}
	now := time.Now()
	maps.DeleteFunc(t.byUser, func(_ string, q *Quota[C]) bool {
		q.mu.Lock()
		defer q.mu.Unlock()
		return len(q.Connections) == 0 && q.repaid.Before(now)
	})
	t.kept = len(t.byUser)
}

// Charge books some publishes, and returns how long they must wait.
func (q *Quota[C]) Charge(publishes int) time.Duration {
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
