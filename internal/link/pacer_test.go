package link

import (
	"testing"
	"time"
)

// sendFor sends as fast as p lets it, to a remote that confirms at once. It returns the count and the time.
func sendFor(p *pacer, now time.Time, d time.Duration) (sent int, end time.Time) {
	for end = now.Add(d); now.Before(end); {
		wait := p.take(now)
		if wait == 0 {
			sent++
			p.confirmed(now)
		}
		now = now.Add(max(wait, 100*time.Microsecond))
	}
	return sent, end
}

func TestMaxRateAllowsNoBurstAfterAnIdleTime(t *testing.T) {
	p := pacer{minInterval: 10 * time.Millisecond}
	now := time.Now()
	for range 3 {
		var sent int
		if sent, now = sendFor(&p, now.Add(time.Hour), time.Second); sent != 100 {
			t.Errorf("%d were sent in a second", sent)
		}
	}
}

func TestSlowdownGoesBelowWhatTheRemoteTookAndThenEnds(t *testing.T) {
	var p pacer
	now := time.Now()
	for range 100 {
		p.confirmed(now)
	}
	for range 5 { // with no confirmation between them, these count as one
		p.slowDown(now, recoveryTime)
	}
	sent, now := sendFor(&p, now, 2*time.Second)
	if sent < 160 || sent > 180 {
		t.Errorf("%d were sent in two seconds, after the remote took 100 in one", sent)
	}
	if limit := p.limit(now.Add(4 * recoveryTime)); limit != 0 {
		t.Errorf("the limit is still %v", limit)
	}
}
