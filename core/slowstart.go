package core

import "bridge/core/internal/entrylist"

// startsSlowlyLocked reports whether an entry counts towards k's slow start. In a backlog a
// non-persistent one does not, since a topic's subscriber wants it now or not at all.
// Nor does any in an exclusive queue, which no other client could take over.
func (q *Queue) startsSlowlyLocked(k *Consumer, flags entrylist.Flags) bool {
	return !k.slowStart.Over() && !k.needsAck(flags.Guarantee()) &&
		(q.kind == namedKind && !q.endsWithItsClient() || q.kind == backlogKind && flags.Guarantee() > AtMostOnce)
}
