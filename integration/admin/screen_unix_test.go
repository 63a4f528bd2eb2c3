//go:build external && unix

package admin_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
	"bridge/internal/cluster"
)

func TestScreenNeverLies(t *testing.T) {
	inOneBrowser(t, map[string]func(*testing.T, page){
		"outage":      outageIsToldAndKeepsTheTail,
		"gone":        goneMessagesLeaveTheLists,
		"permissions": missingPermissionIsNoEmptyBroker,
		"address":     addressKeepsTheSearchAndTakesAnyName,
		"message":     messageCanBeReadWhole,
		"cluster":     failoverIsTold,
	})
}

func outageIsToldAndKeepsTheTail(t *testing.T, p page) {
	c := another(t, "")
	peer.Connect(t, c.broker, peer.MQTT5, peer.Options{Name: "sensor"})
	p = p.at(c, "topics/a")
	p.shows("Waiting for messages")
	c.publish(peer.Numbered(peer.Topic("a"), 0, 500)...)
	p.await(`document.querySelectorAll(".message").length + Number(` + pageText + `.match(/(\d+) messages not shown/)?.[1]) === 500`)
	shown := evaluate[int](p, `document.querySelectorAll(".message").length`)

	c.broker.Restart()
	p.shows("The broker has restarted", "what was published meanwhile is missing")
	p.lists(shown)
	p.photograph("tail")
	p.press("Dismiss")

	peer.Connect(t, c.broker, peer.MQTT5, peer.Options{Name: "sensor"})
	p.do(chromedp.EmulateViewport(360, 300))
	p.visit("clients")
	p.shows("sensor", "Subscriptions 0 In 0 Out 0 Unacked 0")
	resume := c.broker.Pause()
	p.shows("The broker does not answer")
	p.await(`(scrollTo(0, 1e4), scrollY > 0 && document.querySelector(".banner").getBoundingClientRect().top >= 0)`)
	p.photograph("hung")
	resume()
	p.hides("does not answer")
}

func goneMessagesLeaveTheLists(t *testing.T, p page) {
	c := another(t, "")
	c.fill("orders", 4)
	p = p.at(c, "queues/orders")
	p.lists(4)
	p.focus("summary")
	p.keys("\r")
	c.want(200, "POST queues/orders/purge?limit=2")
	p.shows("no longer waiting")
	p.keys("\r")
	p.lists(2)
	c.want(200, "POST queues/orders/purge")
	c.publish(peer.Message{To: peer.Queue("orders"), Body: []byte("brief"), TTL: time.Second})
	harness.Eventually(t, "it expires", func() bool { return c.queue("orders").Dead == 1 })
	p.shows("No message waits")
	p.lists(0)

	c.publish(peer.Message{To: peer.Topic("a"), Body: []byte("v"), Retain: true})
	p.visit("topics/a")
	p.lists(1)
	c.publish(peer.Message{To: peer.Topic("a"), Body: []byte("brief"), TTL: time.Second})
	c.want(200, "POST topics/a/purge")
	p.lists(0)
}

func missingPermissionIsNoEmptyBroker(t *testing.T, p page) {
	c := another(t, "")
	p = p.at(c, "topics/site%2Fa")
	p.shows("Open broker", "Publish")
	c.broker.Reload(withUsers)
	p.signIn("viewer", "viewer-secret")
	p.shows("You have no permission to publish here")
	lacks(t, p.text(), "Publish")
	for route, text := range map[string]string{
		"clients": "Only an admin sees", "links": "No link that you may see", "dead": "No dead store that you may see", "queues": "No queue that you may see",
	} {
		p.visit(route)
		p.shows(text)
		lacks(t, p.text(), "New queue", "Nobody is connected")
	}
}

func addressKeepsTheSearchAndTakesAnyName(t *testing.T, p page) {
	c := another(t, "")
	c.fill("..", 4)
	c.fill("orders", 1)
	p = p.at(c, "queues")
	p.shows("2 queues")
	p.photograph("queues")
	p.fill("[type=search]", "..")
	p.shows("1 queue ")
	p.press("..")
	p.lists(4)
	p.fill("[type=search]", "odd = 1\r")
	p.lists(2)
	p.do(chromedp.Reload())
	p.lists(2)
	p.press("Purge")
	p.press("Purge 2 messages")
	p.shows("Ready 2")
	evaluate[bool](p, "(history.back(), true)")
	p.shows("1 queue ")
}

func messageCanBeReadWhole(t *testing.T, p page) {
	c := another(t, `
queues: [{match: orders, ttl: 1h}]
routes: [{from: "topic:shop/#", to: "queue:orders"}]`)
	c.publish(peer.Message{To: peer.Topic("shop/eu"), Body: fmt.Appendf(nil, `{"id":12345678901234567890,"tags":["a,b",{}],"pad":%q,"last":true}`, strings.Repeat("x", 20<<10))})
	worker := peer.Listen(t, c.broker, peer.STOMP, peer.Options{Name: "worker"}, peer.Subscription{From: peer.Queue("orders")})
	worker.Hold(t)
	worker.Drop()
	p = p.at(c, "queues/orders")
	p.shows("failed 1×")
	p.focus("summary")
	p.keys("\r")
	p.shows("Sent to topic:shop/eu", "Expires", "Failed attempts 1", `{ "id": 12345678901234567890, "tags": [ "a,b", {} ],`, `"last": true }`)
	p.photograph("message")
	p.press("Hex")
	p.shows("00000000 7b 22 69 64")

	evaluate[bool](p, `(URL.createObjectURL = (blob) => (blob.text().then((text) => (window.saved = text)), "#"), HTMLAnchorElement.prototype.click = () => {}, true)`)
	p.press("Download")
	p.await(`window.saved?.startsWith('{"id":12345678901234567890,') && window.saved.endsWith('"last":true}')`)
}

func failoverIsTold(t *testing.T, p page) {
	nodes := harness.StartCluster(t, "")
	hub, lost, watching := nodes.Owner(), nodes.OwnerOf(2), nodes.OwnerOf(1)
	c, queue := caller{t: t, broker: watching}, harness.NameIn(2, "", "orders")
	c.want(200, "PUT queues/"+queue+` {"max_messages": 1, "ttl": "1h"}`)
	p = p.at(c, "queues/"+queue)
	p.cancelsBlockedPublish(c, queue)
	p.press("Pause")
	p.press("Pause")
	p.shows("Paused "+queue, "oldest")
	holds(t, c.want(200, "GET queues/"+queue+"/messages"), `"expires":`)

	p.visit("cluster")
	p.shows("0 healthy "+nodes.Name(hub), "2 healthy "+nodes.Name(lost), nodes.Name(lost)+" up 2")
	lost.Kill()
	p.shows("Totals and lists lack partition 2")
	p.photograph("failover")
	p.shows("0 degraded "+nodes.Name(hub), nodes.Name(lost)+" behind", nodes.Name(lost)+" down")
	p.hides("lack partition")
	peer.Listen(t, watching, peer.STOMP, peer.Options{Name: "worker"}, peer.Subscription{From: peer.Queue(queue)})
	equal(t, "ready in the paused queue", c.queue(queue).Ready, 1)

	// A node that restarts has never heard the name of the one that is down.
	watching.Restart()
	harness.Eventually(t, "each partition has a leader again", func() bool {
		status := watching.Status()
		if len(status.Nodes) > 3 {
			t.Fatalf("the nodes are %+v", status.Nodes)
		}
		return len(status.Partitions) > 0 && !slices.ContainsFunc(status.Partitions, func(p cluster.Partition) bool { return len(p.Replicas) < 3 })
	})
	p.await(`document.querySelectorAll("table")[1]?.querySelectorAll("tbody tr:not(.folded)").length === 3`)
	lacks(t, p.text(), "peerID")
}
