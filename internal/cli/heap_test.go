package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
	"time"
)

func TestCollectorIsPacedAnewAfterEveryCollection(t *testing.T) {
	t.Setenv("GOGC", "")
	defer debug.SetGCPercent(debug.SetGCPercent(100))
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(-1))
	asked := make(chan struct{}, 1)
	defer paceCollector(func() int64 {
		select {
		case asked <- struct{}{}:
		default:
		}
		return 0
	})()
	for timeout, times := time.After(time.Minute), 0; times < 3; {
		select {
		case <-asked:
			times++
		case <-timeout:
			t.Fatalf("it was paced %d times", times)
		default:
			runtime.GC()
		}
	}
}

func TestHeapGrowsFreelyBelowTheLimitAndSlowlyAbove(t *testing.T) {
	const mb = 1 << 20
	for _, c := range []struct{ live, limit, headroom int64 }{
		{4 * mb, 512 * mb, 32 * mb},
		{4 * mb, 1 * mb, 32 * mb},
		{30 * mb, 512 * mb, 90 * mb},
		{100 * mb, 512 * mb, 128 * mb},
		{200 * mb, 512 * mb, 200 * mb},
		{400 * mb, 512 * mb, 112 * mb},
		{1000 * mb, 512 * mb, 250 * mb},
		{1000 * mb, 0, 1000 * mb},
	} {
		if got := c.live * int64(gcPercent(c.live, c.limit, 1000*mb)) / 100; got != c.headroom {
			t.Errorf("%d MB live of %d: may grow by %d MB, want %d", c.live/mb, c.limit/mb, got/mb, c.headroom/mb)
		}
	}
}

func TestHeapOfABrokerThatAllocatesSlowlyGrowsLittle(t *testing.T) {
	const mb = 1 << 20
	for _, c := range []struct{ live, rate, headroom int64 }{
		{4 * mb, 0, 4 * mb},
		{4 * mb, 40 * mb, 16 * mb},
		{128 * mb, mb, 32 * mb},
		{128 * mb, 8 * mb, 64 * mb},
	} {
		if got := c.live * int64(gcPercent(c.live, 512*mb, c.rate)) / 100; got != c.headroom {
			t.Errorf("%d MB live at %d MB/s: may grow by %d MB, want %d", c.live/mb, c.rate/mb, got/mb, c.headroom/mb)
		}
	}
}

func TestSoftLimitIsTheBoundUnlessTheHeapIsPastIt(t *testing.T) {
	const mb = 1 << 20
	for _, c := range []struct {
		heap
		limit, want int64
	}{
		{heap{live: 60 * mb, scanned: 3 * mb, overhead: 5 * mb}, 64 * mb, 108 * mb},
		{heap{live: 100 * mb, scanned: 3 * mb, overhead: 5 * mb}, 64 * mb, 113 * mb},
		{heap{live: 400 * mb, scanned: 300 * mb, overhead: 50 * mb}, 64 * mb, 550 * mb},
	} {
		if got := c.softLimit(c.limit); got != c.want {
			t.Errorf("%+v under %d MB: got %d MB, want %d", c.heap, c.limit/mb, got/mb, c.want/mb)
		}
	}
}

var garbage []byte

// BenchmarkCollector makes a message's worth of garbage beside a heap that is small, or
// past the bound as that of many connections is. The limit is 64 MB, paced or with fixed settings.
func BenchmarkCollector(b *testing.B) {
	const limit = 64 << 20
	for _, megabytes := range []int{2, 200} {
		for _, mode := range []string{"paced", "fixed"} {
			b.Run(fmt.Sprintf("%dMB/%s", megabytes, mode), func(b *testing.B) {
				live := make([]*[16]*int, megabytes<<20/128)
				for i := range live {
					live[i] = new([16]*int)
				}
				defer debug.SetGCPercent(debug.SetGCPercent(300))
				defer debug.SetMemoryLimit(debug.SetMemoryLimit(heap{}.softLimit(limit)))
				runtime.GC()
				if mode == "paced" {
					defer paceCollector(func() int64 { return limit })()
				}
				for b.Loop() {
					garbage = make([]byte, 512)
				}
				runtime.KeepAlive(live)
			})
		}
	}
}

func TestHeapIsTrimmedSoonAfterItHasGrownAndLateAfterMereTraffic(t *testing.T) {
	const mb = 1 << 20
	for live, want := range map[int64][]int{40 * mb: {1}, 4 * mb: {longQuiet}} {
		var trim trimmer
		var got []int
		for interval := range 3 * longQuiet {
			if trim.due(100*mb, live) {
				got = append(got, interval)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("with %d MB live it trims after %v quiet intervals, want %v", live/mb, got, want)
		}
	}
}
