package sendqueue

import (
	"bridge/core/internal/entrylist"
	"bridge/core/internal/journal"
	"bridge/core/internal/memory"
)

const (
	// These are what an Item, a frameRun and a delivery take in memory.
	itemBytes     = 64
	frameRunBytes = 8
	deliveryBytes = 120

	// A batch's own memory is counted in steps of this many bytes, so that most deliveries update no counter.
	countStep = 4 << 10

	// pooledBatchBytes bounds a batch that is kept for reuse.
	pooledBatchBytes = 1 << 20
)

// A Batch is what a writer takes from its send queue at once.
type Batch[D, C any] struct {
	items  []Item[D, C]
	runs   []frameRun // There is one for each item that stands for frames, in the same order.
	frames []byte     // The bytes of all runs lie here back to back.

	// The writer has got this far in each of those.
	itemsDone, runsDone, framesDone int

	deliveries int64
	counted    int64 // The batch adds this much to the memory in use,
	writing    int64 // and this much of that by AddWriting.
}

// An Item is a delivery from a queue, a message straight from a topic, or else the batch's next frameRun.
type Item[D, C any] struct {
	Delivery *D              // It is set for a delivery from a queue.
	Consumer *C              // It is set for a message straight from a topic.
	Entry    entrylist.Entry // It holds the message of either.
	Seq      journal.Seq     // The item is not written before this commit is synced.
}

// IsFrame reports whether the item stands for control frames.
func (it *Item[D, C]) IsFrame() bool { return it.Delivery == nil && it.Consumer == nil }

// A frameRun is some control frames in a row that wait for the same commit.
type frameRun struct {
	size      uint32
	elsewhere bool // They wait for the client's syncs in other partitions too.
}

// addFrame appends a copy of frame, to the last run if that waits for the same commit.
func (b *Batch[D, C]) addFrame(frame []byte, seq journal.Seq, elsewhere bool) {
	last := len(b.items) - 1
	if last < 0 || !b.items[last].IsFrame() || b.items[last].Seq != seq {
		b.items = append(b.items, Item[D, C]{Seq: seq})
		b.runs = append(b.runs, frameRun{})
	}
	b.frames = append(b.frames, frame...)
	run := &b.runs[len(b.runs)-1]
	run.size += uint32(len(frame))
	run.elsewhere = run.elsewhere || elsewhere
}

// Rest returns the items that are yet to be written.
func (b *Batch[D, C]) Rest() []Item[D, C] { return b.items[b.itemsDone:] }

// Advance passes the first of those.
func (b *Batch[D, C]) Advance() { b.itemsDone++ }

// TakeFrames returns the frames of the next item that stands for some.
func (b *Batch[D, C]) TakeFrames() (frames []byte, elsewhere bool) {
	run := b.runs[b.runsDone]
	frames = b.frames[b.framesDone:][:run.size]
	b.runsDone++
	b.framesDone += len(frames)
	return frames, run.elsewhere
}

func (b *Batch[D, C]) size() int64 {
	return int64(cap(b.items))*itemBytes + int64(cap(b.runs))*frameRunBytes + int64(cap(b.frames)) + b.deliveries*deliveryBytes
}

// count brings the memory in use up to date after the batch has grown.
func (b *Batch[D, C]) count(mem *memory.Account) {
	grown := b.size() - b.counted
	if grown < countStep {
		return
	}
	b.counted += grown
	// What comes straight from topics is bounded by the subscribers' buffers instead.
	if b.deliveries > 0 {
		b.writing += grown
		mem.AddWriting(grown)
	} else {
		mem.Add(grown)
	}
}

// recycle ends a batch that has been written.
func (b *Batch[D, C]) recycle(s *Shared) {
	mem := s.Memory
	mem.Free(b.counted - b.writing)
	mem.AddWriting(-b.writing)
	clear(b.items)
	*b = Batch[D, C]{items: b.items[:0], runs: b.runs[:0], frames: b.frames[:0]}
	if b.size() <= pooledBatchBytes {
		s.batches.Put(b)
	}
}
