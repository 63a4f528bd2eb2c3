package cli

import (
	"context"
	"runtime"
	"runtime/debug"
	"time"
)

const (
	trimInterval = time.Second

	// quietBytes is the most that a broker allocates in trimInterval while it counts as quiet.
	quietBytes = 256 << 10

	// leastTrim is the least garbage that is worth a collection of its own.
	leastTrim = 4 << 20

	// leastGrowth is more than buffers and pools add to the live heap.
	leastGrowth = 8 << 20

	// longQuiet is how many intervals must be quiet after a burst that has left less than that behind. Mere traffic
	// soon comes again, and would have to fetch each page back from the system.
	longQuiet = 30
)

// trimHeap gives the garbage of a burst back to the system once the broker is quiet, until ctx ends. Otherwise
// the logins of a whole fleet would stay in memory until the runtime's next collection, up to two minutes later.
func trimHeap(ctx context.Context) {
	ticker := time.NewTicker(trimInterval)
	defer ticker.Stop()
	t := trimmer{live: liveBytes()}
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if t.due(readAllocation().bytes, liveBytes()) {
			runtime.GC() // What lies in a sync.Pool takes two collections.
			debug.FreeOSMemory()
			t.live = liveBytes()
		}
	}
}

func liveBytes() int64 { return sumMetrics("/gc/heap/live:bytes") }

// A trimmer decides when to trim.
type trimmer struct {
	atTick, atTrim int64 // the bytes that had been allocated
	live           int64 // after the last trim
	quiet          int   // intervals in a row
}

// due takes one interval's figures.
func (t *trimmer) due(allocated, live int64) bool {
	t.quiet++
	if allocated-t.atTick >= quietBytes {
		t.quiet = 0
	}
	t.atTick = allocated
	// A collection costs in proportion to what lives, so a larger heap waits for more garbage.
	worth := allocated-t.atTrim > max(leastTrim, live/2)
	grown := live-t.live > leastGrowth
	if !worth || t.quiet == 0 || !grown && t.quiet < longQuiet {
		return false
	}
	t.atTrim = allocated
	return true
}
