package link

import (
	"maps"
	"sync/atomic"
	"time"

	"bridge/core"
)

const (
	// maxHolds bounds the topics that are passed over. One more that is refused holds up the link.
	maxHolds = 10_000

	// maxPassPause is the longest that the other topics have the link to themselves.
	maxPassPause = time.Minute

	// After this long, any later message of a held topic may serve as a probe, and not just a much smaller one.
	probeAnyAfter = time.Minute
)

// holds are the topics and queues, by their local names, that the remote refuses.
//
// The link works through its backlog in passes. Each pass starts at the oldest
// message and tries every topic. A topic that is refused is held: its messages
// stay in their places, and the rest of the pass goes past them.
//
// A refusal that gives no reason may be about the topic or about the one message.
// To tell, a later message of the topic goes ahead as a probe. If the remote takes
// the probe and then refuses the first message again, that message is at fault.
type holds struct {
	topics map[core.Address]*hold

	passBegan time.Time
	backoff   backoff
	pause     time.Duration // between this pass and the next, at least
	busyAt    atomic.Int64  // when the pass last dealt with a message that is older than itself, in Unix nanoseconds
}

type hold struct {
	held  bool // in this pass; else it is yet to be tried again
	alone bool
	since time.Time

	first     uint64 // the id of the message that was refused
	firstSize int
	probing   bool
	probed    uint64 // the last probe that was refused too
	taken     int    // probes that were taken in a row
}

func (hs *holds) has(topic core.Address) bool { return hs.topics[topic] != nil }

func (hs *holds) goesAlone(topic core.Address) bool { return hs.has(topic) && hs.topics[topic].alone }

// add holds the topic of m, and reports whether there was room for that.
func (hs *holds) add(m *outgoing, no *refusal, how attribution, now time.Time) bool {
	if len(hs.topics) >= maxHolds {
		return false
	}
	if len(hs.topics) == 0 {
		hs.topics, hs.backoff = map[core.Address]*hold{}, 0
		hs.beginPass(now)
	}
	hs.topics[m.from] = &hold{since: now}
	hs.refusedAgain(m, no, how, now)
	return true
}

// refusedAgain is for a message whose topic has a hold.
func (hs *holds) refusedAgain(m *outgoing, no *refusal, how attribution, now time.Time) verdict {
	h := hs.topics[m.from]
	if m.published.Time().Before(hs.passBegan) {
		hs.busyAt.Store(now.UnixNano())
	}
	if h.held {
		h.probing, h.probed, h.taken = false, m.id, 0
		return holdTopic
	}
	if h.first != m.id {
		*h = hold{since: now, first: m.id, firstSize: m.size}
	}
	// A quota may have room for the probe by chance, so it takes more than one to prove anything.
	if no.kind != denied && h.taken >= 3 || no.kind == unexplained && h.taken >= 1 {
		delete(hs.topics, m.from)
		return deadLetter
	}
	h.held, h.probing, h.alone = true, no.kind != denied, no.kind != denied || how != named
	return holdTopic
}

// confirmed reports whether m was a probe, after which a new pass has begun.
func (hs *holds) confirmed(m *outgoing, now time.Time) (wasProbe bool) {
	h := hs.topics[m.from]
	if h == nil {
		return false
	}
	hs.backoff, hs.pause = 0, 0 // whatever was mended may be mended for the others too
	if !h.held {
		delete(hs.topics, m.from)
		return false
	}
	h.taken++
	hs.beginPass(now)
	return true
}

// passDue reports whether it is time to try the held topics again. The pause is at
// least as long as it took to get past them, so that they cannot crowd out the others.
func (hs *holds) passDue(now time.Time) bool {
	busyAt := time.Unix(0, hs.busyAt.Load())
	return len(hs.topics) > 0 && now.Sub(busyAt) >= max(hs.pause, min(busyAt.Sub(hs.passBegan), maxPassPause))
}

// nextPass forgets the topics that the last pass did not meet, whose messages have been purged or have expired.
func (hs *holds) nextPass(now time.Time) {
	maps.DeleteFunc(hs.topics, func(_ core.Address, h *hold) bool { return !h.held })
	hs.beginPass(now)
}

func (hs *holds) beginPass(now time.Time) {
	for _, h := range hs.topics {
		h.held = false
	}
	hs.passBegan, hs.pause = now, hs.backoff.next()
	hs.busyAt.Store(now.UnixNano())
}

// filter returns what picks the messages for one round, on any goroutine, or nil if all may go.
func (hs *holds) filter() core.Selector {
	held := map[core.Address]hold{}
	for topic, h := range hs.topics {
		if h.held {
			held[topic] = *h
		}
	}
	if len(held) == 0 {
		return nil
	}
	passBegan := hs.passBegan
	return func(m *core.Message) bool {
		h, isHeld := held[m.To]
		if !isHeld {
			return true
		}
		now := time.Now()
		if m.Time.Time().Before(passBegan) {
			hs.busyAt.Store(now.UnixNano())
		}
		return h.probing && m.ID > max(h.first, h.probed) && (2*m.Size() <= h.firstSize || now.Sub(h.since) >= probeAnyAfter)
	}
}

// active reports whether this pass has held a topic.
func (hs *holds) active() bool {
	for _, h := range hs.topics {
		if h.held {
			return true
		}
	}
	return false
}

func (hs *holds) isHeld(topic core.Address) bool { return hs.has(topic) && hs.topics[topic].held }
