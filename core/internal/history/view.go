package history

import (
	"iter"
	"math"

	"bridge/core/internal/ids"
	"bridge/core/internal/message"
	"bridge/core/internal/replay"
)

// A View reads what the topics under a filter keep. It loads messages only as they are asked for, and checks no permissions.
type View interface {
	// Retained returns the retained messages, oldest first. It goes on to those that
	// are published meanwhile, since they may replace one that it has not reached.
	Retained(filter string) iter.Seq2[*message.Message, error]
	// Before returns the history with ids below one, newest first.
	Before(filter string, id uint64) iter.Seq2[*message.Message, error]
	// After returns the history with ids above one, oldest first. It ends with what was there when it began.
	After(filter string, id uint64) iter.Seq2[*message.Message, error]
	// Start returns an id up to which the history has only messages from before since.
	Start(filter string, since message.Instant) uint64
}

// Retained implements View.
func (r *Reader) Retained(filter string) iter.Seq2[*message.Message, error] {
	return func(yield func(*message.Message, error) bool) {
		for c := (replay.Cursor{Filter: filter, UpTo: math.MaxUint64}); !c.Done; {
			for m, err := range r.Loader.Messages(r.Slots.Page(&c, func(string) bool { return true })) {
				if !yield(m, err) {
					return
				}
			}
		}
	}
}

// Before implements View.
func (r *Reader) Before(filter string, id uint64) iter.Seq2[*message.Message, error] {
	return r.read(filter, id, true)
}

// After implements View.
func (r *Reader) After(filter string, id uint64) iter.Seq2[*message.Message, error] {
	return r.read(filter, id, false)
}

// Start implements View.
func (r *Reader) Start(filter string, since message.Instant) uint64 {
	start := ids.At(since.Add(-clockSkew).Time())
	for m, err := range r.read(filter, start+1, true) {
		if err != nil || m.Time >= since { // it was stored before ids followed the clock
			return 0
		}
		break
	}
	return start
}
