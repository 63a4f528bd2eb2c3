package wakeup

import "testing"

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestFireWakesOnlyThoseWhoAskedBeforeIt(t *testing.T) {
	var s Signal
	s.Fire()
	first, second := s.Next(), s.Next()
	if closed(first) {
		t.Fatal("an earlier fire has counted")
	}
	s.Fire()
	if !closed(first) || !closed(second) || closed(s.Next()) {
		t.Fatal("the fire has not woken exactly those who waited")
	}
}
