package memory

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"bridge/core/internal/fault"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
)

const limit = 8 << 20

// withAccount runs a test in a bubble, with a block_timeout of a minute.
func withAccount(t *testing.T, test func(*testing.T, *Account), clients ...Client) {
	synctest.Test(t, func(t *testing.T) {
		rules := new(policy.Rules)
		rules.Limits.Memory, rules.Limits.BlockTimeout = limit, time.Minute
		mem := new(Account)
		mem.Init(Options{
			Rules: func() *policy.Rules { return rules }, Log: slog.New(slog.DiscardHandler),
			Spawn:   func(work func(context.Context)) { go work(t.Context()) },
			Clients: func() []Client { return clients }, TimedOut: func() error { return fault.ErrFull },
		})
		test(t, mem)
	})
}

func grown(t *testing.T, mem *Account, bytes int64, evict func(error)) *Allowance {
	t.Helper()
	a := mem.NewAllowance(nil, evict)
	if err := a.Grow(t.Context(), bytes); err != nil {
		t.Fatal(err)
	}
	return a
}

func TestOneAllowanceAtATimeMayOverdraw(t *testing.T) {
	withAccount(t, func(t *testing.T, mem *Account) {
		first := grown(t, mem, limit/2, nil)
		start := time.Now()
		time.AfterFunc(stallInterval/2, first.Release)
		second := grown(t, mem, limit/2, nil)
		if waited := time.Since(start); waited != stallInterval/2 {
			t.Errorf("the second waited %v, want until the first was released", waited)
		}
		second.Release()
		if mem.Used() != 0 {
			t.Errorf("%d bytes are still counted", mem.Used())
		}
	})
}

func TestReaderIsRefusedOnceMessagesHaveFilledMemoryForTooLong(t *testing.T) {
	withAccount(t, func(t *testing.T, mem *Account) {
		mem.Add(limit)
		if err := mem.NewAllowance(nil, nil).Grow(t.Context(), 1<<10); !errors.Is(err, fault.ErrFull) {
			t.Errorf("got %v, want a refusal", err)
		}
	})
}

func TestStalledSenderIsEvictedOnlyWhenAnotherWaits(t *testing.T) {
	withAccount(t, func(t *testing.T, mem *Account) {
		evicted := make(chan error, 1)
		stalled := grown(t, mem, limit/2, func(reason error) { evicted <- reason })
		go func() {
			defer stalled.Release()
			if _, err := stalled.Receive(func() (int, error) { return 0, <-evicted }); !errors.Is(err, errSlowSender) {
				t.Errorf("it was evicted for %v", err)
			}
		}()
		time.Sleep(time.Hour)
		start := time.Now()
		grown(t, mem, limit/2, nil)
		if waited := time.Since(start); waited != stallChecks*stallInterval {
			t.Errorf("the other waited %v", waited)
		}
	})
}

// A reader is a client with a write under way, of a copy.
type reader struct {
	Client
	progresses bool
	writes     atomic.Uint32
	evicted    atomic.Bool
}

func (r *reader) Writes() uint32 {
	if r.progresses {
		r.writes.Add(2)
	}
	return r.writes.Load() + 1
}

func (r *reader) Causes(s Shortage) bool { return s.Copies }
func (r *reader) Evict()                 { r.evicted.Store(true) }

func TestWaitForACopyEvictsTheStalledReaderAndNotTheSlowOne(t *testing.T) {
	stalled, slow := new(reader), &reader{progresses: true}
	withAccount(t, func(t *testing.T, mem *Account) {
		mem.ReserveCopy(t.Context(), limit/8)
		time.AfterFunc(2*stallChecks*stallInterval, func() { mem.ReleaseCopies(limit / 8) })
		mem.ReserveCopy(t.Context(), limit/8)
		if !stalled.evicted.Load() || slow.evicted.Load() {
			t.Errorf("evicted: the stalled one %t, the slow one %t", stalled.evicted.Load(), slow.evicted.Load())
		}
	}, stalled, slow)
}

func TestAllWhoNeedALargeMessageShareOneLoad(t *testing.T) {
	withAccount(t, func(t *testing.T, mem *Account) {
		var copies [3]*message.Message
		var all sync.WaitGroup
		for i := range copies {
			all.Go(func() {
				copies[i], _ = mem.LoadOnce(7, 1<<10, func() (*message.Message, error) {
					time.Sleep(time.Second)
					return new(message.Message), nil
				})
			})
		}
		all.Wait()
		if copies[0] == nil || copies[1] != copies[0] || copies[2] != copies[0] {
			t.Errorf("they got %p, %p and %p", copies[0], copies[1], copies[2])
		}
	})
}
