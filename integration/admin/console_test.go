//go:build external

package admin_test

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"bridge/integration/internal/peer"
)

func TestConsoleRefusesAUserWithoutPurge(t *testing.T) {
	c := start(t, withUsers)
	c.fill("orders", 3)
	c.fill("payroll", 1)
	p := c.open("queues")
	p.signIn("viewer", "wrong")
	p.shows("Wrong user name or password")
	p.signIn("viewer", "viewer-secret")
	p.shows("orders")
	lacks(t, p.text(), "payroll")
	p.press("orders")
	p.shows("You have no permission to purge or manage here")
	p.await(control+".disabled", "Purge")

	// The broker refuses too, when the permission goes while the dialog is open.
	p.press("Sign out")
	p.signIn("cleaner", "cleaner-secret")
	p.press("Purge")
	p.shows("Purge 3 messages")
	c.broker.Reload(strings.Replace(withUsers, "[browse, purge, manage]", "[browse]", 1))
	p.press("Purge 3 messages")
	p.shows("may not purge")
	equal(t, "ready", c.as("ops").queue("orders").Ready, 3)
}

func TestConsoleFindsBrowsesEditsAndPurgesAQueueByKeyboard(t *testing.T) {
	c := start(t, "")
	var messages []peer.Message
	for i := range 30 {
		messages = append(messages, peer.Message{To: peer.Queue(fmt.Sprintf("mail.%02d", i)), Body: []byte("x")})
	}
	c.publish(messages...)
	c.fill("orders/eu", 24)

	p := c.open("queues")
	p.shows("1–25 of 31")
	p.press("Next page")
	p.shows("26–31 of 31", "mail.29")
	p.keys("/")
	p.await(`document.activeElement.type === "search"`)
	p.fill(":focus", "ORD")
	p.shows("1 queue ")
	p.keys("\t")
	c.fill("orders/eu", 1)
	p.shows("orders/eu 25")
	p.keys("\r") // the refresh has left the focus on the link
	p.shows("Ready 25", "1–20", "/queue/orders/eu")

	p.press("Edit")
	p.fill("dialog [name=ttl]", "60\r")
	p.shows("needs a unit")
	p.fill("dialog [name=ttl]", "7d")
	p.fill("dialog [name=max_messages]", "500")
	p.fill("dialog [name=dead_store]", "queue:failed\r")
	p.shows("7d declared", "500 declared", "queue:failed declared")

	p.fill("[type=search]", "odd = 0")
	p.press("Purge")
	p.shows("13 messages that match odd = 0")
	p.press("Cancel")
	p.fill("[type=search]", "odd = 1\r")
	p.await(`document.querySelectorAll(".message").length === 12`)
	p.press("Purge")
	p.press("Purge 12 messages")
	p.shows("Purged 12 messages", "Ready 13")

	p.fill("[type=search]", kb.Backspace+"\r")
	p.press("Purge")
	p.keys("\r") // on Cancel
	p.await(`!document.querySelector("dialog")`)
	equal(t, "ready after cancelling", c.queue("orders/eu").Ready, 13)
	p.press("Purge")
	p.press("Purge 13 messages")
	p.shows("Purged 13 messages", "Ready 0")

	p.press("Delete")
	p.press("Delete the queue")
	p.press("New queue")
	p.fill("dialog [name=name]", "mail.00\r")
	p.shows("exists already")
	p.fill("dialog [name=name]", "fresh\r")
	p.shows("Created fresh", "Named queue")
	c.want(404, "GET queues/orders%2Feu")
}

func TestConsoleRedrivesOneGroupOfDeadLetters(t *testing.T) {
	c := start(t, "")
	c.overflow("orders", 3)
	c.overflow("mail", 2)
	p := c.open("dead")
	p.shows("orders overflow The queue was full 3", "mail overflow The queue was full 2")
	p.press("Browse")
	p.await(`document.querySelectorAll(".message").length === 3`)
	p.visit("dead")
	p.shows("Origin")
	p.focus("tbody button")
	p.keys("\r")
	p.shows("Redrive 3 dead letters?")
	p.press("Redrive 3")
	p.shows("Redrove 3 dead letters", "dead 2")
	equal(t, "ready", c.queue("orders").Ready, 4)
}

func TestConsoleTailsAndPublishesAndShowsMarkupAsText(t *testing.T) {
	const markup = `<img src=x onerror=alert(1)><b id=made>`
	c := start(t, "")
	device := peer.Connect(t, c.broker, peer.MQTT5, peer.Options{Name: markup})
	peer.Check(t, device.Subscribe(peer.Subscription{From: peer.Topic("site/kitchen/temp")}))
	p := c.open("topics/site%2F%23")
	p.shows("Waiting for messages")

	c.publish(peer.Message{To: peer.Topic("site/" + markup), Body: []byte("body" + markup), Headers: map[string]string{"h" + markup: "v" + markup}})
	p.shows("site/"+markup, "body"+markup)
	p.focus("summary")
	p.keys("\r")
	p.shows("h"+markup+" v"+markup, "paused")
	p.await(`!document.querySelector("#made, main img")`)

	p.fill("[name=topic]", "site/kitchen/temp")
	p.fill("[name=body]", "21.5")
	p.fill("[name=headers]", "unit: C")
	p.press("Publish")
	got := device.Take(t)
	equal(t, "what the device got", string(got.Body)+got.Headers["unit"], "21.5C")
	p.press("site/kitchen/temp")
	p.shows("STOMP /topic/site.kitchen.temp", "XMPP room site@rooms.localhost", "HTTP /topics/site/kitchen/temp")

	p.visit("clients")
	p.shows(markup)
	p.press("Disconnect")
	p.await(`document.querySelector("dialog") && !document.querySelector("#made, main img")`)
}

func TestConsoleShowsBlockedProducersAndALostBroker(t *testing.T) {
	c := start(t, "limits: {memory: 64 mb}\nqueues: [{match: full, max_messages: 1}]")
	c.fill("full", 1)
	p := c.open("")
	p.shows("No producer blocked", "of 64 MB")
	p.await(`document.querySelectorAll(".chart .line").length === 5`)

	peer.Connect(t, c.broker, peer.MQTT5, peer.Options{Name: "eager"}).Send(peer.Message{To: peer.Queue("full"), Body: []byte("more")})
	p.visit("queues")
	p.shows("full full 1")
	p.press("See who")
	p.shows("1 producer blocked", "eager blocked")
	p.press("Disconnect")
	p.press("Disconnect")
	p.shows("No client matches")

	c.broker.Stop()
	p.shows("The broker cannot be reached")
	c.broker.Start()
	p.await("!" + pageText + `.includes("cannot be reached")`)
}

func TestEveryViewFitsANarrowScreenInBothThemes(t *testing.T) {
	c, remote := withLink(t)
	long := strings.Repeat("long", 30)
	c.overflow(long, 2)
	c.publish(peer.Message{To: peer.Topic(long), Body: []byte(long), Retain: true})
	peer.Connect(t, c.broker, peer.MQTT5, peer.Options{Name: long})
	remote.Kill()

	p := c.open("")
	p.do(chromedp.EmulateViewport(340, 700))
	for route, text := range map[string]string{
		"overview": "Overflow", "queues": long, "queues/" + url.PathEscape(long): "Ready 1", "topics": "retained",
		"dead": long, "clients": long, "links": "connection refused", "cluster": "single node",
	} {
		p.visit(route)
		p.await(`document.querySelector(".sidebar [aria-current]")?.dataset.section === %s`, strings.Split(route, "/")[0])
		p.shows(text)
		const overflowing = `[document.documentElement, ...document.querySelectorAll(".card, .table")].filter((e) => e.scrollWidth > e.clientWidth).length`
		equal(t, "boxes that overflow in "+route, evaluate[int](p, overflowing), 0)
	}

	const background = "getComputedStyle(document.body).backgroundColor"
	light := evaluate[string](p, background)
	_, err := chromedp.Call(p.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: "dark"}},
	})
	peer.Check(t, err)
	p.await(background+" !== %s", light)
	p.press("Switch between light and dark")
	p.await(background+" === %s", light)
}

func TestConsoleShowsHeldMessagesAndTheBacklogsThatFillTheStore(t *testing.T) {
	c := start(t, smallStore)
	c.hold("orders")
	c.fillShare("truck")
	p := c.open("")
	p.shows("Backlogs are filling the store", "mqtt:truck holds publishers back", "max_bytes: 409 kb")
	p.visit("queues")
	p.shows("orders 1 held")
	p.press("orders")
	p.shows("1 failed message held", "queue:orders-dead has no room", "3 at once, then after 1s")
	p.visit("queues/mqtt:truck")
	p.shows("Failed messages queue:dead")
}
