package alarm

import (
	"testing"
	"testing/synctest"
	"time"

	"bridge/core/internal/message"
)

func TestAlarmRingsOnceAtTheEarliestTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var a Alarm
		rings, start := make(chan time.Duration, 9), time.Now()
		for _, after := range []time.Duration{time.Minute, time.Second, time.Hour} {
			if a.Advance(message.Now().Add(after)) {
				a.Arm(func() { rings <- time.Since(start) })
			}
		}
		time.Sleep(2 * time.Hour)
		if n, first := len(rings), <-rings; n != 1 || first != time.Second {
			t.Errorf("it rang %d times, first after %v", n, first)
		}
	})
}

func TestTimesAskedForDuringTheWorkWaitForItsEnd(t *testing.T) {
	var a Alarm
	a.Advance(1)
	if !a.Begin() || a.Begin() {
		t.Fatal("only the first should begin")
	}
	armed := a.Advance(30) || a.Advance(20)
	if next := a.End(); armed || next != 20 || !a.Advance(next) {
		t.Errorf("it was armed meanwhile: %t, and asks for %d", armed, next)
	}
}
