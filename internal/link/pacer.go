package link

import (
	"math"
	"time"
)

const (
	// After a refusal the link goes on at this part of the rate that the remote has taken.
	slowdownFactor = 0.8

	// recoveryTime is how long that rate takes to double. It grows ever faster, and is lifted after four times as long.
	recoveryTime = 5 * time.Second

	// timerSlack is the lateness of a timer that the next messages may make up for.
	timerSlack = 5 * time.Millisecond
)

// A pacer spaces the messages that go out, by max_rate and by what the remote has turned out to take.
type pacer struct {
	minInterval time.Duration // from max_rate
	due         time.Time     // of the next message

	// The confirmations are counted by the second.
	second           time.Time
	count, lastCount int
	progressed       bool // there has been one since the last slowdown

	rate     float64 // messages a second at slowedAt; zero if the link is not slowed
	slowedAt time.Time
	recovery time.Duration
}

// limit returns the messages a second to which the link has slowed itself, or 0.
// It stays near the remote's limit for a while, and then soon finds out if that has gone.
func (p *pacer) limit(now time.Time) float64 {
	if p.rate == 0 {
		return 0
	}
	age := float64(now.Sub(p.slowedAt)) / float64(p.recovery)
	if age > 4 {
		return 0
	}
	return p.rate * math.Exp2(age*age)
}

func (p *pacer) interval(now time.Time) time.Duration {
	if limit := p.limit(now); limit > 0 {
		return max(p.minInterval, time.Duration(float64(time.Second)/limit))
	}
	return p.minInterval
}

// take returns how long the next message must wait. If it need not, it counts as sent.
func (p *pacer) take(now time.Time) time.Duration {
	if wait := p.due.Sub(now); wait > 0 {
		return wait
	}
	if now.Sub(p.due) > timerSlack {
		p.due = now
	}
	p.due = p.due.Add(p.interval(now))
	return 0
}

func (p *pacer) confirmed(now time.Time) {
	switch age := now.Sub(p.second); {
	case age >= 2*time.Second:
		p.second, p.count, p.lastCount = now, 0, 0
	case age >= time.Second:
		p.second, p.count, p.lastCount = now, 0, p.count
	}
	p.count++
	p.progressed = true
}

// slowDown lowers the rate below what the remote took in its last second of taking.
// Further refusals with no confirmation between them say nothing new about that rate.
func (p *pacer) slowDown(now time.Time, recovery time.Duration) {
	if !p.progressed {
		return
	}
	taken := float64(max(p.count, p.lastCount))
	if limit := p.limit(now); limit > 0 {
		taken = min(taken, limit)
	}
	p.rate, p.slowedAt, p.recovery, p.progressed = max(slowdownFactor*taken, 1), now, recovery, false
}

// lift is for refusals that turn out not to have been about the rate.
func (p *pacer) lift() { p.rate = 0 }
