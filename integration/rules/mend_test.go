package rules

import (
	"cmp"
	"net/http"
	"net/url"
	"strconv"
	"testing"

	"bridge/integration/internal/peer"
)

// post calls a route under the scene's queue, and returns the answer.
func (s *scene) post(route string) string {
	s.Helper()
	answer, err := s.admin.Do(http.MethodPost, "/api/v1/queues/"+url.PathEscape(s.queue)+"/"+route, "")
	s.must(err)
	return string(answer)
}

func TestPausedQueueKeepsItsConsumerAndDeliversOnlyOnceResumed(t *testing.T) {
	scenario{play: func(s *scene) {
		c := s.consume()
		s.publish(s.message("on the wire"))
		held := c.Hold(s)
		s.post("pause")
		sent := s.publish(s.numbered(0, 3)...)
		s.must(c.Ack(held))
		stats := s.await("the ack counts", func(q peer.QueueStats) bool { return q.Acked == 1 && q.Enqueued == 4 })
		equal(s, "ready while paused", stats.Ready, 3)
		s.post("resume")
		s.expectOnly(c, sent...)
	}}.run(t)
}

func TestMoveTakesTheOldestOutOfAnyBacklogInOrder(t *testing.T) {
	scenario{play: func(s *scene) {
		sent := s.publish(s.numbered(0, 5)...)
		s.await("all have entered", func(q peer.QueueStats) bool { return q.Ready == 5 })
		parked := "parked-" + s.name
		for _, dryRun := range []string{"true", "false"} {
			equal(s, "the answer", s.post("move?limit=3&to=queue:"+parked+"&dry_run="+dryRun), "{\"moved\":3}\n")
		}
		peer.Listen(s, s.broker, peer.STOMP, peer.Options{Name: parked}, peer.Subscription{From: peer.Queue(parked)}).Expect(s, sent[:3]...)
		s.expectOnly(s.consume(), sent[3:]...)
	}}.run(t)
}

func TestConsumerLearnsOfEarlierAttemptsAndSaysWhyItRejects(t *testing.T) {
	scenario{only: func(k kind) bool { return k.protocol != peer.MQTT3 && !k.link() }, play: func(s *scene) {
		sent := s.publish(s.message("order"))
		c := s.consume()
		for failed := range 3 {
			d := c.Hold(s)
			inHeader, _ := strconv.Atoi(d.Headers["x-delivery-count"])
			equal(s, "attempts", cmp.Or(d.Attempts, inHeader), failed)
			switch {
			case failed == 2 && s.rejects():
				if s.protocol != peer.AMQP { // It has no place for a reason.
					d.Reason = "no such <customer>"
				}
				s.must(c.Reject(d))
				equal(s, "the detail", s.expectDead("rejected", sent...)[0].Headers["dead-detail"], d.Reason)
			case s.nacks():
				s.must(c.Nack(d))
			default:
				s.drop(c)
				c = s.consume()
			}
		}
	}}.run(t)
}
