package store

import (
	"cmp"
	"iter"
	"slices"
	"sync"

	"bridge/core"
)

// recent is what only the log has so far, merged into one batch. So a message
// that is acked soon after it came never reaches bbolt.
type recent struct {
	holds       []core.Hold // backs the messages'
	weight      int64
	lastChanged uint64 // the highest id among the changes

	mu sync.Mutex // held to change Messages, and to read it without the partition's writeMu
	core.Batch
}

// add merges a batch that follows the others.
func (r *recent) add(batch *core.Batch) {
	if len(batch.Messages) > 0 && r.lastChanged >= batch.Messages[0].Message.ID {
		// A change that came before its message must go on changing nothing.
		first := batch.Messages[0].Message.ID
		r.Changes, r.lastChanged = slices.DeleteFunc(r.Changes, func(c core.Change) bool { return c.ID >= first }), first-1
	}
	for _, c := range batch.Changes {
		r.lastChanged = max(r.lastChanged, c.ID)
	}
	r.Changes, r.State = append(r.Changes, batch.Changes...), append(r.State, batch.State...)
	r.weight += estimateBytes(batch)

	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range batch.Messages {
		start := len(r.holds)
		r.holds = append(r.holds, s.Holds...)
		r.Messages = append(r.Messages, core.Stored{Message: s.Message, Holds: r.holds[start:]})
	}
}

// forget is called once bbolt has it all.
func (r *recent) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	clear(r.Messages)
	clear(r.State)
	r.Batch = core.Batch{Messages: r.Messages[:0], Changes: r.Changes[:0], State: r.State[:0]}
	r.holds, r.weight, r.lastChanged = r.holds[:0], 0, 0
}

// load is Partition.Load for the recent messages. It leaves the others alone.
func (r *recent) load(ids []uint64, into []*core.Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, id := range ids {
		at, ok := slices.BinarySearchFunc(r.Messages, id, func(s core.Stored, id uint64) int { return cmp.Compare(s.Message.ID, id) })
		if ok {
			into[i] = r.Messages[at].Message
		}
	}
}

// An overlay shows a reader of the bbolt file what the recent batches make of it, with no write to either.
type overlay struct {
	state    map[string][]byte // nil for a record that was deleted
	changes  []core.Change     // sorted; those for messages that were visited are gone
	messages []core.Stored
}

func (r *recent) overlay() *overlay {
	o := &overlay{state: make(map[string][]byte), changes: slices.Clone(r.Changes), messages: r.Messages}
	sortChanges(o.changes)
	for _, s := range r.State {
		o.state[s.Key] = s.Value
	}
	return o
}

// replaces reports whether the file's state record is out of date.
func (o *overlay) replaces(s core.State) bool {
	_, found := o.state[s.Key]
	return found
}

// states visits the state records that are newer than the file's.
func (o *overlay) states() iter.Seq[core.State] {
	return func(yield func(core.State) bool) {
		for key, value := range o.state {
			if value != nil && !yield(core.State{Key: key, Value: value}) {
				return
			}
		}
	}
}

// current changes a message's holds in place. Call it in order of id.
func (o *overlay) current(id uint64, holds []core.Hold) []core.Hold {
	if len(holds) == 0 {
		return nil
	}
	var own []core.Change
	own, o.changes = cut(o.changes, id)
	return changed(holds, own)
}

// added visits the live messages that follow the file's.
func (o *overlay) added() iter.Seq[core.Stored] {
	return func(yield func(core.Stored) bool) {
		for _, s := range o.messages {
			s.Holds = slices.Clone(s.Holds)
			sortHolds(s.Holds)
			s.Holds = o.current(s.Message.ID, s.Holds)
			if len(s.Holds) > 0 && !yield(s) {
				return
			}
		}
	}
}
