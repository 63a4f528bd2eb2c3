// Package memory counts what is in RAM against limits.memory, and decides who may take more
// of it for a large message: a reader, an encoder that copies one, or a load from disk.
// docs/architecture.md says how each kind of use is bounded.
package memory

import (
	"context"
	"log/slog"
	"sync/atomic"

	"bridge/core/internal/message"
	"bridge/core/internal/policy"
)

// Options tie an Account to its broker.
type Options struct {
	Rules     func() *policy.Rules
	Log       *slog.Logger
	Spawn     func(work func(context.Context)) // runs work in the background
	Clients   func() []Client                  // those that are connected
	TimedOut  func() error                     // returns the refusal for a reader that has waited too long
	Clustered bool                             // what is committed is also copied to other partitions
}

// A Client is a connection, as far as it holds memory. It must be comparable.
type Client interface {
	// OwesAcks reports whether it holds unacked deliveries, so that reading on is what may free memory.
	OwesAcks() bool
	// AwaitForwarded returns once the other partitions have what it has published.
	AwaitForwarded()
	// Writes returns a number that is odd while a write to it is under way, and changes as that makes progress.
	Writes() uint32
	// Causes reports whether it holds what is short, and has not been evicted yet.
	Causes(s Shortage) bool
	// Evict ends the connection, and the write with it.
	Evict()
}

// An Account counts the bytes of messages in RAM, each once however many hold it.
type Account struct {
	message.Memory
	writing atomic.Int64 // the part of that which writers have loaded and gathered, and the deliveries that wait for them
	copies  atomic.Int64 // of the large messages that encoders copy, until they are written

	options    Options
	allowances allowances
	loads      loads
}

// Init comes before any other use.
func (mem *Account) Init(o Options) { mem.options = o }

func (mem *Account) limit() int64 { return mem.options.Rules().Limits.Memory }

// AddWriting is Add for what is on its way to clients. A negative number reverses it.
func (mem *Account) AddWriting(bytes int64) {
	if bytes != 0 {
		mem.Add(bytes)
		mem.writing.Add(bytes)
	}
}

// PerClient returns how many bytes a client may have on their way to it: usual,
// or very few while so many clients are slow that together they hold too much.
func (mem *Account) PerClient(usual int64, rules *policy.Rules) int64 {
	if policy.Exceeds(mem.writing.Load(), rules.WritingBytes) {
		return min(usual, 4<<10)
	}
	return usual
}
