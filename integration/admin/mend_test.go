package admin_test

import (
	"testing"
	"time"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func TestCommandsMoveAndPauseAndRehearse(t *testing.T) {
	c := start(t, "")
	holds(t, c.run(0, "browse", "dead"), "No messages")
	holds(t, c.run(0, "redrive", "dead"), "Redrove 0 dead letters")
	c.want(404, "GET queues/unknown/messages")

	c.overflow("orders", 2)
	c.fill("orders", 4)
	holds(t, c.run(0, "purge", "orders", "--dry-run"), "Would purge 5 messages from orders, and 2 dead letters")
	holds(t, c.run(0, "redrive", "dead", "--dry-run", "--limit", "1"), "Would redrive 1 dead letter")
	holds(t, c.run(0, "move", "orders", "--to", "later", "--dry-run"), "Would move 5 messages")
	holds(t, c.run(0, "declare", "orders", "--max-messages", "2", "--when-full", "drop_oldest", "--dry-run"), "displace 3 messages")
	holds(t, c.run(0, "redrive", "orders", "--to", "later"), "Redrove 0 dead letters")
	holds(t, c.run(2, "move", "orders", "--to", "queue: later"), `write "queue:later"`)
	c.want(400, "POST queues/orders/move?to=later&limit=")
	c.want(404, "GET queues/later")
	equal(t, "what the dry runs have left", c.queue("orders").Ready+c.queue("dead").Ready, 7)
	holds(t, c.run(0, "move", "orders", "--to", "later", "--limit", "2"), "Moved 2 messages from orders to later")

	holds(t, c.run(0, "pause", "later"), "Paused later")
	c.broker.Kill()
	c.broker.Start()
	worker := peer.Listen(t, c.broker, peer.STOMP, peer.Options{Name: "worker"}, peer.Subscription{From: peer.Queue("later")})
	equal(t, "ready after the restart", c.queue("later").Ready, 2)
	holds(t, c.run(0, "queues"), "OLDEST", "later is paused")
	c.run(0, "resume", "later")
	worker.Take(t)
}

func TestConditionsKeepARuleOrADeleteToWhatWasSeen(t *testing.T) {
	c := start(t, `topics: [{match: "log/#", history: 10}]`)
	c.fill("orders", 5)
	const smaller = ` {"max_messages": 2, "when_full": "drop_oldest"}`
	seen := decode[struct{ Revision string }](t, c.want(200, "GET queues/orders")).Revision
	c.want(409, "PUT queues/orders?limit=2"+smaller)
	c.want(409, "PUT queues/orders?new=true {}")
	c.want(409, "DELETE queues/orders?limit=4")
	holds(t, c.want(200, `PUT queues/orders?dry_run=true {"max_messages": 2}`), `"displaced":0`)
	c.want(200, "PUT queues/orders?limit=3&revision="+seen+smaller)
	c.want(409, "PUT queues/orders?revision="+seen+" {}")
	equal(t, "ready", c.queue("orders").Ready, 2)

	c.publish(peer.Numbered(peer.Topic("log/a"), 0, 10)...)
	holds(t, c.want(200, `PUT topics/log%2F%23?dry_run=true {"history": 4}`), `"displaced":6`)
	holds(t, c.run(0, "purge", "topic:log/#", "--dry-run"), "Would purge 10 messages")
	c.want(200, `PUT topics/news {"max_messages": 10}`)
	peer.Listen(t, c.broker, peer.MQTT5, peer.Options{Name: "away", Durable: true}, peer.Subscription{From: peer.Topic("news")}).Close()
	c.publish(peer.Numbered(peer.Topic("news"), 0, 10)...)
	holds(t, c.want(200, `PUT topics/news?dry_run=true {"max_messages": 3}`), `"displaced":7`)

	for _, line := range []string{`PUT queues/%20pay {}`, `PUT queues/a {"dead_store": "queue: pay"}`, `POST messages {"to": "queue: pay"}`} {
		holds(t, c.want(400, line), "starts or ends with a space")
	}
}

func TestMessageShowsItsFieldsItsRulesDeadlineAndItsAttempts(t *testing.T) {
	c := start(t, "queues: [{match: orders, ttl: 1h}]")
	c.run(0, "pub", "queue:orders", `{"n":12345678901234567890}`, "-H", "tag=a", "-H", "tag=b", "-H", "priority=9", "-H", "persistent=false", "-H", "reply-to=queue:answers")
	holds(t, c.run(2, "pub", "queue:orders", "x", "-H", "persistent=maybe"), "true or false")
	worker := peer.Listen(t, c.broker, peer.STOMP, peer.Options{Name: "worker"}, peer.Subscription{From: peer.Queue("orders")})
	d := worker.Hold(t)
	equal(t, "what the worker got", d.Headers["priority"]+d.Headers["persistent"]+d.Headers["reply-to"], "9false/queue/answers")
	if decode[struct{ Oldest time.Time }](t, c.want(200, "GET queues/orders")).Oldest.IsZero() {
		t.Error("a message that is with a consumer has no age")
	}
	worker.Drop()
	harness.Eventually(t, "it is back", func() bool { return c.queue("orders").Ready == 1 })
	id := d.Headers["message-id"]
	holds(t, c.run(0, "browse", "orders", "--id", id), "expires: ", "attempts: 1", "priority: 9", "tag: a tag: b", `{ "n": 12345678901234567890 }`)
	equal(t, "the raw body", c.run(0, "browse", "orders", "--id", id, "--raw"), string(d.Body))
	holds(t, c.run(1, "browse", "orders", "--id", "7"), "no message with the id 7")
}
