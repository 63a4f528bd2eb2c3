package roster

import (
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"bridge/core/internal/connection"
	"bridge/core/internal/fault"
	"bridge/core/internal/ids"
	"bridge/core/internal/memory"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
	"bridge/core/internal/report"
	"bridge/core/operator"
)

// A worker consumes one queue.
type worker struct {
	memory.Client
	queue string
}

func (w worker) NamedQueues() []string     { return []string{w.queue} }
func (w worker) Holdings() (int, []string) { return 0, nil }

// permissions give each user one connection, and all queues but one.
type permissions struct {
	policy.Permissions
	closed string
}

func (permissions) Admits(policy.Identity) bool { return true }
func (permissions) Limits(policy.Identity) policy.UserLimits {
	return policy.UserLimits{Connections: 1}
}

func (p permissions) Allows(_ policy.Identity, _ policy.Action, on message.Address) bool {
	return on.Name != p.closed
}

func newRoster(s policy.Settings) *Roster {
	o := Options{Rules: new(atomic.Pointer[policy.Rules]), IDs: new(ids.Source), Log: slog.New(slog.DiscardHandler), Reports: new(report.Reports), Stopping: new(atomic.Bool)}
	o.IDs.Init(0, 1)
	o.Rules.Store(&policy.Rules{Settings: s})
	r := new(Roster)
	r.Init(o)
	return r
}

func connect(t *testing.T, r *Roster, info connection.Info) (*Conn, error) {
	c := new(Conn)
	r.Begin(t.Context(), c, info, worker{queue: info.Name})
	return c, r.Add(c, 0, nil)
}

func TestHiddenClientsTakeNoPlaceAndAreNotCounted(t *testing.T) {
	r := newRoster(policy.Settings{Limits: policy.Limits{Connections: 1}})
	hidden, _ := connect(t, r, connection.Info{Protocol: "mqtt", Hidden: true, Trusted: true})
	listed, first := connect(t, r, connection.Info{Protocol: "mqtt"})
	if _, second := connect(t, r, connection.Info{Protocol: "mqtt"}); first != nil || !errors.Is(second, fault.ErrFull) {
		t.Errorf("got %v and %v", first, second)
	}
	hidden.CountSent(5, 50)
	listed.CountSent(1, 10)
	r.Remove(listed, nil)
	s := operator.NewStats()
	r.ReadStats(&s)
	if got := s.Protocols["mqtt"]; got != (operator.Traffic{Sent: 1, SentBytes: 10}) {
		t.Errorf("the traffic is %+v", got)
	}
}

func TestUserAtItsLimitCanStillReplaceAConnection(t *testing.T) {
	r := newRoster(policy.Settings{Permissions: permissions{}})
	ann := policy.Identity{Name: "ann"}
	for _, c := range []struct {
		info connection.Info
		want error
	}{
		{connection.Info{Name: "a", Identity: ann}, nil},
		{connection.Info{Name: "b", Identity: ann, Replaces: true}, fault.ErrFull},
		{connection.Info{Name: "a", Identity: ann, Replaces: true}, nil},
	} {
		if _, err := connect(t, r, c.info); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", c.info.Name, err, c.want)
		}
	}
}

func TestReviewEvictsOnlyWhoHasLostAQueueThatItConsumes(t *testing.T) {
	r := newRoster(policy.Settings{})
	jobs, _ := connect(t, r, connection.Info{Name: "jobs"})
	mail, _ := connect(t, r, connection.Info{Name: "mail"})
	rules := &policy.Rules{Settings: policy.Settings{Permissions: permissions{closed: "jobs"}}}
	r.Rules.Store(rules)
	r.Review(rules, func(policy.Identity) bool { return true })
	if !errors.Is(jobs.Err(), fault.ErrDenied) || mail.Err() != nil || !mail.HasQuota() {
		t.Errorf("got %v and %v", jobs.Err(), mail.Err())
	}
}

func TestLoginEndsAtItsLatestExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := connect(t, newRoster(policy.Settings{}), connection.Info{Identity: policy.Identity{Expires: message.Now().Add(time.Minute)}})
		if err := c.RenewLogin(policy.Identity{Expires: message.Now().Add(time.Hour)}); err != nil {
			t.Fatal(err)
		}
		<-c.Context.Done()
		if !errors.Is(c.Err(), errLoginExpired) || c.Age() != time.Hour {
			t.Errorf("it ended after %v with %v", c.Age(), c.Err())
		}
	})
}
