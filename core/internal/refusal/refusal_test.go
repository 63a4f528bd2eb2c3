package refusal

import (
	"testing"
	"testing/synctest"
	"time"

	"bridge/core/internal/kind"
)

func TestDenialVoidsOnlyTheAcksForNamedQueues(t *testing.T) {
	var c Count
	c.Add(true)
	c.Add(false)
	if c.For(kind.Named) != 2 || c.For(kind.Backlog) != 1 {
		t.Errorf("a named queue counts %d, and a backlog %d", c.For(kind.Named), c.For(kind.Backlog))
	}
}

func TestFirstAckIsVoidHoweverLateAndOthersOnlyWithinTheGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c Count
		c.Add(false)
		if !c.Void() || !c.Recent() || c.Void() {
			t.Error("within the grace every ack is void, and only the first counts as a failure")
		}
		c.Add(false)
		time.Sleep(time.Hour)
		if !c.Recent() || !c.Void() || c.Recent() {
			t.Error("after it only the first is void")
		}
	})
}
