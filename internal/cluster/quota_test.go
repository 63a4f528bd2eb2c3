package cluster

import "testing"

func TestMeterMovesOnlyAsFarAsTheAnswerOfNATSDemands(t *testing.T) {
	for _, c := range []struct {
		name                    string
		then, now, answer, want int64
	}{
		{"nothing was committed meanwhile", 1000, 1000, 1300, 1300},
		{"the answer counts the commits meanwhile", 1000, 1500, 1500, 1500},
		{"the answer counts some of them", 1000, 1500, 1200, 1500},
		{"the answer counts none of them", 1000, 1500, 1000, 1500},
		{"the estimate was too low", 1000, 1500, 1800, 1800},
		{"the estimate was too high", 1000, 1500, 700, 1200},
		{"the answer counts a purge meanwhile", 1000, 200, 200, 200},
	} {
		var m meter
		m.grown.Store(c.now)
		m.correct(c.answer, c.then)
		if got := m.bytes(); got != c.want {
			t.Errorf("%s: the meter shows %d, want %d", c.name, got, c.want)
		}
	}
}
