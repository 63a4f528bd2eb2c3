package fleet

import (
	"strings"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func TestEachLoginEndAndRefusalIsOneEvent(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, users)
	watcher := watchEvents(t, b, "client/#")
	for _, p := range connected {
		who := map[string]string{"client": "dev", "user": "dev", "protocol": p.Listener(), "address": "127.0.0.1:"}
		c := peer.Connect(t, b, p, login("dev", "dev7"))
		expectEvent(t, watcher, "client/connected", who)
		c.Close()
		who["reason"] = "goodbye"
		expectEvent(t, watcher, "client/disconnected", who)

		if _, err := peer.Dial(p, b.Addr(p.Listener()), wrongLogin("dev7", "wrong")); err == nil {
			t.Fatal("a wrong password was taken")
		}
		who["reason"] = ""
		expectEvent(t, watcher, "client/refused", who)
	}

	// Its password is right, and the login fails afterwards.
	withWill := login("dev", "dev8")
	withWill.Will = &peer.Message{To: peer.Topic("forbidden")}
	if _, err := peer.Dial(peer.MQTT5, b.Addr("mqtt"), withWill); err == nil {
		t.Fatal("a forbidden will was taken")
	}
	expectEvent(t, watcher, "client/refused", map[string]string{"client": "dev8", "reason": "will"})

	// A worker that takes events over HTTP would otherwise make a new one with each request.
	job := peer.Message{To: peer.Queue("jobs"), Body: []byte("job")}
	worker := peer.Listen(t, b, peer.HTTP, login("dev", "worker"), peer.Subscription{From: job.To})
	peer.Check(t, worker.Publish(job))
	worker.Expect(t, job)
	if peer.Connect(t, b, peer.HTTP, wrongLogin("worker", "wrong")).Publish(job) == nil {
		t.Fatal("a wrong password was taken")
	}
	expectEvent(t, watcher, "client/refused", map[string]string{"protocol": "http", "user": "dev"})
}

func TestEventsRouteAndNoClientCanForgeOne(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, `routes: [{from: "topic:$SYS/events/client/disconnected", to: "queue:gone"}]`)
	forger := peer.Connect(t, b, peer.MQTT5, peer.Options{Name: "forger"})
	if forger.Publish(peer.Message{To: peer.Topic("$SYS/events/client/disconnected"), Body: []byte("forged")}) == nil {
		t.Error("a client published an event")
	}
	forger.Drop()
	worker := peer.Listen(t, b, peer.STOMP, peer.Options{Name: "worker"}, peer.Subscription{From: peer.Queue("gone")})
	if body := string(worker.Take(t).Body); !strings.Contains(body, `"client":"forger"`) || !strings.Contains(body, "without a goodbye") {
		t.Errorf("the queue got %s", body)
	}
}

func TestLimitIsAnnouncedAsItFillsAndEmptiesAndNamedOnTheClientThatItBlocks(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, users+"queues: [{match: jobs, max_messages: 10, when_full: block}]")
	watcher, jobs := watchEvents(t, b, "limit/#"), peer.Numbered(peer.Queue("jobs"), 1, 11)
	which := map[string]string{"limit": "max_messages", "queue": "jobs"}
	source := peer.Connect(t, b, peer.MQTT5, login("dev", "source"))
	peer.Check(t, source.Publish(jobs[:8]...))
	expectEvent(t, watcher, "limit/near", which)
	peer.Check(t, source.Publish(jobs[8:10]...))
	last := source.Send(jobs[10])
	expectEvent(t, watcher, "limit/reached", which)
	harness.Eventually(t, "the client names its limit", func() bool {
		return clients(t, b, "ops")["source"].BlockedBy == `max_messages of queue "jobs" is 10`
	})

	peer.Listen(t, b, peer.STOMP, login("dev", "worker"), peer.Subscription{From: peer.Queue("jobs")}).Expect(t, jobs...)
	peer.Check(t, last.Wait())
	expectEvent(t, watcher, "limit/cleared", which)
	if by := clients(t, b, "ops")["source"].BlockedBy; by != "" {
		t.Errorf("it is still blocked by %s", by)
	}
}

func TestFullStoreIsAnnouncedThoughItHasNoRoom(t *testing.T) {
	t.Parallel()
	config := users + "limits: {store: 4MB, when_full: reject}"
	b := harness.Start(t, config)
	source := peer.Connect(t, b, peer.MQTT5, login("dev", ""))
	for size := 200_000; size > 100; size /= 4 {
		harness.Eventually(t, "the store is full", func() bool {
			return source.Publish(peer.Message{To: peer.Queue("jobs"), Body: make([]byte, size)}) != nil
		})
	}
	// Only now does anything listen, so the event has to find room in a store that has none.
	b.Reload(config + "\nroutes: [{from: 'topic:$SYS/events/limit/reached', to: 'queue:alarms'}]")
	if source.Publish(peer.Message{To: peer.Queue("jobs"), Body: make([]byte, 200_000)}) == nil {
		t.Fatal("the store has room again")
	}
	alarms := peer.Listen(t, b, peer.STOMP, login("ops", ""), peer.Subscription{From: peer.Queue("alarms")})
	if body := string(alarms.Take(t).Body); !strings.Contains(body, `"limit":"limits.store"`) {
		t.Errorf("the queue got %s", body)
	}
}
