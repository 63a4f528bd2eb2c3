package transport

import (
	"sync"
	"time"
)

const (
	timeoutSteps = 4
	longestStep  = time.Minute

	// stallDelay is how late a timer must fire to show that the process was not running.
	stallDelay = 100 * time.Millisecond
)

// A Timeout limits a wait for a peer, and leaves out the time in which this process
// was paused or stalled. It counts in steps, and a step that ends late does not count.
// A stall can go unseen only inside one step, a quarter of the wait, which is less
// than the margin that each protocol's keep-alive has. The zero Timeout is stopped.
type Timeout struct {
	mu      sync.Mutex
	expire  func() // nil unless it counts
	expired bool
	step    time.Duration
	left    time.Duration
	counted time.Time // when left was worked out

	// The timer outlives Stop by up to a step, so that a busy connection does not pay for moving it.
	timer *time.Timer
	due   time.Time // zero while the timer is not set
}

// Start begins a wait of d, in place of any other. At its end expire is called,
// which must neither block nor use t.
func (t *Timeout) Start(d time.Duration, expire func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	step := min(d/timeoutSteps, longestStep)
	moved := step != t.step
	t.expire, t.expired = expire, false
	t.step, t.left, t.counted = step, d, time.Now()
	if moved || t.due.IsZero() {
		t.scheduleLocked()
	}
}

// Stop ends the wait, and reports whether it had expired.
func (t *Timeout) Stop() (expired bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.expire = nil
	return t.expired
}

func (t *Timeout) scheduleLocked() {
	wait := min(t.left, t.step)
	t.due = t.counted.Add(wait)
	if t.timer == nil {
		t.timer = time.AfterFunc(wait, t.endStep)
	} else {
		t.timer.Reset(wait)
	}
}

func (t *Timeout) endStep() {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	if now.Sub(t.due) > stallDelay {
		t.left = max(t.left, t.step) // what came meanwhile has yet to be read
	} else {
		t.left -= now.Sub(t.counted)
	}
	t.counted, t.due = now, time.Time{}
	switch {
	case t.expire == nil:
	case t.left > 0:
		t.scheduleLocked()
	default:
		t.expire()
		t.expire, t.expired = nil, true
	}
}
