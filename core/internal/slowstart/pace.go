// Package slowstart paces a consumer that sends no acks. Its messages are settled as they are
// written, so it takes along all that is in its socket when it leaves. It therefore gets a few
// at first, and more only once it has stayed. After half a second there is no limit.
package slowstart

import (
	"time"

	"bridge/core/internal/message"
)

const (
	firstMessages = 5
	hold          = 250 * time.Millisecond
	step          = 50 * time.Millisecond // each multiplies the limit by four
	steps         = 5
)

// A Pace is one consumer's. It has no lock of its own.
type Pace struct {
	began message.Instant // with the first message
	taken int32
	over  bool
}

// Over reports whether there is no limit any more.
func (p *Pace) Over() bool { return p.over }

// Take counts a message.
func (p *Pace) Take() { p.taken++ }

// Next returns 0 if the consumer may take another message now, and otherwise when to ask again.
func (p *Pace) Next(now message.Instant) message.Instant {
	if p.began == 0 || now < p.began {
		p.began = now
	}
	limit, until := firstMessages, p.began.Add(hold)
	for n := 0; until.Passed(now); n++ {
		if n == steps {
			p.over = true
			return 0
		}
		limit, until = 4*limit, until.Add(step)
	}
	if int(p.taken) < limit {
		return 0
	}
	return until
}
