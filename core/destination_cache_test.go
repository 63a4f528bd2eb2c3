package core

import (
	"strconv"
	"testing"
)

func TestCacheKeepsTheLatestDestinationOfEachAddressWithinItsWeight(t *testing.T) {
	const addresses, weight = 1000, 4
	var c destinationCache
	nth := func(n int) Address { return Address{Name: strconv.Itoa(n / 2), Queue: n%2 == 0} }
	for generation := range uint64(2) {
		for n := range addresses {
			c.put(&destination{address: nth(n), generation: generation}, addresses*weight)
		}
	}
	for n := range addresses {
		if dest := c.get(nth(n)); dest == nil || dest.address != nth(n) || dest.generation != 1 {
			t.Fatalf("%v is cached as %+v", nth(n), dest)
		}
	}
	c.put(&destination{address: nth(addresses)}, addresses*weight)
	if c.get(nth(0)) != nil || c.get(nth(addresses)) == nil {
		t.Error("past its weight it should hold only the newest")
	}
}
