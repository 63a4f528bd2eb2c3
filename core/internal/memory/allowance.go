package memory

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"bridge/core/internal/fault"
	"bridge/core/internal/policy"
)

const (
	// grantInterval is how often waiting readers look for memory, because freeing a message fires no signal.
	grantInterval = 5 * time.Millisecond

	// While anybody waits for memory, those who hold some are checked at this
	// interval, and lose it after that many checks without progress. Counting
	// checks, not time, keeps a pause of the broker from being held against them.
	stallInterval = 500 * time.Millisecond
	stallChecks   = 6

	// A sender makes progress when it has sent this fraction of its allowance.
	progressFraction = 64

	// pacedBytes is the size from which a message keeps its allowance until other partitions have it.
	pacedBytes = 1 << 20
)

var errSlowSender = fmt.Errorf("%w: a large message arrived too slowly while others waited for limits.memory", fault.ErrFull)

// An Allowance is the memory in which one large message is read. Grow it as the
// bytes arrive, and release it once the message is published. One goroutine uses it.
//
// Allowances share a part of limits.memory. If each held half a message, none
// could finish, so one at a time may overdraw that part.
type Allowance struct {
	account *Account
	client  Client // nil before the login, and for a request
	evict   func(error)

	forwarding atomic.Bool
	receiving  atomic.Bool
	received   atomic.Int64 // since its last progress

	// allowances.mu guards these.
	number  uint64 // in order of first Grow
	size    int64
	share   int64 // what it takes of the allowances' part
	counted int64 // what it adds to the memory in use
	wanted  int64 // the size that it waits for
	granted chan struct{}
	stalls  int // checks since its last progress
}

// allowances decides which readers get memory.
type allowances struct {
	mu          sync.Mutex
	numbers     uint64
	holders     map[*Allowance]struct{}
	waiting     []*Allowance // oldest first
	overdrawn   *Allowance
	newestFirst bool // the last overdraft was wasted, and those that came with it may be no better
	share       int64
	counted     int64
	writers     int  // how many wait for others' copies to be written
	watching    bool // watch is running
}

// NewAllowance returns an empty allowance for what a client sends, which may be nil. If the
// sender stalls while others wait for memory, evict is called. It must end the read, and must not block.
func (mem *Account) NewAllowance(c Client, evict func(reason error)) *Allowance {
	return &Allowance{account: mem, client: c, evict: evict}
}

// Grow waits until the allowance is that many bytes, for limits.block_timeout at most.
func (a *Allowance) Grow(ctx context.Context, bytes int64) error {
	mem, all := a.account, &a.account.allowances
	granted := make(chan struct{})
	all.mu.Lock()
	if a.number == 0 {
		all.numbers++
		a.number = all.numbers
	}
	a.wanted, a.granted = bytes, granted
	at, _ := slices.BinarySearchFunc(all.waiting, a.number, func(other *Allowance, n uint64) int { return cmp.Compare(other.number, n) })
	all.waiting = slices.Insert(all.waiting, at, a)
	mem.grantLocked()
	mem.watchLocked()
	all.mu.Unlock()

	var timeout <-chan time.Time
	if limit := mem.options.Rules().Limits.BlockTimeout; limit > 0 {
		timeout = time.After(limit)
	}
	var err error
	select {
	case <-granted:
		return nil
	case <-ctx.Done():
		err = context.Cause(ctx)
	case <-timeout:
		err = fmt.Errorf("%w, and limits.block_timeout has passed", mem.options.TimedOut())
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	all.waiting = slices.DeleteFunc(all.waiting, func(other *Allowance) bool { return other == a })
	return err
}

// Receive runs one read into the allowance's memory, and notes the sender's progress.
func (a *Allowance) Receive(read func() (int, error)) (int, error) {
	a.receiving.Store(true)
	n, err := read()
	a.received.Add(int64(n))
	a.receiving.Store(false)
	return n, err
}

// HandOver says that the memory has become a message's body, which the core counts by itself.
func (a *Allowance) HandOver() {
	all := &a.account.allowances
	all.mu.Lock()
	defer all.mu.Unlock()
	a.leaveCountLocked()
}

// Release gives the memory back. The allowance is not used again.
func (a *Allowance) Release() {
	if a.account.options.Clustered && a.client != nil && a.size >= pacedBytes {
		// This paces a publisher as a congested journal does on a single node. Without
		// it, any number of large messages could meet in one commit of another partition.
		a.forwarding.Store(true)
		a.client.AwaitForwarded()
	}
	all := &a.account.allowances
	all.mu.Lock()
	defer all.mu.Unlock()
	a.leaveCountLocked()
	a.leaveShareLocked()
	delete(all.holders, a)
	a.account.grantLocked()
}

func (a *Allowance) leaveCountLocked() {
	mem := a.account
	mem.Free(a.counted)
	if a.share > 0 {
		mem.allowances.counted -= a.counted
	}
	a.counted = 0
}

// leaveShareLocked lets others read in a's place. What it still holds counts like any message.
func (a *Allowance) leaveShareLocked() {
	all := &a.account.allowances
	if a.share > 0 {
		all.counted -= a.counted
	}
	all.share -= a.share
	a.share = 0
	if all.overdrawn == a {
		all.overdrawn = nil
	}
}

// grantLocked serves the waiting allowances for which there is memory.
func (mem *Account) grantLocked() {
	all, rules := &mem.allowances, mem.options.Rules()
	all.waiting = slices.DeleteFunc(all.waiting, func(a *Allowance) bool {
		granted := a == all.overdrawn || mem.hasShareLocked(a.wanted-a.share, rules)
		if granted {
			a.grantLocked()
		}
		return granted
	})
	if all.overdrawn != nil {
		return
	}
	for i := range all.waiting {
		if all.newestFirst {
			i = len(all.waiting) - 1 - i
		}
		if a := all.waiting[i]; !mem.usedUpLocked(rules) || a.client != nil && a.client.OwesAcks() {
			all.waiting = slices.Delete(all.waiting, i, i+1)
			all.overdrawn, all.newestFirst = a, false
			a.grantLocked()
			return
		}
	}
}

// hasShareLocked reports whether the allowances' part has that many bytes left.
// It is an eighth of the limit, and up to three eighths while little else is in memory.
func (mem *Account) hasShareLocked(bytes int64, rules *policy.Rules) bool {
	all, limit := &mem.allowances, rules.Limits.Memory
	share := all.share + bytes
	if all.overdrawn != nil {
		share -= all.overdrawn.share
	}
	others := mem.Used() - all.counted
	spacious := !mem.options.Clustered && share+others <= limit/8*3 // a cluster makes several copies of what it commits
	return limit == 0 || spacious || share <= limit/8 && !mem.usedUpLocked(rules)
}

// usedUpLocked reports whether something must leave memory before more large messages are read.
// What writers hold beyond their part is the least that each connection needs, and would never leave.
func (mem *Account) usedUpLocked(rules *policy.Rules) bool {
	messages := mem.Used() - mem.allowances.counted - max(mem.writing.Load()-rules.Limits.Memory/16, 0)
	return messages > rules.Limits.Memory/8*7
}

func (a *Allowance) grantLocked() {
	mem := a.account
	all := &mem.allowances
	a.leaveCountLocked()
	all.share += a.wanted - a.share
	all.counted += a.wanted
	mem.Add(a.wanted)
	a.size, a.share, a.counted, a.stalls = a.wanted, a.wanted, a.wanted, 0
	a.received.Store(0)
	if all.holders == nil {
		all.holders = make(map[*Allowance]struct{})
	}
	all.holders[a] = struct{}{}
	close(a.granted)
}
