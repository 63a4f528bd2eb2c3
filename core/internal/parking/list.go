// Package parking keeps the requests of one client that cannot take effect at once, with all that must not overtake them.
// It bounds them, and cuts them into runs. What a request is, and how it is carried out, is its caller's business.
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

// A Kind says what is parked.
type Kind uint8

// The kinds.
const (
	Request    Kind = iota // a publish or a transaction
	Settlement             // an ack or a reject, which must not outlive an earlier request
	Reply                  // a frame that must not overtake the answer to an earlier request
)

// An Item is one thing that waits.
type Item[T any] struct {
	Value   T
	Bytes   int64 // what it counts for against the bounds
	Frees   int64 // the bytes on disk that its acks will free
	Kind    Kind
	Answers bool // It may send a frame.
}

// A List holds the items in order. Its owner's lock guards it, and one goroutine works through it. The zero List is empty.
type List[T any] struct {
	Moved wakeup.Signal // Its owner fires it after each run.

	waiting  []Item[T] // The first is being tried.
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

// Push appends an item.
func (l *List[T]) Push(item Item[T]) {
	l.waiting = append(l.waiting, item)
	l.count(&item, +1)
}

func (l *List[T]) count(item *Item[T], sign int) {
	l.bytes += int64(sign) * item.Bytes
	l.credit = max(l.credit+int64(sign)*item.Frees, 0)
	if item.Answers {
		l.answers += sign
	}
	if item.Kind == Settlement {
		l.settlements += sign
	}
}

// Len returns the number of items.
func (l *List[T]) Len() int { return len(l.waiting) }

// Settlements returns how many of the items are of that kind.
func (l *List[T]) Settlements() int { return l.settlements }

// Bytes returns what all items count for.
func (l *List[T]) Bytes() int64 { return l.bytes }

// BytesBehindFirst leaves out the first item, which may be of any size.
func (l *List[T]) BytesBehindFirst() int64 { return l.bytes - l.waiting[0].Bytes }

// Answers reports whether an item may send a frame.
func (l *List[T]) Answers() bool { return l.answers > 0 }

// Mark returns a function that reports whether the items that wait now have all left.
func (l *List[T]) Mark() (passed func() bool) {
	last := l.finished + len(l.waiting)
	return func() bool { return l.finished >= last }
}

// Spend reports whether the waiting acks will free any room on disk that is not spoken for, and takes some bytes of that.
func (l *List[T]) Spend(bytes int64) bool {
	if l.credit <= 0 {
		return false
	}
	l.credit -= bytes
	return true
}

// Refuse ends the wait of the present run, and of all later ones. It does nothing before the first run.
func (l *List[T]) Refuse() {
	if l.interrupt != nil {
		l.refusing = true
		l.interrupt()
	}
}

// BeginRun returns the first item, and those after it that can be dealt with in the same step.
// Requests share a run only if together is set. Refuse calls interrupt.
func (l *List[T]) BeginRun(interrupt context.CancelFunc, together bool) []Item[T] {
	l.interrupt = interrupt
	if l.refusing {
		interrupt()
	}
	n := 1
	switch first := l.waiting[0].Kind; {
	case first == Settlement:
		for n < len(l.waiting) && l.waiting[n].Kind == Settlement {
			n++
		}
	case first == Request && together:
		n = l.runLength()
	}
	return l.waiting[:n:n]
}

// runLength returns how many items go into one run with the first, which is a request.
func (l *List[T]) runLength() int {
	requests := 1
	var bytes int64
	for n := 1; n < len(l.waiting); n++ {
		next := &l.waiting[n]
		if next.Kind == Settlement {
			continue
		}
		if next.Kind != Request || requests == cmp.Or(l.runLimit, runRequests) || bytes >= runBytes {
			return n
		}
		requests++
		bytes += next.Bytes
	}
	return len(l.waiting)
}

// EndRun drops the first items of a run, which are done. What does not fit is tried for nothing, so after a short run the next is short too.
func (l *List[T]) EndRun(tried, done int) {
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
