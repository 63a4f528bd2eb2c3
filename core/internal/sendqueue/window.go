package sendqueue

import (
	"math"

	"bridge/core/internal/policy"
)

// This file bounds what queues offer one client: its unacked deliveries, and the bytes that wait to be written. A consumer
// that is refused a reservation starves. The methods that make room report whether one may now have some: see NextStarved.

// A Window bounds the unacked deliveries of some of a client's consumers together. Their Queue guards it. A nil Window is never full.
type Window[C any] struct {
	size    int // 0 is no bound
	unacked int
	waiting []*C // They were refused because it was full.
}

func (w *Window[C]) full() bool { return w != nil && w.size > 0 && w.unacked >= w.size }

// starving lists consumers by what they lack, longest waiting first.
type starving[C any] struct{ wantBytes, wantWindow []*C }

func (s *starving[C]) len() int {
	if s == nil {
		return 0
	}
	return len(s.wantBytes) + len(s.wantWindow)
}

func (q *Queue[D, C]) starveLocked() *starving[C] {
	if q.starving == nil {
		q.starving = new(starving[C])
	}
	return q.starving
}

func (q *Queue[D, C]) windowOpenLocked() bool { return q.window == 0 || q.unacked < q.window }

func (q *Queue[D, C]) takesBytesLocked() bool {
	rules := q.Shared.Rules.Load()
	return q.waiting.Offered*(1+int64(q.Sharers)) < q.Shared.Memory.PerClient(rules.SendBytes, rules)
}

// Reserve takes the room for one more delivery to k, which counts against w too. If there is none, k starves, unless there never will be.
func (q *Queue[D, C]) Reserve(k *C, w *Window[C], size uint32, needsAck bool) (reserved, starves bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.broken || q.closing:
		return false, false
	case needsAck && w.full():
		w.waiting = append(w.waiting, k)
	case needsAck && !q.windowOpenLocked():
		s := q.starveLocked()
		s.wantWindow = append(s.wantWindow, k)
	case !q.takesBytesLocked():
		s := q.starveLocked()
		s.wantBytes = append(s.wantBytes, k)
	default:
		q.waiting.Offered += OfferedBytes(size)
		if needsAck {
			q.unacked++
			if w != nil {
				w.unacked++
			}
		}
		return true, false
	}
	return false, true
}

// Close refuses all reservations from now on.
func (q *Queue[D, C]) Close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closing = true
}

// AddOffered counts bytes as offered with no reservation, or with a negative number takes them out.
func (q *Queue[D, C]) AddOffered(bytes int64) (room bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting.Offered += bytes
	return bytes <= 0 && q.starving.len() > 0
}

// TakeCredit counts an unacked delivery that needed no reservation.
func (q *Queue[D, C]) TakeCredit() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.unacked++
}

// ReturnCredit counts an unacked delivery out, of w too.
func (q *Queue[D, C]) ReturnCredit(w *Window[C]) (room bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.unacked--
	if w != nil {
		w.unacked--
		q.reopenLocked(w)
	}
	return q.starving != nil && len(q.starving.wantWindow) > 0
}

// Unacked returns the number of deliveries that the client has yet to settle.
func (q *Queue[D, C]) Unacked() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return int(q.unacked)
}

// SetWindow bounds the unacked deliveries of the consumers in w, or for nil of all. Zero is no bound.
func (q *Queue[D, C]) SetWindow(w *Window[C], size int) (room bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if w == nil {
		q.window = int32(min(size, math.MaxInt32))
	} else {
		w.size = size
		q.reopenLocked(w)
	}
	return q.starving.len() > 0
}

// Tightest returns the least of a bound, the client's window and w. Zero is no bound.
func (q *Queue[D, C]) Tightest(bound int, w *Window[C]) int {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, size := range [...]int{int(q.window), policy.Or(w, Window[C]{}).size} {
		if size > 0 && (bound == 0 || size < bound) {
			bound = size
		}
	}
	return bound
}

// reopenLocked has those that wait for w resumed as those are that wait for the client's own window.
func (q *Queue[D, C]) reopenLocked(w *Window[C]) {
	if len(w.waiting) == 0 || w.full() {
		return
	}
	s := q.starveLocked()
	s.wantWindow = append(s.wantWindow, w.waiting...)
	clear(w.waiting)
	w.waiting = w.waiting[:0]
}

// Starved returns the number of consumers that starve.
func (q *Queue[D, C]) Starved() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.starving.len()
}

// NextStarved takes out the consumer that has waited longest for room that there now is, or returns nil.
func (q *Queue[D, C]) NextStarved() *C {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch s := q.starving; {
	case s == nil:
	case len(s.wantWindow) > 0 && q.windowOpenLocked():
		return shift(&s.wantWindow)
	case len(s.wantBytes) > 0 && q.takesBytesLocked():
		return shift(&s.wantBytes)
	}
	return nil
}

func shift[C any](waiting *[]*C) *C {
	list := *waiting
	first := list[0]
	list[0] = nil
	if len(list) == 1 {
		*waiting = list[:0] // The array is kept, so that a lone consumer starves without allocating.
	} else {
		*waiting = list[1:]
	}
	return first
}
