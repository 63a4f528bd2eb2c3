package addrcache

import (
	"slices"
	"strconv"
	"testing"

	"bridge/core/internal/message"
)

func nth(n int) message.Address { return message.Address{Name: strconv.Itoa(n / 2), Queue: n%2 == 0} }

func TestCacheKeepsTheLatestValueOfEachAddressWithinItsWeight(t *testing.T) {
	const addresses, weight = 1000, 4
	var c Cache[int]
	for round := range 2 {
		for n := range addresses {
			c.Put(nth(n), &Entry[int]{Value: round*addresses + n}, weight, addresses*weight)
		}
	}
	for n := range addresses {
		if v := c.Get(nth(n)); v == nil || *v != addresses+n {
			t.Fatalf("%v does not have its latest value", nth(n))
		}
	}
	c.Put(nth(addresses), new(Entry[int]), weight, addresses*weight)
	if left := slices.Collect(c.Addresses); !slices.Equal(left, []message.Address{nth(addresses)}) {
		t.Errorf("past its weight it holds %v, want only the newest", left)
	}
}

func BenchmarkGet(b *testing.B) {
	var c Cache[int]
	addresses := make([]message.Address, 100_000)
	for n := range addresses {
		addresses[n] = nth(n)
		c.Put(addresses[n], new(Entry[int]), 1, int64(len(addresses)))
	}
	for n := 0; b.Loop(); n++ {
		c.Get(addresses[n%len(addresses)])
	}
}
