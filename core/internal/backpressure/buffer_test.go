package backpressure

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"bridge/core/internal/journal"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
)

type owner struct{ evicted, warned atomic.Bool }

func (*owner) Closed() bool  { return false }
func (o *owner) Evict()      { o.evicted.Store(true) }
func (o *owner) WarnOfLoss() { o.warned.Store(true) }

type emptyDisk struct{ journal.Partition }

func (emptyDisk) Used() int64  { return 0 }
func (emptyDisk) Close() error { return nil }

// size fills a buffer whether it spools or not.
const size = spoolingBufferBytes

func newBuffer(tb testing.TB) *Buffer[*owner] {
	temp := journal.New(journal.Options{Partition: emptyDisk{}, Failure: journal.NewFailure(func(error) {})})
	tb.Cleanup(func() { _ = temp.Close() })
	limits := &Limits{Rules: new(atomic.Pointer[policy.Rules]), Memory: new(message.Memory), Temp: temp}
	limits.Rules.Store(&policy.Rules{Budgets: policy.Budgets{BufferBytes: size}})
	return &Buffer[*owner]{Owner: new(owner), Limits: limits}
}

// overfill puts twice its size in b, and expects the publisher to wait for so long.
func overfill(t *testing.T, b *Buffer[*owner], wait time.Duration) {
	t.Helper()
	if b.Fill(size) || !b.Fill(size) {
		t.Fatal("only the second half should fill it")
	}
	start := time.Now()
	Await(t.Context(), []*Buffer[*owner]{b})
	if waited := time.Since(start); waited != wait {
		t.Errorf("the publisher waited %v, want %v", waited, wait)
	}
}

func TestPublisherWaitsUntilTheBufferIsHalfEmpty(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBuffer(t)
		time.AfterFunc(PublisherWait/4, func() { b.Empty(size - 1) })
		time.AfterFunc(PublisherWait/2, func() { b.Empty(1) })
		overfill(t, b, PublisherWait/2)
	})
}

func TestConsumerThatSendsNoAcksLosesUntilItHasCaughtUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBuffer(t)
		overfill(t, b, PublisherWait)
		b.Empty(2*size - 1)
		if !b.Losing() || !b.Owner.warned.Load() {
			t.Error("it should lose messages, with a warning")
		}
		b.Empty(1)
		if b.Losing() || b.Owner.evicted.Load() {
			t.Error("it should go on once it is empty")
		}
	})
}

func TestConsumerThatAcksIsEvictedOnlyOnceItHasStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBuffer(t)
		b.BeginSpooling()
		overfill(t, b, PublisherWait)
		for range 3 * stallLimit {
			b.Empty(1)
			time.Sleep(PublisherWait)
		}
		if b.Fill(1) || b.Losing() {
			t.Error("while it moves, it should neither slow a publisher nor lose")
		}
		time.Sleep(2 * stallLimit * PublisherWait)
		if !b.Owner.evicted.Load() {
			t.Error("it should be evicted")
		}
	})
}

func BenchmarkFillAndEmpty(b *testing.B) {
	buffer := newBuffer(b)
	buffer.Fill(1)
	for b.Loop() {
		buffer.Fill(500)
		buffer.Empty(500)
	}
}
