package link

import (
	"math/rand/v2"
	"time"
)

const (
	minPause = 100 * time.Millisecond
	maxPause = 15 * time.Second
)

// A backoff is the pause before the next attempt, which doubles each time. Zero starts again.
type backoff time.Duration

// next returns between half the pause and all of it, so that sites which lost the same remote do not all come back at once.
func (b *backoff) next() time.Duration {
	pause := min(max(2*time.Duration(*b), minPause), maxPause)
	*b = backoff(pause)
	return pause/2 + rand.N(pause/2) //nolint:gosec // jitter keeps no secret
}
