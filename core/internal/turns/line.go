// Package turns decides which of a queue's consumers is offered the next message. A consumer
// that cannot take one steps out of line, so an offer costs the same however many are busy.
package turns

// A Seat is one member's place in a Line. Set its exported fields before it joins.
type Seat[T any] struct {
	Member   T
	Priority int // the highest goes first

	served uint64 // when it last had its turn, by the line's clock
	joined uint64
	index  int32 // among the ready or the idle
	state  state
}

type state uint8

const (
	absent state = iota
	ready
	idle
	parked
)

// before orders seats by priority, and those of one priority by how long they have waited.
func (s *Seat[T]) before(other *Seat[T]) bool {
	switch {
	case s.Priority != other.Priority:
		return s.Priority > other.Priority
	case s.served != other.served:
		return s.served < other.served
	default:
		return s.joined < other.joined
	}
}

// A Line holds seats that are ready, idle or parked. A seat keeps its turn while it is
// idle or parked. The zero Line is empty. It has no lock of its own.
type Line[T any] struct {
	ready []*Seat[T] // a binary heap; container/heap would put interface calls on the way of every message
	idle  []*Seat[T]
	clock uint64
}

// Join adds a seat, which is ready.
func (l *Line[T]) Join(s *Seat[T]) {
	l.clock++
	s.joined = l.clock
	l.move(s, ready)
}

// Leave removes a seat, if it is in the line.
func (l *Line[T]) Leave(s *Seat[T]) { l.move(s, absent) }

// First returns the ready seat whose turn it is, or nil.
func (l *Line[T]) First() *Seat[T] {
	if len(l.ready) == 0 {
		return nil
	}
	return l.ready[0]
}

// Served puts a ready seat behind the others of its priority.
func (l *Line[T]) Served(s *Seat[T]) {
	l.clock++
	s.served = l.clock
	l.sift(s, int(s.index))
}

// Park takes a seat out of turn until Wake.
func (l *Line[T]) Park(s *Seat[T]) { l.move(s, parked) }

// Idle takes a seat out of turn until Wake or WakeIdle.
func (l *Line[T]) Idle(s *Seat[T]) { l.move(s, idle) }

// Wake makes a seat ready, if it is in the line.
func (l *Line[T]) Wake(s *Seat[T]) {
	if s.state == idle || s.state == parked {
		l.move(s, ready)
	}
}

// WakeIdle makes every idle seat ready.
func (l *Line[T]) WakeIdle() {
	for len(l.idle) > 0 {
		l.move(l.idle[len(l.idle)-1], ready)
	}
}

func (l *Line[T]) move(s *Seat[T], to state) {
	switch s.state {
	case ready:
		if last := pop(&l.ready); last != s {
			l.sift(last, int(s.index))
		}
	case idle:
		if last := pop(&l.idle); last != s {
			l.idle[s.index], last.index = last, s.index
		}
	default:
	}
	s.state = to
	switch to {
	case ready:
		l.ready = append(l.ready, s)
		l.sift(s, len(l.ready)-1)
	case idle:
		s.index = int32(len(l.idle))
		l.idle = append(l.idle, s)
	default:
	}
}

func pop[T any](seats *[]*Seat[T]) *Seat[T] {
	end := len(*seats) - 1
	last := (*seats)[end]
	(*seats)[end] = nil
	*seats = (*seats)[:end]
	return last
}

// sift fills a gap in the heap with s, and moves that up or down to its place.
func (l *Line[T]) sift(s *Seat[T], gap int) {
	for gap > 0 && s.before(l.ready[(gap-1)/2]) {
		gap = l.fill(gap, (gap-1)/2)
	}
	for child := 2*gap + 1; child < len(l.ready); child = 2*gap + 1 {
		if child+1 < len(l.ready) && l.ready[child+1].before(l.ready[child]) {
			child++
		}
		if !l.ready[child].before(s) {
			break
		}
		gap = l.fill(gap, child)
	}
	l.ready[gap], s.index = s, int32(gap)
}

// fill moves a seat into a gap, and returns the gap that it leaves.
func (l *Line[T]) fill(gap, from int) int {
	l.ready[gap] = l.ready[from]
	l.ready[gap].index = int32(gap)
	return from
}
