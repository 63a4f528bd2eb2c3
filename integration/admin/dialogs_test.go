//go:build external

package admin_test

import (
	"fmt"
	"testing"

	"github.com/chromedp/chromedp"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func TestDialogsDoWhatTheySayAndNoMore(t *testing.T) {
	inOneBrowser(t, map[string]func(*testing.T, page){
		"publish":          publishHappensOnceOrNotAtAll,
		"purge":            purgeTakesWhatItCounted,
		"redrive and move": transfersTakeWhatTheyCounted,
		"topic":            topicPurgeNeedsAChoice,
		"rule":             ruleWarnsOfLossAndOfAnotherOperator,
		"full store":       fullStoreCanBeMended,
	})
}

func (c caller) awaitBlocked(n int) {
	c.t.Helper()
	harness.Eventually(c.t, fmt.Sprint(n, " are blocked"), func() bool { return decode[peer.Stats](c.t, c.want(200, "GET stats")).Blocked == n })
}

// cancelsBlockedPublish expects a queue with a capacity of one message.
func (p page) cancelsBlockedPublish(c caller, queue string) {
	p.t.Helper()
	c.fill(queue, 1)
	p.press("Publish")
	p.fill("dialog [name=body]", "unwanted")
	p.press("Publish")
	c.awaitBlocked(1)
	p.press("Cancel")
	c.awaitBlocked(0)
	c.want(200, "POST queues/"+queue+"/purge")
	c.fill(queue, 1)
	equal(p.t, "enqueued", c.queue(queue).Enqueued, 2)
}

func publishHappensOnceOrNotAtAll(t *testing.T, p page) {
	c := another(t, "queues: [{match: full, max_messages: 1}]")
	c.want(200, "PUT queues/full {}")
	p = p.at(c, "queues/full")
	p.cancelsBlockedPublish(c, "full")

	device := peer.Listen(t, c.broker, peer.STOMP, peer.Options{Name: "device"}, peer.Subscription{From: peer.Topic("a")})
	p.visit("topics/a")
	p.fill("[name=body]", "once")
	p.fill("[name=headers]", "tag: x\rtag: y\rpriority: 7\rpersistent: false\rreply-to: queue:answers")
	p.press("Publish")
	p.shows("Published to a")
	p.await(`!document.querySelector("[aria-busy]")`)
	evaluate[bool](p, control+`.dispatchEvent(new MouseEvent("click", {detail: 2, bubbles: true, cancelable: true}))`, "Publish")
	p.await(`!document.querySelector("[aria-busy]")`)
	got := device.Take(t).Headers
	equal(t, "the fields", got["priority"]+got["persistent"]+got["reply-to"], "7false/queue/answers")
	p.focus("summary")
	p.keys("\r")
	p.shows("tag x tag y")
	end := peer.Message{To: peer.Topic("a"), Body: []byte("the end")}
	c.publish(end)
	device.Expect(t, end)
}

func purgeTakesWhatItCounted(t *testing.T, p page) {
	c := another(t, "")
	c.overflow("orders", 50)
	c.want(200, "POST queues/orders/purge?keep_dead=true")
	p = p.at(c, "queues/orders")
	p.press("Purge")
	p.shows("Also delete the 50 dead letters")
	p.await(control+".disabled", "Purge 0 messages")
	p.focus("[name=with_letters]")
	p.keys(" ")
	p.shows("Purge 0 messages and 50 dead letters")
	p.photograph("purge")
	p.do(chromedp.EmulateViewport(340, 700))
	p.await(`[...document.querySelectorAll("dialog[open]")].some((e) => e.scrollWidth <= e.clientWidth)`)
	p.do(chromedp.EmulateViewport(1280, 900))
	c.overflow("orders", 4)
	p.press("Purge 0 messages and 50")
	p.shows("Purged 0 messages and 50 dead letters")
	equal(t, "what came later", c.queue("orders").Ready+c.queue("dead").Ready, 5)

	// The box's selector is the list's and the purge's, also if it was never sent.
	c.fill("orders", 6)
	p.lists(7)
	p.fill("[type=search]", "odd = 1")
	p.press("Purge")
	p.lists(3)
	p.press("Purge 3 messages")
	p.shows("Purged 3 messages", "Ready 4")
}

func transfersTakeWhatTheyCounted(t *testing.T, p page) {
	c := another(t, "queues: [{match: small, max_messages: 5, when_full: drop_oldest}]")
	c.overflow("orders", 2)
	p = p.at(c, "dead")
	p.press("Redrive all")
	p.shows("Redrive 2 dead letters?")
	c.overflow("mail", 40)
	p.press("Redrive 2")
	p.shows("Redrove 2 dead letters", "dead 40")

	p.press("Redrive all")
	p.fill("dialog [name=to]", "queue: pay")
	p.fill("dialog [name=limit]", "8")
	p.press("Redrive 8")
	p.shows("Redrove 8 dead letters")
	p.visit("queues/pay")
	p.press("Move")
	p.fill("dialog [name=to]", "small")
	p.shows("The others stay", "max_messages")
	p.photograph("move")
	p.press("Move 5 messages")
	p.shows("Moved 5 messages", "Ready 3")
	equal(t, "dead-stored by the move", c.queue("small").Dead, 0)
}

func topicPurgeNeedsAChoice(t *testing.T, p page) {
	c := another(t, "")
	retain := func(topic string) { c.publish(peer.Message{To: peer.Topic(topic), Body: []byte("v"), Retain: true}) }
	retain("site/a")
	retain("other")
	p = p.at(c, "topics")
	p.lists(2)
	lacks(t, p.text(), "Purge")
	p.fill("[name=filter]", "site/#\r")
	p.press("Purge")
	p.shows("Purge 1 message")
	retain("site/b")
	p.press("Purge 1 message")
	p.shows("Purged 1 message")
	holds(t, c.want(200, "GET stats"), `"retained":2`)
}

func ruleWarnsOfLossAndOfAnotherOperator(t *testing.T, p page) {
	c := another(t, "queues: [{match: orders, when_full: drop_oldest}]")
	c.fill("orders", 500)
	p = p.at(c, "queues/orders")
	p.press("Edit")
	p.fill("dialog [name=max_messages]", "10\r")
	p.shows("490 messages no longer fit")
	c.want(200, `PUT queues/orders {"ttl": "7d"}`)
	p.press("Save and displace 490")
	p.shows("Somebody else has changed this rule")
	p.photograph("rule")
	equal(t, "ready", c.queue("orders").Ready, 500)
	p.press("Save and displace 490")
	p.shows("7d declared", "10 declared", "Ready 10")
}

func fullStoreCanBeMended(t *testing.T, p page) {
	c := another(t, smallStore)
	c.fillShare("truck")
	c.awaitBlocked(1)
	p = p.at(c, "queues/mqtt:truck")
	p.press("Pause")
	p.press("Pause")
	p.shows("Paused mqtt:truck", "paused", "oldest")
	p.press("Move")
	p.fill("dialog [name=to]", "parked")
	p.fill("dialog [name=limit]", "2")
	p.press("Move 2 messages")
	p.shows("Moved 2 messages")

	p.press("Delete")
	p.shows("This ends the client’s session")
	p.photograph("delete")
	c.want(200, "POST queues/mqtt:truck/purge?limit=60")
	harness.Eventually(t, "the publisher is done", func() bool { return c.queue("mqtt:truck").Enqueued == 110 })
	c.publish(peer.Numbered(peer.Topic("truck"), 0, 110)...)
	p.press("Delete it and end")
	p.shows("Nothing changed", "even if more messages arrive")
	p.press("Delete it and end")
	p.shows("Deleted mqtt:truck")
}
