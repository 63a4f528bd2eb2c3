package rules

import (
	"testing"
	"time"

	"bridge/integration/internal/peer"
)

// shortTTL is long enough for a message to reach a waiting consumer on a busy machine.
const shortTTL = 3 * time.Second

func TestMessageExpiresWhereverItStandsInLine(t *testing.T) {
	scenario{play: func(s *scene) {
		sent := s.publishThrough(peer.HTTP, withTTL(s.message("A"), time.Hour), withTTL(s.message("B"), 100*time.Millisecond))
		s.expectDead("expired", sent[1])
		s.await("only the other is held", func(q peer.QueueStats) bool { return q.Held() == 1 })
		s.expectOnly(s.consume(), sent[0])
	}}.run(t)
}

func TestEachProtocolSetsATTLInItsOwnField(t *testing.T) {
	scenario{only: func(k kind) bool { return k.named() && k.protocol != peer.MQTT3 }, play: func(s *scene) {
		s.expectDead("expired", s.publish(withTTL(s.message("brief"), time.Second))...)
	}}.run(t)
}

func TestRuleEndsAMessageBeforeItsOwnDeadline(t *testing.T) {
	scenario{rule: "ttl: 100ms", play: func(s *scene) {
		s.expectDead("expired", s.publishThrough(peer.STOMP, s.message("no deadline"), withTTL(s.message("an hour"), time.Hour))...)
	}}.run(t)
}

func TestMessageEndsBeforeItsRulesDeadline(t *testing.T) {
	scenario{rule: "ttl: 1h", play: func(s *scene) {
		s.expectDead("expired", s.publishThrough(peer.HTTP, withTTL(s.message("brief"), 100*time.Millisecond))...)
	}}.run(t)
}

func TestMessageOnTheWireExpiresOnlyIfItComesBack(t *testing.T) {
	scenario{play: func(s *scene) {
		c := s.consume()
		sent := s.publishThrough(peer.HTTP, withTTL(s.message("acked late"), shortTTL), withTTL(s.message("given back"), shortTTL))
		first, _ := c.Hold(s), c.Hold(s)

		// Once a younger message has expired, the broker has looked at the clock since their deadline.
		clock := peer.Queue("clock-" + s.name)
		s.publishThrough(peer.HTTP, withTTL(text(clock, "tick"), shortTTL))
		awaitQueue(s, s.admin, clock.Name, "the deadline passes", func(q peer.QueueStats) bool { return q.Dead == 1 })
		equal(s, "unacked", s.stats().Unacked, 2)

		s.must(c.Ack(first))
		s.await("the late ack counts", func(q peer.QueueStats) bool { return q.Acked == 1 })
		s.drop(c)
		s.expectDead("expired", sent[1])
	}}.run(t)
}

func TestDeadlineSurvivesAKill(t *testing.T) {
	scenario{alone: true, play: func(s *scene) {
		sent := s.publishThrough(peer.HTTP, withTTL(s.message("brief"), time.Second), withTTL(s.message("lasting"), time.Hour))
		expired := time.After(time.Second)
		s.broker.Kill()
		<-expired
		s.broker.Start()
		s.expectOnly(s.consume(), sent[1])
		s.expectDead("expired", sent[0])
	}}.run(t)
}
