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
)

// trimHeap gives the garbage of a burst back to the system once the broker is quiet, until ctx ends. Otherwise
// the logins of a whole fleet would stay in memory until the runtime's next collection, up to two minutes later.
func trimHeap(ctx context.Context) {
	ticker := time.NewTicker(trimInterval)
	defer ticker.Stop()
	var atTrim, atTick int64
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		allocated := readAllocation().bytes
		// A collection costs in proportion to what lives, so a larger heap waits for more garbage.
		worth := max(leastTrim, sumMetrics("/gc/heap/live:bytes")/2)
		if allocated-atTick < quietBytes && allocated-atTrim > worth {
			runtime.GC() // What lies in a sync.Pool takes two collections.
			debug.FreeOSMemory()
			atTrim = allocated
		}
		atTick = allocated
	}
}
