package core

import (
	"crypto/rand"
	"errors"
	"fmt"

	"bridge/core/internal/partset"
	"bridge/core/internal/repartition"
)

// A cluster runs one Broker for each partition. Each queue lives in one of
// them, and each client is connected to one. docs/architecture.md has the whole picture.

const primary = partset.Primary

// Home returns the partition, of so many, in which a named queue or a backlog lives.
func Home(queue string, partitions int) int { return partset.Home(queue, partitions) }

// Repartition copies all that some partitions hold into others, which are empty and may be of
// another number. So a single node's store becomes a cluster's, and the reverse. No broker may have
// any of them open, and the stores of a cluster must have been copied within one Pause.
func Repartition(from, to []Partition) error { return repartition.Copy(from, to) }

// A placement says which partition a broker is, of how many. A single node is partition 0 of 1.
type placement struct {
	partition, partitions int
	keepsTopics           bool // it is the primary
}

func newPlacement(partition, partitions int) (placement, error) {
	partitions = max(partitions, 1)
	if partitions > partset.Max || partition < 0 || partition >= partitions {
		return placement{}, fmt.Errorf("%w partition %d of %d; there may be %d", ErrInvalid, partition, partitions, partset.Max)
	}
	return placement{partition, partitions, partition == primary}, nil
}

func (p placement) home(queue string) int { return Home(queue, p.partitions) }

// IsHome reports whether a queue of that name would live in this partition, as all do on a single node.
func (b *Broker) IsHome(queue string) bool { return b.home(queue) == b.partition }

func (b *Broker) checkHome(backlog string) error {
	if !b.IsHome(backlog) {
		return fmt.Errorf("%w backlog %.200q: it lives in partition %d", ErrInvalid, backlog, b.home(backlog))
	}
	return nil
}

// randomName returns a name that cannot be guessed, for a queue that lives where its client is.
func (b *Broker) randomName(spell func(random string) string) string {
	for {
		if name := spell(rand.Text()); b.IsHome(name) {
			return name
		}
	}
}

// shareOf names a limit that a cluster divides among its partitions. The totals may show room while one share is full.
func (b *Broker) shareOf(key string) string {
	if b.partitions <= 1 {
		return key
	}
	return fmt.Sprintf("partition %d's share of %s", b.partition, key)
}

func (p placement) everyPartition() partset.Set { return partset.Every(p.partitions) }

// ErrFenced is a Partition's answer to a commit once another node owns it.
var ErrFenced = errors.New("the partition has another owner")
