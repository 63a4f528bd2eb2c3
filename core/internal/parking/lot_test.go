package parking

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"bridge/core/internal/connection"
	"bridge/core/internal/fault"
	"bridge/core/internal/loss"
	"bridge/core/internal/memory"
	"bridge/core/internal/policy"
	"bridge/core/internal/roster"
)

// A client's requests and settlements are words. Its requests wait until room is closed.
type client struct {
	Lot[string, string]
	conn   roster.Conn
	shared Shared
	room   chan struct{}
	end    error // what a refusal ends the connection with
	done   []string
}

func newClient(t *testing.T, info connection.Info) *client {
	c := &client{room: make(chan struct{})}
	c.Host = c
	c.shared = Shared{Rules: new(atomic.Pointer[policy.Rules]), Memory: new(memory.Account), Losses: new(loss.Counts), Stopping: new(atomic.Bool)}
	rules := new(policy.Rules)
	rules.Limits.BlockTimeout, rules.ParkingBytes = time.Minute, 1<<20
	c.shared.Rules.Store(rules)
	var r roster.Roster
	r.Init(roster.Options{Log: slog.New(slog.DiscardHandler)})
	r.BeginRequest(t.Context(), &c.conn, info)
	return c
}

func (c *client) Conn() *roster.Conn       { return &c.conn }
func (c *client) Shared() *Shared          { return &c.shared }
func (c *client) Answer(frame []byte)      { c.done = append(c.done, string(frame)) }
func (c *client) Refuse(r string, _ error) { c.done = append(c.done, "refused "+r) }
func (*client) SyncPublishes() error       { return nil }
func (*client) Flush()                     {}
func (*client) OwesAcks() bool             { return false }

func (c *client) Commit(ctx context.Context, _ []string, deadline time.Time) (int, error) {
	return 1, c.Retry(ctx, deadline, func() error {
		select {
		case <-c.room:
			return nil
		default:
			return fault.Blocked(fault.ErrFull, c.room)
		}
	})
}

func (c *client) Finish(r string, outcome error) error {
	if outcome != nil {
		return c.end
	}
	c.done = append(c.done, r)
	return nil
}

func (c *client) Settle(s string, abandoned bool) {
	if abandoned {
		s = "abandoned " + s
	}
	c.done = append(c.done, s)
}

func safe() bool { return false }

// parkAll parks a publish, an ack and a reply.
func (c *client) parkAll(t *testing.T) {
	c.Park("publish", Terms{Answers: true})
	if kept, _ := c.ParkSettlement("ack", 10, safe); !kept || !c.ParkReply([]byte("reply")) || !c.Wait() {
		t.Fatal("the ack and the reply should wait behind a publish that is blocked")
	}
}

func (c *client) expect(t *testing.T, want string) {
	t.Helper()
	c.Drain(t.Context())
	if got := strings.Join(c.done, ", "); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestNothingOvertakesARequestThatWaitsForRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newClient(t, connection.Info{})
		c.parkAll(t)
		close(c.room)
		c.expect(t, "publish, ack, reply")
		if kept, abandoned := c.ParkSettlement("next", 0, safe); kept || abandoned || c.conn.Block.Active() {
			t.Error("an empty lot should hold nothing back")
		}
	})
}

func TestRequestIsRefusedAtItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, began := newClient(t, connection.Info{}), time.Now()
		c.parkAll(t)
		c.expect(t, "refused publish, ack, reply")
		if waited := time.Since(began); waited != time.Minute {
			t.Errorf("it waited for %v", waited)
		}
	})
}

func TestNoAckOutlivesAPublishThatHasEndedTheConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newClient(t, connection.Info{})
		c.conn.Context, c.conn.Cancel = context.WithCancelCause(t.Context())
		c.end = errors.New("goodbye")
		c.parkAll(t)
		c.expect(t, "refused publish, abandoned ack")
		if _, abandoned := c.ParkSettlement("next", 0, safe); !abandoned || !errors.Is(c.conn.Err(), c.end) {
			t.Errorf("a later ack is not abandoned, or the end is %v", c.conn.Err())
		}
	})
}

func TestClientThatSharesItsReaderMayParkOnlyALittle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, parked := newClient(t, connection.Info{SharesReader: true}), 0
		for ; c.Admits(64 << 10); parked++ {
			c.Park("publish", Terms{Bytes: 64 << 10})
		}
		close(c.room)
		c.Drain(t.Context())
		if parked != 3 {
			t.Errorf("it parked %d", parked)
		}
	})
}
