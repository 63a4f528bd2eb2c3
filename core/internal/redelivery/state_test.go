package redelivery

import (
	"testing"

	"bridge/core/internal/journal"
)

func TestWhatAConsumedQueueHeldAtACrashStaysInDoubt(t *testing.T) {
	s := State{Consumed: true}
	if !s.InDoubt(9) || !s.Recovered(9) || s.Recovered(20) || !s.InDoubt(9) || s.InDoubt(10) {
		t.Errorf("it is left as %+v", s)
	}
}

func TestOlderMessagesWaitUntilItIsStoredThatTheQueueIsConsumed(t *testing.T) {
	var s State
	s.Joined(5, func() journal.Seq { return 7 })
	s.Joined(9, func() journal.Seq { return 8 })
	if s.SeqFor(5) != 7 || s.SeqFor(6) != 0 {
		t.Errorf("they wait for %d and %d", s.SeqFor(5), s.SeqFor(6))
	}
	s.Left(1000)
	if s.Rest(1000) || !s.Rest(s.Due()) || s.Consumed || s.Due() != 0 {
		t.Errorf("it rests as %+v", s)
	}
}

func TestMessagesBehindAPurgeWaitForItsSync(t *testing.T) {
	var s State
	firstSynced := func(seq journal.Seq) bool { return seq <= 1 }
	s.HoldBack(10, 1, firstSynced)
	s.HoldBack(20, 2, firstSynced)
	s.HoldBack(30, 3, firstSynced)
	if s.SeqFor(20) != 0 || s.SeqFor(21) != 3 {
		t.Errorf("they wait for %d and %d", s.SeqFor(20), s.SeqFor(21))
	}
}
