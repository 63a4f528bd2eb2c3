package operator

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

var connected = []peer.Protocol{peer.MQTT3, peer.MQTT5, peer.STOMP, peer.XMPP}

func mustEnd(t *testing.T, c *peer.Client) {
	t.Helper()
	if d, err := c.Next(); err == nil || errors.Is(err, peer.ErrTimeout) {
		t.Errorf("the client was not disconnected: %q, %v", d.Body, err)
	}
}

func TestReloadAppliesRulesLimitsRoutesRoomsAndLinksToOpenConnections(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, "")
	var clients []*peer.Client
	for _, p := range connected {
		c := peer.Connect(t, b, p, peer.Options{Name: string(p)})
		peer.Check(t, c.Subscribe(peer.Subscription{From: peer.Topic("copies")}))
		clients = append(clients, c)
	}
	remote, err := peer.NewRemote()
	peer.Check(t, err)
	defer remote.Close()

	b.Write("bridge.yaml", `
data_dir: elsewhere
limits: {memory: 64 mb, store: 20 mb}
queues: [{match: jobs, max_messages: 1, when_full: reject}]
routes: [{from: "queue:jobs", to: "topic:copies"}]
rooms: [{room: hall, topic: copies, format: "seen {{.Text}}"}]
links: [{name: up, url: "`+remote.URL()+`", out: [{local: copies}]}]`)
	mustExit(t, b.Run("reload"), 0, "limits.memory", "queues", "routes", "rooms", "links", "restart", "data_dir")
	b.AwaitLog("keys=[data_dir]")

	hall := xmppTalk(t, b, "guest").join("hall").await("<subject")
	job := peer.Message{To: peer.Queue("jobs"), Body: []byte("first")}
	peer.Check(t, clients[1].Publish(job))
	mustRefuse(t, "a second job", clients[1].Publish(job))
	far, err := remote.Accept(10)
	peer.Check(t, err)
	defer far.Drop()
	for _, c := range append(clients, far) {
		c.Expect(t, job)
	}
	hall.await("seen first")
	if usage, err := peer.AdminOf(b).Usage(); err != nil || usage.Memory.Limit != 64<<20 || usage.Store.Limit != 20<<20 {
		t.Errorf("usage: %+v, %v", usage, err)
	}
}

func TestReloadWithOneBadChangeOrNoFileChangesNothing(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, "limits: {memory: 64 mb}")
	const good = "limits: {memory: 32 mb}\nusers: []\n"
	for bad, want := range map[string]string{
		"queues: [{match: a, ttl: 60}]":              "bridge.yaml:3: queues[0].ttl",
		"routes: [{from: 'queue:a', to: 'queue:a'}]": "bridge.yaml:3: routes[0]: invalid routes: they form a cycle: queue:a -> queue:a",
		"tls: {cert: no.pem, key: no.pem}":           "bridge.yaml:3: tls.cert",
	} {
		if err := b.TryReload(good + bad); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", bad, err)
		}
		mustExit(t, b.Run("reload"), 2, want)
	}
	peer.Check(t, os.Remove(filepath.Join(b.Dir, "bridge.yaml")))
	mustExit(t, b.Run("reload"), 2, "bridge.yaml: cannot be read")
	if usage, err := peer.AdminOf(b).Usage(); err != nil || usage.Memory.Limit != 64<<20 {
		t.Errorf("usage: %+v, %v", usage, err)
	}
}

func TestReloadDropsOnlyThoseWhoAreNoLongerAllowed(t *testing.T) {
	t.Parallel()
	eachProtocol(t, connected, func(t *testing.T, p peer.Protocol) {
		const before = `users:
  - {name: ops, password: hunter2, admin: true}
  - {name: rotated, password: hunter2, admin: true}
  - {name: removed, password: hunter2, admin: true}
  - {name: narrowed, password: hunter2, admin: true}`
		const after = `users:
  - {name: ops, password: hunter2, admin: true}
  - {name: rotated, password: hunter3, admin: true}
  - {name: narrowed, password: hunter2, allow: [{actions: subscribe, topic: site/open}]}`

		b := harness.Start(t, "")
		unproved := peer.Connect(t, b, p, login("ops"))
		b.Reload(before)
		mustEnd(t, unproved)

		clients := map[string]*peer.Client{}
		for _, user := range []string{"rotated", "removed", "narrowed"} {
			clients[user] = peer.Connect(t, b, p, login(user))
			peer.Check(t, clients[user].Subscribe(peer.Subscription{From: peer.Topic("site/#")}))
		}
		peer.Check(t, clients["narrowed"].Publish(note("before")))
		b.Reload(after)
		asOps(t, b, note("site/secret"), note("site/open"))
		mustEnd(t, clients["rotated"])
		mustEnd(t, clients["removed"])
		clients["narrowed"].Expect(t, note("site/open"))
		mustDeny(t, p, "what was allowed before", clients["narrowed"].Publish(note("before")))

		renewed := login("rotated")
		mustRefuse(t, "the old password", attempt(b, p, renewed, publishing(note("a"))))
		renewed.Password = "hunter3"
		peer.Check(t, attempt(b, p, renewed, publishing(note("a"))))
	})
}
