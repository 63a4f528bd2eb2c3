package rules

import (
	"slices"
	"testing"
	"time"

	"bridge/integration/internal/peer"
)

func TestUnackedMessagesReturnToTheirPlaceInLine(t *testing.T) {
	scenario{play: func(s *scene) {
		sent := s.publish(s.numbered(0, 20)...)
		c := s.consume()
		c.Expect(s, sent[:7]...)
		s.await("the acks count", func(q peer.QueueStats) bool { return q.Acked == 7 })
		c.Hold(s)
		s.drop(c)
		s.expectOnly(s.consume(), sent[7:]...)
	}}.run(t)
}

func TestLostConnectionCountsOnlyAgainstItsOldestMessage(t *testing.T) {
	scenario{only: kind.connected, rule: "max_deliveries: 2", play: func(s *scene) {
		sent := s.publish(s.numbered(0, 3)...)
		for visit := range 2 {
			c := s.consume()
			c.Hold(s)
			if visit == 0 || !s.link() { // which, once cut off, sends the oldest alone
				c.Hold(s)
				c.Hold(s)
			}
			s.drop(c)
		}
		s.expectDead("max_deliveries", sent[0])
		s.expectOnly(s.consume(), sent[1:]...)
	}}.run(t)
}

func TestNackCountsTowardsMaxDeliveries(t *testing.T) {
	scenario{only: kind.nacks, rule: "max_deliveries: 3", play: func(s *scene) {
		sent := s.publish(s.message("poison"))
		c := s.consume()
		for i := range 3 {
			d := c.Hold(s)
			equal(s, "marked as redelivered", d.Redelivered, i > 0)
			s.must(c.Nack(d))
		}
		equal(s, "dead-deliveries", s.expectDead("max_deliveries", sent...)[0].Headers["dead-deliveries"], "3")
		s.expectOnly(c)
	}}.run(t)
}

func TestRestartDoesNotCountAsADelivery(t *testing.T) {
	scenario{alone: true, rule: "max_deliveries: 1", play: func(s *scene) {
		sent := s.publish(s.numbered(0, 3)...)
		for _, end := range []func(){s.broker.Stop, s.broker.Kill} {
			c := s.consume()
			equal(s, "the first delivery", string(c.Hold(s).Body), "0")
			end()
			c.Drop()
			s.broker.Start()
		}
		s.expectOnly(s.consume(), sent...)
		s.expectDead("")
	}}.run(t)
}

func TestRetryHoldsANackedMessageBackAndLetsOthersPass(t *testing.T) {
	scenario{only: kind.nacks, rule: "retry: {delay: 50ms, factor: 100000, max: 1h}", play: func(s *scene) {
		s.publish(s.message("failing"))
		c := s.consume()
		first := c.Hold(s)
		nacked := time.Now().Truncate(time.Millisecond)
		s.must(c.Nack(first))
		second := c.Hold(s)
		if waited := time.Since(nacked); waited < 50*time.Millisecond {
			s.Fatalf("it came again after only %v", waited)
		}
		s.must(c.Nack(second))
		s.await("it waits longer", func(q peer.QueueStats) bool { return q.Delayed == 1 })
		c.Expect(s, s.publish(s.message("healthy"))...)
	}}.run(t)
}

func TestPersistentAndTransientMessagesKeepTheirOrder(t *testing.T) {
	scenario{play: func(s *scene) {
		sent := s.numbered(0, 60)
		for i := range sent {
			sent[i].Transient = i%3 != 0
		}
		s.publishThrough(peer.STOMP, sent[:30]...)
		want := slices.Clone(sent[:30])
		if s.session() { // which keeps no QoS 0 while it is offline
			want = slices.DeleteFunc(want, func(m peer.Message) bool { return m.Transient })
		}
		c := s.consume()
		s.publishThrough(peer.STOMP, sent[30:]...)
		s.expectOnly(c, append(want, sent[30:]...)...)
	}}.run(t)
}

func TestHigherPriorityGoesFirst(t *testing.T) {
	scenario{play: func(s *scene) {
		sent := s.publishThrough(peer.STOMP,
			withHeader(s.message("low"), "priority", "1"), s.message("usual"), withHeader(s.message("high"), "priority", "9"))
		s.expectOnly(s.consume(), sent[2], sent[1], sent[0])
	}}.run(t)
}

func TestOnlyPersistentMessagesSurviveAKill(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p peer.Protocol) {
		b, _ := start(t, "")
		sent := peer.Numbered(peer.Queue("work"), 0, 2)
		sent[0].Transient = true
		peer.Check(t, connect(t, b, p, "publisher").Publish(sent...))
		b.Kill()
		b.Start()
		peer.Listen(t, b, p, peer.Options{Name: "worker"}, peer.Subscription{From: peer.Queue("work")}).Expect(t, sent[1])
	})
}

func TestRepeatedOrForeignAckChangesNothing(t *testing.T) {
	scenario{only: func(k kind) bool { return k.named() && k.protocol != peer.XMPP }, play: func(s *scene) {
		s.publish(s.numbered(0, 2)...)
		c := s.consume()
		first, second := c.Hold(s), c.Hold(s)
		s.must(c.Ack(first))

		// The broker may refuse such an ack or ignore it; only its effect matters.
		_ = c.Ack(first)
		if s.connected() { // a lease belongs to whoever knows it
			stranger := s.connect(s.protocol)
			_ = stranger.Ack(second)
			_ = stranger.Ping()
		}
		_ = c.Ping()
		stats := s.await("the first ack counts", func(q peer.QueueStats) bool { return q.Acked > 0 })
		equal(s, "messages held", stats.Held(), 1)
	}}.run(t)
}
