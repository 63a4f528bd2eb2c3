package core

import (
	"fmt"
	"hash/crc32"

	"bridge/core/internal/message"
	"bridge/core/internal/partset"
)

// A cluster runs one Broker for each partition. Each queue lives in one of
// them, and each client is connected to one. docs/architecture.md has the whole picture.

// primary is the partition that keeps what belongs to no one queue: retained
// messages, histories, logs, delayed topic messages and the topics' declared rules.
const primary = 0

// Home returns the partition, of so many, in which a named queue or a backlog lives.
// Stored data depends on the result, so it never changes.
func Home(queue string, partitions int) int {
	if partitions <= 1 || message.BacklogKindOf(queue).InPrimary {
		return primary
	}
	return int(crc32.ChecksumIEEE([]byte(queue)) % uint32(partitions))
}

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

// shareOf names a limit that a cluster divides among its partitions. The totals may show room while one share is full.
func (b *Broker) shareOf(key string) string {
	if b.partitions <= 1 {
		return key
	}
	return fmt.Sprintf("partition %d's share of %s", b.partition, key)
}

// ruleHome returns the partition that decides the declared rule for an address. All have a copy.
func ruleHome(on Address, partitions int) int {
	if on.Queue {
		return Home(on.Name, partitions)
	}
	return primary
}

func (p placement) everyPartition() partset.Set { return partset.Every(p.partitions) }

// nextID returns an id for a message, a queue or a client. Its remainder
// by the number of partitions is this partition, so it is unique in the cluster.
func (b *Broker) nextID() uint64 { return b.ids.Add(uint64(b.partitions)) }

// raiseIDs makes every later id higher than id.
func (b *Broker) raiseIDs(id uint64) {
	step := uint64(b.partitions)
	id += (uint64(b.partition) + step - id%step) % step
	for old := b.ids.Load(); old < id && !b.ids.CompareAndSwap(old, id); {
		old = b.ids.Load()
	}
}
