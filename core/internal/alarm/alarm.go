// Package alarm gives many reasons to wake up one timer, which is set for the earliest.
package alarm

import (
	"time"

	"bridge/core/internal/message"
)

// An Alarm rings once, at the earliest time that it has been given since it last rang. Its
// owner's lock guards it. The zero Alarm is off, and takes no timer until it is first armed.
type Alarm struct {
	timer   *time.Timer
	at      message.Instant
	ringing bool
}

// Advance asks for a ring at a time, or for none with 0. It reports whether the caller
// must then call Arm, so that one who changes nothing need not make the function for that.
func (a *Alarm) Advance(at message.Instant) (arm bool) {
	if at == 0 || a.at != 0 && a.at <= at {
		return false
	}
	a.at = at
	return !a.ringing
}

// Arm sets the timer. ring must do the same each time, since only the first is kept.
func (a *Alarm) Arm(ring func()) {
	if a.timer == nil {
		a.timer = time.AfterFunc(time.Until(a.at.Time()), ring)
	} else {
		a.timer.Reset(time.Until(a.at.Time()))
	}
}

// Begin turns the alarm off for the work that it has rung for, and keeps it from ringing until End.
// It reports false if such work is under way already.
func (a *Alarm) Begin() bool {
	if a.ringing {
		return false
	}
	a.ringing, a.at = true, 0
	return true
}

// End returns the earliest time that was asked for since Begin, for the caller to ask for again.
func (a *Alarm) End() (next message.Instant) {
	next = a.at
	a.ringing, a.at = false, 0
	return next
}

// Stop turns the alarm off.
func (a *Alarm) Stop() {
	a.at = 0
	if a.timer != nil {
		a.timer.Stop()
	}
}
