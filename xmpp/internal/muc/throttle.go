package muc

import (
	"fmt"
	"sync"
	"time"

	"bridge/mapping"
)

// A limiter holds lines to a rate, and counts those that it skips.
type limiter struct {
	ends    time.Time // of the period
	lines   int       // admitted in the period
	skipped int       // and not reported yet
}

// admits starts no new period while a report is due, so that no line overtakes the report.
func (l *limiter) admits(rate mapping.Rate, at time.Time) bool {
	if rate.Lines == 0 {
		return true
	}
	if l.skipped == 0 && !at.Before(l.ends) {
		l.ends, l.lines = at.Add(rate.Per), 0
	}
	if l.lines >= rate.Lines {
		l.skipped++
		return false
	}
	l.lines++
	return true
}

// takeReport says how many lines were skipped, if any were and their period has ended.
func (l *limiter) takeReport(at time.Time) string {
	skipped := l.skipped
	if skipped == 0 || at.Before(l.ends) {
		return ""
	}
	l.skipped = 0
	if skipped == 1 {
		return "1 message was skipped"
	}
	return fmt.Sprintf("%d messages were skipped", skipped)
}

// A throttle is a limiter for one occupant, which reports by itself at the end of a period.
type throttle struct {
	report func(text string)

	mu      sync.Mutex
	limiter limiter
	timer   *time.Timer
	stopped bool
}

func (t *throttle) admits(rate mapping.Rate) bool {
	if rate.Lines == 0 {
		return true
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.limiter.admits(rate, time.Now()) {
		return true
	}
	if t.timer == nil && !t.stopped {
		t.timer = time.AfterFunc(time.Until(t.limiter.ends), t.endPeriod)
	}
	return false
}

func (t *throttle) endPeriod() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.stopped {
		t.report(t.limiter.takeReport(t.limiter.ends))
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
