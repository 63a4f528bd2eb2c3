// Package redelivery says which of a durable queue's messages may have gone out before a crash, and what must be synced before one goes out.
//
// Nothing is stored when a message goes out, so after a crash the broker cannot tell which did. A queue
// stores only whether it is being consumed. If it was at the crash, all that it held then is in doubt.
package redelivery

import (
	"time"

	"bridge/core/internal/journal"
	"bridge/core/internal/message"
)

// linger is how long a queue still counts as consumed after a stopped consumer has
// settled its last delivery. By then the flags of what came back are written.
const linger = time.Second

// A State is one queue's, whose lock guards it. The queue stores the exported fields.
type State struct {
	Consumed bool
	Doubt    uint64 // Messages up to this id may have gone out before a crash.

	since  uint64          // Messages up to this id were stored before Consumed was,
	seq    journal.Seq     // so they go out only once this is synced.
	idleAt message.Instant // when the last consumer left

	purgedFrom uint64
	purgeSeq   journal.Seq
}

// InDoubt reports whether a message that recovery has found may have gone out.
func (s *State) InDoubt(id uint64) bool { return s.Consumed || id <= s.Doubt }

// Recovered takes the highest id that recovery has found, and reports whether the state must be stored anew.
func (s *State) Recovered(highest uint64) (changed bool) {
	changed = s.Consumed
	if changed {
		*s = State{Doubt: highest}
	}
	return changed
}

// Joined notes a new consumer. If it is the first, save stores the state and returns that commit.
func (s *State) Joined(lastID uint64, save func() journal.Seq) {
	s.idleAt = 0
	if !s.Consumed {
		s.Consumed, s.since = true, lastID
		s.seq = save()
	}
}

// Left notes that no consumer holds anything any more.
func (s *State) Left(now message.Instant) {
	if s.Consumed {
		s.idleAt = now
	}
}

// Due returns when to call Rest, or 0.
func (s *State) Due() message.Instant {
	if s.idleAt == 0 {
		return 0
	}
	return s.idleAt.Add(linger)
}

// Rest ends Consumed if that is due, and reports whether the state must be stored anew.
func (s *State) Rest(now message.Instant) (changed bool) {
	changed = s.Due().Passed(now)
	if changed {
		s.Consumed, s.idleAt = false, 0
	}
	return changed
}

// HoldBack keeps the messages above an id off the wire until a commit is synced, in which a purge has removed
// earlier ones. After a crash, those would otherwise come back and be delivered behind later messages.
func (s *State) HoldBack(id uint64, seq journal.Seq, isSynced func(journal.Seq) bool) {
	if !isSynced(s.purgeSeq) {
		id = min(id, s.purgedFrom)
	}
	s.purgedFrom, s.purgeSeq = id, seq
}

// SeqFor returns what must be synced before a message goes out.
func (s *State) SeqFor(id uint64) (seq journal.Seq) {
	if id <= s.since {
		seq = s.seq
	}
	if id > s.purgedFrom {
		seq = max(seq, s.purgeSeq)
	}
	return seq
}
