//go:build external

package admin_test

import (
	"fmt"
	"testing"

	"github.com/chromedp/chromedp"
	amqp "github.com/rabbitmq/amqp091-go"

	"bridge/integration/internal/peer"
)

func TestConsoleShowsWhatIsWrongAndWhere(t *testing.T) {
	inOneBrowser(t, map[string]func(*testing.T, page){
		"overview":  overviewLeadsToTheCause,
		"client":    clientHasAPage,
		"explorer":  topicsAreATreeWithValues,
		"exchanges": exchangesLeadToTheirQueues,
		"users":     usersCanBeManaged,
		"roles":     rolesCanBeManaged,
	})
}

// fitsAPhone also takes the page's pictures.
func (p page) fitsAPhone(name string) {
	p.t.Helper()
	p.photograph(name)
	p.do(chromedp.EmulateViewport(340, 700))
	p.await(`[document.documentElement, ...document.querySelectorAll(".card, .table, nav")].every((e) => e.scrollWidth <= e.clientWidth)`)
	p.do(chromedp.EmulateViewport(1280, 900))
}

func overviewLeadsToTheCause(t *testing.T, p page) {
	c := another(t, "queues: [{match: orders, max_messages: 1}]")
	c.awaitAnswer("GET samples", `"memory":`)
	c.overflow("mail", 2)
	c.fill("jobs", 150)
	c.block("shop", peer.Queue("orders"))
	p = p.at(c, "")
	p.shows(`Cause: max_messages of queue "orders" is 1.`, "dead holds 2 dead letters", "jobs has grown by 150")
	// These messages came before the page did.
	p.await(`Number(document.querySelector(".chart-scale span").textContent) > 2`)
	p.fitsAPhone("overview")
	p.press("block")
	p.press("shop")
	p.shows(`Blocked. max_messages of queue "orders" is 1`)
}

func clientHasAPage(t *testing.T, p page) {
	c := another(t, "")
	c.leaveSession("truck", "site/#")
	c.publish(peer.Numbered(peer.Topic("site/a"), 0, 3)...)
	p = p.at(c, "clients?offline=true")
	p.press("truck")
	p.shows("offline", "Last disconnect", "3 messages, and 0 unacked", "Filters site/#")
	p.press("Start trace")
	p.shows("Trace live")
	peer.Connect(t, c.broker, peer.MQTT5, peer.Options{Name: "truck", Durable: true})
	p.shows("Connection MQTT", "CONNACK", "PUBLISH", "Last disconnect")
	p.fitsAPhone("client")
	p.press("Stop trace")
	p.shows("Trace stopped")
}

func topicsAreATreeWithValues(t *testing.T, p page) {
	c := another(t, "")
	messages := []peer.Message{retained("site/cellar", `{"unit":"C","air":{"temp":-4.5},"wet":80}`), retained("site/<b id=made>", "<img src=x>")}
	for i := range 150 {
		messages = append(messages, retained(fmt.Sprintf("fleet/%03d", i), "on"))
	}
	c.publish(messages...)
	p = p.at(c, "topics")
	p.shows("fleet/ 150 topics", "site/ 2 topics")
	p.press("fleet/")
	p.shows("1–100 of 150")
	p.press("Next")
	p.shows("101–150 of 150")
	p.press("fleet/")
	p.hides("of 150")
	p.press("site/")
	p.press("site/cellar")
	p.shows("Chart -4.5", "$.air.temp", "$.wet")
	c.publish(peer.Message{To: peer.Topic("site/cellar"), Body: []byte(`{"air":{"temp":3}}`)})
	p.shows("Chart 3")
	p.await(`/\/s · .*"temp":3/s.test(document.querySelector(".tree-row[aria-current]").innerText)`)
	p.await(`!document.querySelector("#made, main img")`)
	p.fitsAPhone("explorer")
	p.fill("[type=search]", "ET/14")
	p.shows("fleet/149")
	p.visit("queues")
	c.awaitAnswer("GET stats", `"subscriptions":0`)
}

func usersCanBeManaged(t *testing.T, p page) {
	c := another(t, withRoles).as("ops")
	p = p.at(c, "users")
	p.signIn("ops", "ops-secret")
	p.shows("in the file", "allow publish=topic:devices/{client}/#")
	p.press("New user")
	p.fill("dialog [name=name]", "dev1")
	p.fill("dialog [name=new-password]", "dev1-secret")
	p.focus("dialog [value=device]")
	p.keys(" ")
	p.fill("dialog [name=allow]", "browse orders")
	p.press("Add")
	p.shows("Cannot read “browse orders”")
	p.fill("dialog [name=allow]", "browse=queue:orders")
	p.photograph("user")
	p.press("Add")
	p.shows("Stored dev1", "dev1 device scram allow browse=queue:orders")
	c.as("dev1").want(200, "GET me")
	p.fitsAPhone("users")

	p.press("Edit")
	c.want(200, `PUT users/dev1 {"jids": ["d@example.org"], "max_rate": "5/s", "allow": [{"actions": ["publish"], "topic": "a", "override": true}]}`)
	p.press("Save")
	p.shows("Somebody else has changed this user")
	p.press("Cancel")
	p.shows("override")
	p.press("Edit")
	p.fill("dialog [name=max_connections]", "2\r")
	p.shows("max_connections 2")
	holds(t, c.want(200, "GET users?search=dev1"), "d@example.org", `"override":true`, `"max_rate":"5/`)
	c.as("dev1").want(200, "GET me")

	p.press("Remove")
	p.press("Remove")
	p.shows("Removed dev1")
	c.as("dev1").want(401, "GET me")
}

func rolesCanBeManaged(t *testing.T, p page) {
	c := another(t, withRoles).as("ops")
	p = p.at(c, "users")
	p.signIn("ops", "ops-secret")
	p.press("New role")
	p.fill("dialog [name=name]", "reader")
	p.fill("dialog [name=allow]", "browse=queue:orders")
	p.photograph("role")
	p.press("Add")
	p.shows("Stored reader", "reader allow browse=queue:orders")
	p.fitsAPhone("roles")

	p.press("Edit")
	c.want(200, `PUT roles/reader {"max_rate": "5/s"}`)
	p.press("Save")
	p.shows("Somebody else has changed this role")
	p.press("Cancel")
	p.shows("reader max_rate 5/")
	p.press("Edit")
	p.fill("dialog [name=max_connections]", "2\r")
	p.shows("reader max_connections 2 max_rate 5/")

	p.press("Remove")
	p.shows("No listed or connected user has it")
	c.want(200, `PUT users/dev1 {"roles": ["reader"]}`)
	p.press("Remove")
	p.shows("1 user will lose what this role allows")
	p.photograph("role-removal")
	p.press("Remove from 1 user")
	p.shows("Removed reader")
	lacks(t, c.want(200, "GET roles"), "reader")
}

func exchangesLeadToTheirQueues(t *testing.T, p page) {
	c := another(t, "amqp: {}")
	conn, err := amqp.Dial("amqp://" + c.broker.Addr("amqp"))
	peer.Check(t, err)
	defer conn.Close()
	ch, err := conn.Channel()
	peer.Check(t, err)
	peer.Check(t, ch.ExchangeDeclare("<b>orders", "topic", true, false, false, false, nil))
	_, err = ch.QueueDeclare("paid", true, false, false, false, nil)
	peer.Check(t, err)
	peer.Check(t, ch.QueueBind("paid", "#.paid", "<b>orders", false, amqp.Table{"why": "audit"}))
	p = p.at(c, "exchanges")
	p.shows("amq.fanout")
	p.press("<b>orders")
	p.shows("1 binding", "#.paid", "why=audit")
}
