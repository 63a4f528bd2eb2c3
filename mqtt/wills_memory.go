package mqtt

import (
	"fmt"
	"sync"

	"bridge/core"
)

const (
	// includedWillBytes of a will are part of the documented cost of its connection.
	includedWillBytes = 1 << 10

	// blockedWillBytes is what a blocked will takes besides its record, mostly for its timer.
	blockedWillBytes = 512
)

var errWillsFull = fmt.Errorf("%w: large and blocked wills take an eighth of limits.memory", core.ErrFull)

// willMemory counts what no connection's cost covers as memory in use: the excess of large wills, and all of blocked ones.
type willMemory struct {
	broker *core.Broker

	mu    sync.Mutex
	byKey map[string]int64
	bytes int64
}

func excessOf(record []byte) int64 { return int64(max(len(record)-includedWillBytes, 0)) }

// set says what the will under a key counts for.
func (m *willMemory) set(key string, bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.setLocked(key, bytes)
}

// reserve is set, unless the wills would then take too much.
func (m *willMemory) reserve(key string, bytes int64) error {
	limit := m.broker.Limits().Memory
	m.mu.Lock()
	defer m.mu.Unlock()
	if more := bytes - m.byKey[key]; more > 0 && limit > 0 && m.bytes+more > limit/8 {
		return errWillsFull
	}
	m.setLocked(key, bytes)
	return nil
}

func (m *willMemory) setLocked(key string, bytes int64) {
	more := bytes - m.byKey[key]
	m.bytes += more
	m.broker.CountMemory(more)
	if bytes == 0 {
		delete(m.byKey, key)
	} else {
		m.byKey[key] = bytes
	}
}
