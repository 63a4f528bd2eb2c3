package admin_test

import (
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

// hold leaves one rejected message held in a queue, whose dead store NAME-dead is full.
func (c caller) hold(queue string) {
	c.t.Helper()
	c.want(200, "PUT queues/"+queue+`-dead {"max_messages": 1}`)
	c.want(200, "PUT queues/"+queue+` {"dead_store": "queue:`+queue+`-dead"}`)
	c.fill(queue, 2)
	worker := peer.Listen(c.t, c.broker, peer.STOMP, peer.Options{Name: "worker"}, peer.Subscription{From: peer.Queue(queue)})
	defer worker.Close()
	for range 2 {
		peer.Check(c.t, worker.Reject(worker.Hold(c.t)))
	}
	harness.Eventually(c.t, "one is held", func() bool { q := c.queue(queue); return q.Failed == 1 && q.Dead == 1 })
}

const smallStore = "limits: {store: 4 mb}\n"

// fillShare publishes to an absent session until that holds the publisher back.
func (c caller) fillShare(session string) {
	c.t.Helper()
	topic := peer.Topic(session)
	peer.Listen(c.t, c.broker, peer.MQTT5, peer.Options{Name: session, Durable: true}, peer.Subscription{From: topic}).Close()
	publisher := peer.Connect(c.t, c.broker, peer.MQTT5, peer.Options{Name: "sensor"})
	for range 110 {
		publisher.Send(peer.Message{To: topic, Body: make([]byte, 32<<10)})
	}
	harness.Eventually(c.t, "the backlog blocks", func() bool {
		stats := decode[peer.Stats](c.t, c.want(200, "GET stats"))
		return len(stats.LargeBacklogs) > 0 && stats.LargeBacklogs[0].Blocking
	})
}

func TestHeldMessagesShowInTheListAndTheMetrics(t *testing.T) {
	c := start(t, "")
	c.hold("orders")
	holds(t, c.run(0, "queues"), "orders holds 1 failed message")
	holds(t, c.want(200, "GET /metrics"), "bridge_held_messages 1", `bridge_queue_held_messages{queue="orders"} 1`,
		`bridge_queue_messages{queue="orders",state="delayed"} 1`, `bridge_dead_messages_total{reason="denied"} 0`)
}

func TestLargeBacklogIsNamedWithARuleThatBoundsItToThoseWhoMaySeeIt(t *testing.T) {
	const rule = `queues: [{match: "mqtt:truck", max_bytes: 409 kb}]`
	ops := start(t, smallStore+withUsers).as("ops")
	ops.fillShare("truck")
	holds(t, ops.run(0, "queues"), "mqtt:truck takes", "holds its publishers back", rule)
	holds(t, ops.want(200, "GET /metrics"), `bridge_large_backlog_blocking{queue="mqtt:truck"} 1`, `bridge_large_backlog_bytes{queue="mqtt:truck",rule="queues:`)
	viewer := ops.as("viewer")
	lacks(t, viewer.want(200, "GET stats")+viewer.want(200, "GET /metrics")+viewer.run(0, "queues"), "truck")

	ops.broker.Reload(smallStore + withUsers + rule)
	harness.Eventually(t, "the publisher goes on", func() bool { return ops.queue("mqtt:truck").Enqueued == 110 })
}

func TestExplainAndDetailsShowWhereFailedMessagesGoAndTheDefaultRetry(t *testing.T) {
	c := start(t, "queues: [{match: ruled, dead_store: none, retry: {delay: 5s}}]")
	holds(t, c.run(0, "explain", "mqtt:truck"), "dead_store none default", "failed messages queue:dead default",
		"retry {delay: 1s, factor: 2, max: 1m} default", "retries at once 3 default")
	lacks(t, c.run(0, "explain", "queue:ruled"), "failed messages", "retries at once")
	holds(t, c.want(200, "PUT queues/plain {}"), `"failure_store":"queue:dead"`, `"immediate_retries":3`)
	holds(t, c.want(200, "PUT queues/ruled {}"), `"failure_store":"none"`, `"immediate_retries":0`)
}

func TestRedriveCommandThatStopsFailsAndSaysHowFarItGot(t *testing.T) {
	c := start(t, "")
	c.overflow("orders", 5)
	c.want(200, `PUT queues/orders {"max_messages": 3}`)
	holds(t, c.run(1, "redrive", "dead"), "stopped after 2 messages", "max_messages")
	holds(t, c.run(1, "redrive", "dead", "--to", "topic:nobody"), "3 stay where they are", "nothing subscribes")
}
