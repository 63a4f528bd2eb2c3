package link

import "time"

// A message that is refused this many times in a row has its topic held, so that the others can go on.
var maxStrikes = map[refusalKind]int{
	denied:      1,
	unanswered:  3,
	unexplained: 5,
	throttled:   7, // the pauses between these outlast a quota that is renewed every few seconds
}

// Two refusals this close together are taken to have one cause.
const repeatTime = 10 * time.Second

// A verdict is what to do about a refusal.
type verdict uint8

const (
	retry       verdict = iota // after a pause, and in its place
	retrySlowly                // likewise, and at a lower rate
	holdTopic                  // the other topics go on
	deadLetter
)

// An attribution says how the link came to connect a refusal with a message.
type attribution uint8

const (
	named    attribution = iota // the remote's answer names it
	onlyOne                     // the connection ended, and nothing else was unconfirmed
	oldestOf                    // the connection ended, and it is the oldest of several
)

// retries decides what a refusal means. It outlives the connection, since closing
// that is the only way in which an MQTT 3.1.1 broker can refuse.
type retries struct {
	holds holds
	pause backoff

	struck   uint64 // the message that was refused last
	strikes  int    // how often in a row
	struckAt time.Time

	isolateUpTo uint64 // messages up to this id go one at a time, to find the one that ends the connection
}

// refused judges the first refusal of a round. lastSent is the id of the newest message that went out.
func (r *retries) refused(m *outgoing, no *refusal, how attribution, lastSent uint64, now time.Time) verdict {
	certain := how != oldestOf
	switch {
	case certain && no.kind == invalid:
		return deadLetter
	case certain && r.holds.has(m.from):
		return r.holds.refusedAgain(m, no, how, now)
	}
	repeated, progressed := now.Sub(r.struckAt) < repeatTime, m.id != r.struck
	if progressed {
		r.struck, r.strikes = m.id, 0
	}
	r.strikes++
	r.struckAt = now
	if !certain && (repeated || !progressed) {
		r.isolateUpTo = lastSent
	}
	switch {
	case certain && r.strikes >= maxStrikes[no.kind] && r.holds.add(m, no, how, now):
		r.struckAt = time.Time{} // the next refusal is another matter
		return holdTopic
	case no.kind == throttled, no.kind == unanswered, no.kind == unexplained && repeated && progressed:
		return retrySlowly
	}
	return retry
}

// confirmed reports whether the round must end, so that a held message gets its next try.
func (r *retries) confirmed(m *outgoing, now time.Time) (endRound bool) {
	if m.id >= r.struck { // else it only shows that the remote is still working through what came before
		r.pause = 0
	}
	return r.holds.confirmed(m, now)
}

// goesAlone reports whether m must be the only unconfirmed message, so that the end of the connection can be put down to it.
func (r *retries) goesAlone(m *outgoing) bool {
	return m.id <= r.isolateUpTo || r.holds.goesAlone(m.from)
}
