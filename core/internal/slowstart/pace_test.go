package slowstart

import (
	"maps"
	"testing"

	"bridge/core/internal/message"
)

func TestLimitGrowsFourfoldAndEndsAfterHalfASecond(t *testing.T) {
	const start = message.Instant(1000)
	var p Pace
	taken := make(map[message.Instant]int) // by the millisecond at which it was held back
	now := start
	for !p.Over() {
		if at := p.Next(now); at != 0 {
			taken[now-start], now = int(p.taken), at
		} else {
			p.Take()
		}
	}
	want := map[message.Instant]int{0: 5, 250: 20, 300: 80, 350: 320, 400: 1280, 450: 5120}
	if !maps.Equal(taken, want) || now-start != 500 {
		t.Errorf("it took %v and was free after %d ms", taken, now-start)
	}
}
