package partset

import (
	"hash/crc32"

	"bridge/core/internal/message"
)

// Primary is the partition that keeps what belongs to no one queue: retained
// messages, histories, logs, delayed topic messages and the topics' declared rules.
const Primary = 0

// Home returns the partition, of so many, in which a named queue or a backlog lives.
// Stored data depends on the result, so it never changes.
func Home(queue string, partitions int) int {
	if partitions <= 1 || message.BacklogKindOf(queue).InPrimary {
		return Primary
	}
	return int(crc32.ChecksumIEEE([]byte(queue)) % uint32(partitions))
}

// RuleHome returns the partition that decides the declared rule for an address. All have a copy.
func RuleHome(on message.Address, partitions int) int {
	if on.Queue {
		return Home(on.Name, partitions)
	}
	return Primary
}
