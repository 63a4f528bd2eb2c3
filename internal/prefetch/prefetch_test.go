package prefetch

import (
	"math/rand/v2"
	"sync"
	"testing"
	"unsafe"
)

type record struct {
	sync.Mutex
	counts [5][8]int64
}

func TestAnyPointerMayBeAskedForAndNoneEscapes(t *testing.T) {
	allocations := testing.AllocsPerRun(10, func() {
		var r record
		Value(&r)
		Head(&r, 1<<20)
		Head(&r, 0)
		Value[record](nil)
		Text("")
	})
	if allocations != 0 {
		t.Errorf("it allocates %v times", allocations)
	}
}

// BenchmarkWalk reads each of 200,000 records under its lock, in an order that the processor cannot guess.
func BenchmarkWalk(b *testing.B) {
	records := make([]*record, 200_000)
	for i := range records {
		records[i] = new(record)
	}
	rand.Shuffle(len(records), func(i, j int) { records[i], records[j] = records[j], records[i] })
	for name, ahead := range map[string]uintptr{"plain": 0, "ahead": unsafe.Sizeof(record{})} {
		b.Run(name, func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				if ahead > 0 {
					Head(records[(i+8)%len(records)], ahead)
				}
				r := records[i%len(records)]
				r.Lock()
				for line := range r.counts {
					r.counts[line][0]++
				}
				r.Unlock()
			}
		})
	}
}
