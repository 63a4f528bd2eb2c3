package stomp

import (
	"bytes"
	"fmt"
	"time"

	"bridge/core"
	"bridge/internal/stompframe"
)

const (
	shortestBeat = 100 * time.Millisecond
	longestBeat  = 365 * 24 * time.Hour // keeps sums from overflowing
	beatMargin   = time.Second
)

// heartBeats are the agreed intervals, seen from the server. Zero means none.
type heartBeats struct{ outgoing, incoming time.Duration }

func agreeHeartBeats(f *stompframe.Frame) (heartBeats, error) {
	text, ok := f.Lookup("heart-beat")
	if !ok {
		return heartBeats{}, nil
	}
	first, second, _ := bytes.Cut(text, []byte{','})
	sends, sendsOK := stompframe.ParseNumber(first)
	wants, wantsOK := stompframe.ParseNumber(second)
	if !sendsOK || !wantsOK {
		return heartBeats{}, fmt.Errorf("%w heart-beat %.40q: write two numbers of milliseconds, such as 10000,10000", core.ErrInvalid, text)
	}
	return heartBeats{outgoing: beatInterval(wants), incoming: beatInterval(sends)}, nil
}

func beatInterval(milliseconds int64) time.Duration {
	if milliseconds == 0 {
		return 0
	}
	return max(time.Duration(min(milliseconds, longestBeat.Milliseconds()))*time.Millisecond, shortestBeat)
}

// String returns the value of CONNECTED's header.
func (h heartBeats) String() string {
	return fmt.Sprintf("%d,%d", h.outgoing.Milliseconds(), h.incoming.Milliseconds())
}

// sendInterval is a little short, so that a late timer is still in time.
func (h heartBeats) sendInterval() time.Duration { return h.outgoing - h.outgoing/10 }

// readTimeout is how long the client may be silent: it may miss one beat, and be late with the next.
func (h heartBeats) readTimeout() time.Duration {
	if h.incoming == 0 {
		return 0
	}
	return 2*h.incoming + beatMargin
}
