package core

import (
	"sync/atomic"

	"bridge/core/internal/message"
	"bridge/core/internal/policy"
)

// memory counts the bytes of messages in RAM, each once however many hold it.
// docs/architecture.md says how each kind of use is bounded.
type memory struct {
	message.Memory
	writing atomic.Int64 // the part of that which writers have loaded and gathered, and the deliveries that wait for them
	copies  atomic.Int64 // of the large messages that encoders copy, until they are written

	allowances allowances
	loads      largeLoads
}

// CountMemory adds messages that an adapter keeps by itself to the memory
// in use, or with a negative number takes them out. The adapter bounds them.
func (b *Broker) CountMemory(bytes int64) { b.memory.Add(bytes) }

func (mem *memory) addWriting(bytes int64) {
	if bytes != 0 {
		mem.Add(bytes)
		mem.writing.Add(bytes)
	}
}

// perClient returns how many bytes a client may have on their way to it: usual,
// or very few while so many clients are slow that together they hold too much.
func (mem *memory) perClient(usual int64, rules *policy.Rules) int64 {
	if policy.Exceeds(mem.writing.Load(), rules.WritingBytes) {
		return min(usual, 4<<10)
	}
	return usual
}
