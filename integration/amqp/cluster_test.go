//go:build long

package amqp_test

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func TestAnswersOfAClusterAreRabbitMQs(t *testing.T) {
	t.Parallel()
	compare(t, harness.StartAside(t, "amqp: {}"), references(t)[:2])
}

func TestDefinitionsHoldOnEveryNodeAndThroughAFailover(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, "amqp: {}")
	primary := c.Owner()
	on := func(b *harness.Broker) *session { return dial(t, "amqp://"+b.Addr("amqp")) }
	s := on(primary)
	s.must(s.ch.ExchangeDeclare("events", "topic", true, false, false, false, nil))
	queues := []string{harness.NameIn(0, "", "q"), harness.NameIn(1, "", "q"), harness.NameIn(2, "", "q")}
	for _, queue := range queues {
		_, err := s.ch.QueueDeclare(queue, true, false, false, false, nil)
		s.must(err)
		s.must(s.ch.QueueBind(queue, "#.paid", "events", false, nil))
		_, err = s.ch.QueueDeclare(queue+"-own", false, false, true, false, nil)
		s.must(err)
	}
	s.must(s.ch.ExchangeBind("events", "till.#", "amq.topic", false, nil))
	for _, b := range c.Nodes {
		on(b).publishConfirmed("events", "order.paid")
		publishOverMQTT(t, b, "till/paid")
	}
	primary.Kill()
	survivor := c.Others(primary)[0]
	for _, queue := range queues {
		peer.AwaitDeclared(t, survivor, queue)
	}
	s = on(survivor)
	s.publishConfirmed("events", "order.paid")
	publishOverMQTT(t, survivor, "till/paid")
	for _, queue := range queues {
		if q, err := s.ch.QueueDeclarePassive(queue, true, false, false, false, amqp.Table{}); err != nil || q.Messages != 8 {
			t.Errorf("%s has %d messages (%v), want 8", queue, q.Messages, err)
		}
		harness.Eventually(t, "the dead node's exclusive queue is gone", func() bool {
			_, err := s.ch.QueueDeclarePassive(queue+"-own", false, false, false, false, nil)
			return s.outcome(err) == "404"
		})
	}
}

func (s *session) publishConfirmed(exchange, key string) {
	s.t.Helper()
	s.must(s.ch.Confirm(false))
	confirmation, err := s.ch.PublishWithDeferredConfirm(exchange, key, false, false, amqp.Publishing{DeliveryMode: amqp.Persistent})
	if err != nil || !confirmation.Wait() {
		s.t.Fatalf("the publish was not confirmed (%v)", err)
	}
}

func publishOverMQTT(t *testing.T, b *harness.Broker, topic string) {
	t.Helper()
	c, err := peer.Dial(peer.MQTT5, b.Addr("mqtt"), peer.Options{Name: "till"})
	peer.Check(t, err)
	defer c.Close()
	peer.Check(t, c.Publish(peer.Message{To: peer.Topic(topic)}))
}
