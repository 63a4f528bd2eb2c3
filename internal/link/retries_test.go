package link

import (
	"testing"
	"testing/synctest"
	"time"

	"bridge/core"
)

func message(id uint64, topic string, size int) *outgoing {
	return &outgoing{id: id, from: core.TopicAddress(topic), size: size, published: core.Now()}
}

// passes reports whether a round that began now would take m.
func passes(r *retries, m *outgoing) bool {
	filter := r.holds.filter()
	return filter == nil || filter(&core.Message{ID: m.id, To: m.from, Body: make([]byte, m.size), Time: m.published})
}

func refuse(r *retries, m *outgoing, kind refusalKind, how attribution) verdict {
	return r.refused(m, &refusal{kind: kind}, how, m.id, time.Now())
}

// holdTopicOf refuses m until its topic is held.
func holdTopicOf(t *testing.T, r *retries, m *outgoing, kind refusalKind) {
	t.Helper()
	for range maxStrikes[kind] - 1 {
		if v := refuse(r, m, kind, onlyOne); v != retry && v != retrySlowly {
			t.Fatalf("an early refusal has the verdict %d", v)
		}
	}
	if v := refuse(r, m, kind, onlyOne); v != holdTopic {
		t.Fatalf("the last refusal has the verdict %d", v)
	}
}

func TestRefusalsAloneNeverDeadStoreAMessage(t *testing.T) {
	for kind := range maxStrikes {
		synctest.Test(t, func(t *testing.T) {
			var r retries
			first := message(1, "a", 1000)
			holdTopicOf(t, &r, first, kind)
			for probe := range uint64(100) {
				time.Sleep(maxPause)
				if m := message(2+probe, "a", 10); passes(&r, m) && refuse(&r, m, kind, onlyOne) != holdTopic {
					t.Fatalf("kind %d: a refused probe does not leave the topic held", kind)
				}
				if passes(&r, first) || !passes(&r, message(500, "b", 10)) {
					t.Fatalf("kind %d: the pass must leave out the held topic, and no other", kind)
				}
				r.holds.nextPass(time.Now())
				if !passes(&r, first) || refuse(&r, first, kind, onlyOne) != holdTopic {
					t.Fatalf("kind %d: pass %d does not try the message and keep it", kind, probe)
				}
			}
		})
	}
}

func TestMessageIsAtFaultOnceItsTopicIsSeenToWork(t *testing.T) {
	for kind, probes := range map[refusalKind]uint64{unexplained: 1, throttled: 3, unanswered: 3} {
		var r retries
		large := message(1, "a", 1000)
		holdTopicOf(t, &r, large, kind)
		for i := uint64(1); i <= probes; i++ {
			probe := message(1+i, "a", 10)
			if !passes(&r, probe) || !r.goesAlone(probe) || !r.confirmed(probe, time.Now()) {
				t.Fatalf("kind %d: probe %d does not go alone and end the round", kind, i)
			}
			if dead := refuse(&r, large, kind, onlyOne) == deadLetter; dead != (i == probes) {
				t.Fatalf("kind %d: after %d probes, dead is %v", kind, i, dead)
			}
		}
	}
}

func TestMessageOfTheSameSizeKeepsItsPlaceForAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r retries
		holdTopicOf(t, &r, message(1, "a", 100), unexplained)
		holdTopicOf(t, &r, message(2, "denied", 100), denied)
		next := message(3, "a", 100)
		if passes(&r, next) {
			t.Error("it goes ahead at once")
		}
		time.Sleep(probeAnyAfter)
		if !passes(&r, next) || passes(&r, message(4, "denied", 1)) {
			t.Error("only the topic that was refused with no reason is to be probed")
		}
	})
}

func TestConnectionThatEndsWithSeveralUnconfirmedCondemnsNone(t *testing.T) {
	var r retries
	m := message(1, "a", 10)
	for i := range 20 {
		v := r.refused(m, &refusal{kind: invalid}, oldestOf, 9, time.Now())
		if v != retry || r.goesAlone(message(9, "b", 10)) != (i > 0) || r.goesAlone(message(10, "b", 10)) {
			t.Fatalf("time %d: the verdict is %d, and ids up to %d go alone", i, v, r.isolateUpTo)
		}
	}
}

func TestOtherTopicsGetAsLongAsItTookToPassTheHeldOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r retries
		old := message(2, "a", 10)
		time.Sleep(time.Second)
		holdTopicOf(t, &r, message(1, "a", 10), denied)
		time.Sleep(40 * time.Second)
		passes(&r, old)
		time.Sleep(39 * time.Second)
		passes(&r, message(3, "a", 10)) // a new one, which must not put the next pass off
		if r.holds.passDue(time.Now()) || !r.holds.passDue(time.Now().Add(time.Second)) {
			t.Error("the next pass is not due after 40 s")
		}
	})
}

func TestPauseDoublesUpToItsLimitAndVaries(t *testing.T) {
	var pause backoff
	seen := map[time.Duration]bool{}
	for i := range 20 {
		got, most := pause.next(), min(minPause<<i, maxPause)
		seen[got] = true
		if got < most/2 || got > most {
			t.Errorf("pause %d is %v, want %v to %v", i, got, most/2, most)
		}
	}
	if len(seen) < 15 {
		t.Errorf("only %d pauses differ", len(seen))
	}
}
