// Package roster knows who is connected: whether a client may stay, what it may do, what its user has left of
// its limits, and what it has sent and received. It holds no message.
package roster

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidwall/btree"

	"bridge/core/internal/blocking"
	"bridge/core/internal/connection"
	"bridge/core/internal/fault"
	"bridge/core/internal/ids"
	"bridge/core/internal/memory"
	"bridge/core/internal/policy"
	"bridge/core/internal/report"
	"bridge/core/internal/wakeup"
)

// An Owner is the rest of a client, which holds its messages.
type Owner interface {
	memory.Client
	// NamedQueues returns those that it consumes.
	NamedQueues() []string
	// Holdings returns how many deliveries it has yet to settle, and its filters and queues.
	Holdings() (unacked int, filters []string)
}

// Options tie a Roster to its broker.
type Options struct {
	Rules    *atomic.Pointer[policy.Rules]
	IDs      *ids.Source
	Log      *slog.Logger
	Reports  *report.Reports
	Stopping *atomic.Bool // no client is added once it is set
}

// A Roster is safe for concurrent use.
type Roster struct {
	Options
	Arrivals wakeup.Watchers[connection.Info] // are told inside Add, of each client that is not hidden

	opened    time.Time
	blocked   blocking.Publishers
	refused   atomic.Int64
	uncounted traffic // of the hidden clients

	mu      sync.Mutex
	conns   btree.Map[uint64, *Conn]
	traffic map[string]*traffic // by protocol
	quotas  quotas
}

type traffic struct{ clients, received, receivedBytes, sent, sentBytes atomic.Int64 }

// Init comes before any other use.
func (r *Roster) Init(o Options) {
	r.Options, r.opened, r.traffic = o, time.Now(), make(map[string]*traffic)
}

// Begin readies a connection. Unless it is then added, nobody sees it, and it outlasts a stop. It ends with ctx at the latest.
func (r *Roster) Begin(ctx context.Context, c *Conn, info connection.Info, owner Owner) {
	c.roster, c.owner, c.Info, c.ID, c.since = r, owner, info, r.IDs.Next(), time.Since(r.opened)
	c.Context, c.Cancel = context.WithCancelCause(ctx)
	c.traffic = &r.uncounted
}

// BeginRequest is Begin for a caller who has no connection, and is never added. Its traffic counts for its protocol, if it has one.
func (r *Roster) BeginRequest(ctx context.Context, c *Conn, info connection.Info) {
	c.roster, c.Info, c.Context, c.Cancel, c.traffic = r, info, ctx, func(error) {}, &r.uncounted
	if info.Protocol != "" {
		r.mu.Lock()
		defer r.mu.Unlock()
		c.traffic = r.trafficLocked(info.Protocol)
	}
}

func (r *Roster) trafficLocked(protocol string) *traffic {
	if r.traffic[protocol] == nil {
		r.traffic[protocol] = new(traffic)
	}
	return r.traffic[protocol]
}

// Add admits a connection whose user has so many elsewhere, or ends it. Evict calls evict, which may be nil.
func (r *Roster) Add(c *Conn, elsewhere int64, evict func(reason error)) error {
	c.evict = evict
	if err := r.admit(c, elsewhere); err != nil {
		c.Cancel(err)
		return err
	}
	c.expireLoginAt(c.Info.Identity.Expires)
	if !c.Info.Hidden {
		r.Arrivals.Tell(c.Info)
	}
	return nil
}

func (r *Roster) admit(c *Conn, elsewhere int64) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	// Asked under the lock, so that a stop and new rules either see this client or are seen by it.
	rules := r.Rules.Load()
	switch limit := rules.Limits.Connections; {
	case r.Stopping.Load():
		return fault.ErrStopping
	case !c.Info.Trusted && policy.Exceeds(r.conns.Len()+1, limit) && r.countListedLocked() >= limit:
		r.Reports.LimitReached("limits.connections", "")
		return fault.LimitReached("limits.connections", limit)
	}
	if err := c.checkLogin(rules); err != nil {
		return err
	}
	if err := r.takeQuotaLocked(c, rules, elsewhere); err != nil {
		return err
	}
	r.conns.Set(c.ID, c)
	if !c.Info.Hidden {
		c.traffic = r.trafficLocked(c.Info.Protocol)
	}
	c.traffic.clients.Add(1)
	return nil
}

// Remove reverses Add. It tells the log why the client has ended, and all who have heard of its login.
func (r *Roster) Remove(c *Conn, reason error) {
	r.mu.Lock()
	r.conns.Delete(c.ID)
	c.setQuotaLocked(nil)
	c.traffic.clients.Add(-1)
	r.mu.Unlock()

	level, why := slog.LevelInfo, describeEnd(reason)
	if errors.Is(reason, fault.ErrStopping) || c.Info.Hidden {
		level = slog.LevelDebug
	}
	r.Log.Log(context.Background(), level, "client disconnected",
		"protocol", c.Info.Protocol, "client", c.Info.Name, "user", c.Info.Identity.Name, "remote", c.Info.Remote, "reason", why)
	if c.announced.Load() {
		r.Reports.Disconnected(c.status(), why)
	}
}

func describeEnd(reason error) string {
	if reason == nil {
		return "it said goodbye"
	}
	if reason == io.EOF { //nolint:errorlint // one that is wrapped says more than EOF
		return "it closed the connection without a goodbye"
	}
	return reason.Error()
}

func (r *Roster) all() []*Conn {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.conns.Values()
}

// MemoryClients returns the owners of all connections.
func (r *Roster) MemoryClients() (owners []memory.Client) {
	for _, c := range r.all() {
		owners = append(owners, c.owner)
	}
	return owners
}

// EvictAll evicts every client.
func (r *Roster) EvictAll(reason error) {
	for _, c := range r.all() {
		c.Evict(reason)
	}
}

// Review applies new rules to the clients of the affected users, and evicts those that are no longer allowed.
func (r *Roster) Review(rules *policy.Rules, affected func(policy.Identity) bool) {
	for _, c := range r.all() {
		if !affected(c.Info.Identity) {
			continue
		}
		if err := c.checkStillAllowed(rules); err != nil {
			c.Evict(err)
		}
		r.renewQuota(c, rules)
	}
}
