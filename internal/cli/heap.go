package cli

import (
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync/atomic"
	"time"
)

const (
	// minHeadroom keeps a busy broker with a tiny heap from collecting hundreds of times a second.
	minHeadroom = 32 << 20
	// ampleHeadroom keeps one full buffer, which each collection must trace, from slowing all other traffic.
	ampleHeadroom = 128 << 20
	// runtimeHeapFloor is the least that the runtime takes GOGC to be a percentage of.
	runtimeHeapFloor = 4 << 20

	// Collections count as rare if they are shortestCycle apart, and get through no more than collectedPerSecond bytes of live heap.
	shortestCycle      = 400 * time.Millisecond
	collectedPerSecond = 16 << 20

	// slack is what the runtime may take beyond one and a half times limits.memory. The
	// manual allows 32 MB, of which the rest is for the time that a collection takes.
	slack = 12 << 20
	// leastGarbage is what may gather between collections when the heap is past all bounds.
	leastGarbage = 8 << 20
)

// paceCollector sets GOGC and the runtime's memory limit anew after each collection, until
// stop is called, unless the operator has set either. Fixed values would not do: connections
// and queues count towards the runtime's limit too, and past it the collector never rests.
// BenchmarkCollector shows the difference.
func paceCollector(memoryLimit func() int64) (stop func()) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return func() {}
	}
	var stopped atomic.Bool
	var pace func(current int)
	var last allocation
	var rate int64
	pace = func(current int) {
		if stopped.Load() {
			return
		}
		h, limit := readHeap(), memoryLimit()
		debug.SetMemoryLimit(h.softLimit(limit))
		now := readAllocation()
		rate = max(now.rateSince(last), fade(rate, now.at.Sub(last.at)))
		percent := gcPercent(h.live, limit, rate)
		last = now
		if percent != current {
			debug.SetGCPercent(percent)
		}
		runtime.AddCleanup(new(*byte), pace, percent)
	}
	pace(0)
	return func() { stopped.Store(true) }
}

// gcPercent lets a small heap grow fourfold and a large one double while that stays within limit, and by a quarter beyond.
// A broker that allocates only rate bytes a second may need less for its collections to be rare, and then gets less.
func gcPercent(live, limit, rate int64) int {
	headroom := max(live, min(3*live, ampleHeadroom))
	if limit > 0 {
		headroom = max(min(headroom, limit-live), live/4)
	}
	needed := int64(float64(rate) * max(shortestCycle.Seconds(), float64(live)/collectedPerSecond))
	headroom = min(max(headroom, minHeadroom), max(needed, live/4, runtimeHeapFloor))
	return int(100 * headroom / max(live, runtimeHeapFloor))
}

// An allocation is the bytes that had been allocated at some time.
type allocation struct {
	bytes int64
	at    time.Time
}

func readAllocation() allocation { return allocation{sumMetrics("/gc/heap/allocs:bytes"), time.Now()} }

func (a allocation) rateSince(earlier allocation) int64 {
	return int64(float64(a.bytes-earlier.bytes) / max(a.at.Sub(earlier.at), time.Microsecond).Seconds())
}

// fade halves a rate every ten seconds, so that a pause between two bursts does not make the second start with no headroom.
func fade(rate int64, passed time.Duration) int64 {
	return int64(float64(rate) * math.Exp2(-passed.Seconds()/10))
}

// A heap is what the last collection found, in bytes.
type heap struct {
	live     int64 // with the stacks
	scanned  int64 // the part that holds pointers, which is what a collection costs
	overhead int64 // what the runtime takes besides
}

// softLimit keeps the process within its bound, or else as near as it can without collecting all the time.
// Unlike GOGC, it also makes the runtime give free memory back at once.
func (h heap) softLimit(limit int64) int64 {
	if limit == 0 {
		return math.MaxInt64
	}
	return max(limit+limit/2+slack, h.live+h.overhead+max(h.scanned/3, leastGarbage))
}

func sumMetrics(names ...string) (sum int64) {
	samples := make([]metrics.Sample, len(names))
	for i, name := range names {
		samples[i].Name = name
	}
	metrics.Read(samples)
	for _, s := range samples {
		sum += int64(s.Value.Uint64())
	}
	return sum
}

func readHeap() heap {
	const classes = "/memory/classes/"
	stacks := sumMetrics("/gc/scan/stack:bytes")
	return heap{
		live:     sumMetrics("/gc/heap/live:bytes") + stacks,
		scanned:  sumMetrics("/gc/scan/total:bytes"),
		overhead: sumMetrics(classes+"total:bytes") - sumMetrics(classes+"heap/objects:bytes", classes+"heap/free:bytes", classes+"heap/released:bytes") - stacks,
	}
}
