package feed

import (
	"context"
	"testing"
	"testing/synctest"

	"bridge/integration/coretest"
)

func TestNewFollowerWhoWaitsForAPartitionHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pair := coretest.OpenPair(t)
		ts := newTails(pair.Broker)
		defer ts.close()
		joined := make(chan string, 3)
		join := func(filter string) {
			if _, err := ts.join(tailKey{filter: filter}, "", 0, ""); err != nil {
				t.Error(err)
			}
			joined <- filter
		}
		join("old")
		release := pair.Hold()
		go join("new")
		synctest.Wait()
		join("old")
		if len(joined) != 2 {
			t.Error("the new one has joined before the other partition knew of it")
		}
		release()
		synctest.Wait()
	})
}

// In a cluster, a delivery can overtake the answer to an attachment that then fails.
func TestBatchThatNeverGotItsConsumerSeals(t *testing.T) {
	ctx, end := context.WithCancel(t.Context())
	end()
	b := &batch{ctx: ctx, attached: make(chan struct{}), sealed: make(chan struct{})}
	close(b.attached)
	if _, err := b.Write([]byte{0}); err != nil {
		t.Fatal(err)
	}
	<-b.sealed
}
