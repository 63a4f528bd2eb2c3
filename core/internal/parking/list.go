package parking

import (
	"cmp"
	"context"

	"bridge/core/internal/wakeup"
)

// One run takes at most this many requests, and this many bytes of them besides the first.
const (
	runRequests = 2048
	runBytes    = 2 << 20
)

// A kind says what is parked.
type kind uint8

// The kinds.
const (
	request    kind = iota // a publish or a transaction
	settlement             // an ack or a reject, which must not outlive an earlier request
	reply                  // a frame that must not overtake the answer to an earlier request
)

// An item is one thing that waits.
type item[T any] struct {
	value   T
	bytes   int64 // what it counts for against the bounds
	frees   int64 // the bytes on disk that its acks will free
	kind    kind
	answers bool // It may send a frame.
}

// A list holds the items in order. Its owner's lock guards it, and one goroutine works through it. The zero list is empty.
type list[T any] struct {
	moved wakeup.Signal // Its owner fires it after each run.

	waiting  []item[T] // The first is being tried.
	finished int       // This many items have left.

	// These are sums over the waiting items.
	bytes       int64
	answers     int
	settlements int
	credit      int64 // what they free, less what requests have taken in advance

	interrupt context.CancelFunc // It ends the wait of the present run.
	refusing  bool               // No item waits for a limit any more.
	runLimit  int                // the most requests in the next run; 0 is runRequests
}

// push appends an item.
func (l *list[T]) push(it item[T]) {
	l.waiting = append(l.waiting, it)
	l.count(&it, +1)
}

func (l *list[T]) count(it *item[T], sign int) {
	l.bytes += int64(sign) * it.bytes
	l.credit = max(l.credit+int64(sign)*it.frees, 0)
	if it.answers {
		l.answers += sign
	}
	if it.kind == settlement {
		l.settlements += sign
	}
}

// len returns the number of items.
func (l *list[T]) len() int { return len(l.waiting) }

// bytesBehindFirst leaves out the first item, which may be of any size.
func (l *list[T]) bytesBehindFirst() int64 { return l.bytes - l.waiting[0].bytes }

// mark returns a function that reports whether the items that wait now have all left.
func (l *list[T]) mark() (passed func() bool) {
	last := l.finished + len(l.waiting)
	return func() bool { return l.finished >= last }
}

// spend reports whether the waiting acks will free any room on disk that is not spoken for, and takes some bytes of that.
func (l *list[T]) spend(bytes int64) bool {
	if l.credit <= 0 {
		return false
	}
	l.credit -= bytes
	return true
}

// refuse ends the wait of the present run, and of all later ones. It does nothing before the first run.
func (l *list[T]) refuse() {
	if l.interrupt != nil {
		l.refusing = true
		l.interrupt()
	}
}

// beginRun returns the first item, and those after it that can be dealt with in the same step.
// Requests share a run only if together is set. refuse calls interrupt.
func (l *list[T]) beginRun(interrupt context.CancelFunc, together bool) []item[T] {
	l.interrupt = interrupt
	if l.refusing {
		interrupt()
	}
	n := 1
	switch first := l.waiting[0].kind; {
	case first == settlement:
		for n < len(l.waiting) && l.waiting[n].kind == settlement {
			n++
		}
	case first == request && together:
		n = l.runLength()
	}
	return l.waiting[:n:n]
}

// runLength returns how many items go into one run with the first, which is a request.
func (l *list[T]) runLength() int {
	requests := 1
	var bytes int64
	for n := 1; n < len(l.waiting); n++ {
		next := &l.waiting[n]
		if next.kind == settlement {
			continue
		}
		if next.kind != request || requests == cmp.Or(l.runLimit, runRequests) || bytes >= runBytes {
			return n
		}
		requests++
		bytes += next.bytes
	}
	return len(l.waiting)
}

// endRun drops the first items of a run, which are done. What does not fit is tried for nothing, so after a short run the next is short too.
func (l *list[T]) endRun(tried, done int) {
	if done < tried {
		l.runLimit = done + 1
	} else {
		l.runLimit = min(2*l.runLimit, runRequests)
	}
	for i := range done {
		l.count(&l.waiting[i], -1)
	}
	clear(l.waiting[:done])
	l.waiting = l.waiting[done:]
	l.finished += done
}
