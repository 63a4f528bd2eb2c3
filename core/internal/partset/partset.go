// Package partset holds sets of a cluster's partitions.
package partset

import "math/bits"

// Max is the number of partitions that a Set can hold.
const Max = 32

// A Set has one bit for each partition, so the bitwise operators combine sets.
type Set uint32

// Only returns the set of one partition.
func Only(partition int) Set { return 1 << partition }

// Every returns the set of a cluster with that many partitions.
func Every(partitions int) Set { return 1<<partitions - 1 }

// Has reports whether a partition is in s.
func (s Set) Has(partition int) bool { return s&Only(partition) != 0 }

// Len returns the number of partitions in s.
func (s Set) Len() int { return bits.OnesCount32(uint32(s)) }

// All visits the partitions in rising order.
func (s Set) All(yield func(int) bool) {
	for s != 0 && yield(bits.TrailingZeros32(uint32(s))) {
		s &= s - 1
	}
}
