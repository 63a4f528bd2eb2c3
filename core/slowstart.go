package core

import (
	"time"

	"bridge/core/internal/entrylist"
)

// A consumer that sends no acks has its messages settled as they are written, so
// it takes along all that is in its socket when it leaves. It therefore gets a few at
// first, and more only once it has stayed. After half a second there is no limit.
const (
	slowStartMessages = 5
	slowStartHold     = 250 * time.Millisecond
	slowStartStep     = 50 * time.Millisecond // each multiplies the limit by four
	slowStartSteps    = 5
)

// A slowStart paces one consumer. Its queue's lock guards it.
type slowStart struct {
	began Instant // with the first message
	taken int
	over  bool
}

// next returns 0 if the consumer may take another message now, and otherwise when to ask again.
func (s *slowStart) next(now Instant) Instant {
	if s.began == 0 || now < s.began {
		s.began = now
	}
	limit, until := slowStartMessages, s.began.Add(slowStartHold)
	for step := 0; until.Passed(now); step++ {
		if step == slowStartSteps {
			s.over = true
			return 0
		}
		limit, until = 4*limit, until.Add(slowStartStep)
	}
	if s.taken < limit {
		return 0
	}
	return until
}

// startsSlowlyLocked reports whether an entry counts towards k's slow start. In a backlog a
// non-persistent one does not, since a topic's subscriber wants it now or not at all.
// Nor does any in an exclusive queue, which no other client could take over.
func (q *Queue) startsSlowlyLocked(k *Consumer, flags entrylist.Flags) bool {
	return !k.slowStart.over && !k.needsAck(flags.Guarantee()) &&
		(q.kind == namedKind && !q.endsWithItsClient() || q.kind == backlogKind && flags.Guarantee() > AtMostOnce)
}
