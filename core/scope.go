package core

import "math"

// A Scope bounds what an operator removes, so that a purge takes no more than was counted for it.
type Scope struct {
	UpTo   uint64 // the highest id that it takes; see QueueInfo.LastID and Broker.LastID
	Limit  int64  // the most messages that it takes, oldest first
	DryRun bool   // it only counts them
}

// Unbounded returns the Scope that takes everything. The zero Scope takes nothing.
func Unbounded() Scope { return Scope{UpTo: math.MaxUint64, Limit: math.MaxInt64} }

// NewScope returns a Scope from a caller's options. An upTo of zero and a nil limit are no bounds.
func NewScope(upTo uint64, limit *int64, dryRun bool) Scope {
	s := Unbounded()
	s.DryRun = dryRun
	if upTo != 0 {
		s.UpTo = upTo
	}
	if limit != nil {
		s.Limit = *limit
	}
	return s
}

// after returns what is left of s once it has taken n messages.
func (s Scope) after(n int64) Scope {
	s.Limit -= n
	return s
}

// LastID returns an id that no message in this partition exceeds yet, and that every later one will.
func (b *Broker) LastID() uint64 { return b.ids.Load() }
