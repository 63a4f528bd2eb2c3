package core

import (
	"sync/atomic"

	"bridge/core/internal/message"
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
func (mem *memory) perClient(usual int64, rules *rulebook) int64 {
	if exceeds(mem.writing.Load(), rules.writingBytes) {
		return min(usual, 4<<10)
	}
	return usual
}

// budgets divide limits.memory among the places where messages wait.
type budgets struct {
	queueMemory  int64 // queues keep messages in memory up to this use; 0 is no limit
	loadedMemory int64 // up to this use, a large message from disk stays in memory until its client has read it
	bufferMemory int64 // past this use, buffers take little more; 0 is no limit
	windowBytes  int64 // a queue longer than this leaves its stored messages on disk
	journalBytes int64 // written but not yet committed, for each journal
	bufferBytes  int64 // a subscription with no backlog
	outboxBytes  int64 // offered by queues to one client but not yet written
	writingBytes int64 // past this much memory.writing, each client gets little at a time; 0 is no limit
	parkingBytes int64 // one client's blocked publishes
	cacheWeight  int64 // the topic index's cache of channels
}

func divideMemory(limit int64) budgets {
	share := func(fraction, most int64) int64 {
		if limit == 0 {
			return most
		}
		return min(limit/fraction, most)
	}
	var writing int64
	if limit > 0 {
		writing = max(limit/8, 4<<20)
	}
	return budgets{
		writingBytes: writing,
		queueMemory:  limit / 8 * 5,
		loadedMemory: limit / 16 * 11,
		bufferMemory: limit / 4 * 3,
		windowBytes:  share(8, 8<<20),
		journalBytes: share(16, 4<<20),
		bufferBytes:  share(4, 16<<20),
		outboxBytes:  share(32, 512<<10),
		parkingBytes: share(8, 4<<20),
		cacheWeight:  max(share(512, 1<<20), 4096),
	}
}
