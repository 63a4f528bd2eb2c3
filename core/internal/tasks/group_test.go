package tasks

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestWorkRunsOnlyBetweenStartAndStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var running atomic.Int32
		work := func(ctx context.Context) {
			running.Add(1)
			<-ctx.Done()
			time.Sleep(time.Second)
			running.Add(-1)
		}
		expect := func(when string, want int32) {
			synctest.Wait()
			if got := running.Load(); got != want {
				t.Errorf("%d run %s, want %d", got, when, want)
			}
		}
		g := NewGroup()
		g.Go(work)
		expect("before Start", 0)
		g.Start()
		expect("after Start", 1)
		if !g.Stop() || g.Stop() {
			t.Error("only the first Stop should report that it was")
		}
		g.Go(work)
		expect("after Stop", 0)
	})
}
