package muc

import (
	"fmt"
	"sync"
	"time"

	"bridge/mapping"
)

// A throttle holds the lines for one reader to a rate. At the end of a period
// in which it has skipped some, it reports how many.
type throttle struct {
	report func(text string)

	mu      sync.Mutex
	ends    time.Time
	lines   int // offered in this period
	timer   *time.Timer
	stopped bool
}

func (t *throttle) admits(rate mapping.Rate) bool {
	if rate.Lines == 0 {
		return true
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	// While a report is due, only the timer ends the period, so that no line overtakes the report.
	if now := time.Now(); t.timer == nil && !now.Before(t.ends) {
		t.ends, t.lines = now.Add(rate.Per), 0
	}
	t.lines++
	if t.lines <= rate.Lines {
		return true
	}
	if t.timer == nil && !t.stopped {
		t.timer = time.AfterFunc(time.Until(t.ends), func() { t.endPeriod(rate) })
	}
	return false
}

func (t *throttle) endPeriod(rate mapping.Rate) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch skipped := t.lines - rate.Lines; {
	case t.stopped:
	case skipped == 1:
		t.report("1 message was skipped")
	default:
		t.report(fmt.Sprintf("%d messages were skipped", skipped))
	}
	t.timer = nil
}

func (t *throttle) stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stopped = true
	if t.timer != nil {
		t.timer.Stop()
	}
}
