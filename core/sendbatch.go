package core

import (
	"sync"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/journal"
	"bridge/core/internal/memory"
)

const (
	// These are what a sendItem, a frameRun and a Delivery take in memory.
	itemBytes     = 64
	frameRunBytes = 8
	deliveryBytes = 120

	// A batch's own memory is counted in steps of this many bytes, so that most deliveries update no counter.
	countStep = 4 << 10

	// pooledBatchBytes bounds a batch that is kept for reuse.
	pooledBatchBytes = 1 << 20
)

// A sendBatch is what a writer takes from its send queue at once.
type sendBatch struct {
	items  []sendItem
	runs   []frameRun // There is one for each item that stands for frames, in the same order.
	frames []byte     // The bytes of all runs lie here back to back.

	// The writer has got this far in each of those.
	itemsDone, runsDone, framesDone int

	deliveries int64
	counted    int64 // The batch adds this much to the memory in use,
	writing    int64 // and this much of that by AddWriting.
}

var sendBatches = sync.Pool{New: func() any { return new(sendBatch) }}

// A sendItem is a delivery from a queue, a message straight from a topic, or else the batch's next frameRun.
type sendItem struct {
	delivery *Delivery       // It is set for a delivery from a queue.
	consumer *Consumer       // It is set for a message straight from a topic.
	entry    entrylist.Entry // It holds the message of either.
	seq      journal.Seq     // The item is not written before this commit is synced.
}

func (it *sendItem) isFrame() bool { return it.delivery == nil && it.consumer == nil }

// A frameRun is some control frames in a row that wait for the same commit.
type frameRun struct {
	size      uint32
	elsewhere bool // They wait for the client's syncs in other partitions too.
}

// addFrame appends a copy of frame, to the last run if that waits for the same commit.
func (b *sendBatch) addFrame(frame []byte, seq journal.Seq, elsewhere bool) {
	last := len(b.items) - 1
	if last < 0 || !b.items[last].isFrame() || b.items[last].seq != seq {
		b.items = append(b.items, sendItem{seq: seq})
		b.runs = append(b.runs, frameRun{})
	}
	b.frames = append(b.frames, frame...)
	run := &b.runs[len(b.runs)-1]
	run.size += uint32(len(frame))
	run.elsewhere = run.elsewhere || elsewhere
}

func (b *sendBatch) next() *sendItem { return &b.items[b.itemsDone] }

// takeRun returns the frames of the next item that stands for some.
func (b *sendBatch) takeRun() (frames []byte, elsewhere bool) {
	run := b.runs[b.runsDone]
	frames = b.frames[b.framesDone:][:run.size]
	b.runsDone++
	b.framesDone += len(frames)
	return frames, run.elsewhere
}

func (b *sendBatch) size() int64 {
	return int64(cap(b.items))*itemBytes + int64(cap(b.runs))*frameRunBytes + int64(cap(b.frames)) + b.deliveries*deliveryBytes
}

// count brings the memory in use up to date after the batch has grown.
func (b *sendBatch) count(mem *memory.Account) {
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
func (b *sendBatch) recycle(mem *memory.Account) {
	mem.Free(b.counted - b.writing)
	mem.AddWriting(-b.writing)
	clear(b.items)
	*b = sendBatch{items: b.items[:0], runs: b.runs[:0], frames: b.frames[:0]}
	if b.size() <= pooledBatchBytes {
		sendBatches.Put(b)
	}
}
