package admin_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
	"bridge/internal/admin/api"
)

// awaitAnswer asks until the answer has each part.
func (c caller) awaitAnswer(line string, parts ...string) {
	c.t.Helper()
	for _, part := range parts {
		harness.Eventually(c.t, line+" to hold "+part, func() bool { return strings.Contains(c.want(200, line), part) })
	}
}

func (c caller) block(client string, to peer.Address) {
	c.t.Helper()
	publisher := peer.Connect(c.t, c.broker, peer.MQTT5, peer.Options{Name: client})
	peer.Check(c.t, publisher.Publish(peer.Message{To: to, Body: []byte("fits")}))
	publisher.Send(peer.Message{To: to, Body: []byte("waits")})
}

func (c caller) leaveSession(client, filter string) {
	c.t.Helper()
	peer.Listen(c.t, c.broker, peer.MQTT5, peer.Options{Name: client, Durable: true}, peer.Subscription{From: peer.Topic(filter)}).Drop()
	c.awaitAnswer("GET clients/"+client, `"connections":[]`, "last_seen")
}

func retained(topic, body string) peer.Message {
	return peer.Message{To: peer.Topic(topic), Body: []byte(body), Retain: true}
}

func TestBlockNamesItsCauseToThoseWhoMaySeeIt(t *testing.T) {
	c := start(t, withUsers+`
queues: [{match: orders, max_messages: 1}]
topics: [{match: "site/#", max_messages: 1, when_full: block}]`).as("ops")
	c.leaveSession("truck", "site/#")
	c.block("shop", peer.Queue("orders"))
	c.block("sensor", peer.Topic("site/a"))

	c.awaitAnswer("GET stats", `"queue":"orders","publishers":1`, `"queue":"mqtt:truck","publishers":1`)
	holds(t, c.run(0, "status"), `URGENT block 1 publisher blocked: max_messages of queue "orders" is 1`,
		`max_messages of queue "mqtt:truck", by the rule for topic "site/#", is 1`, "orders is at 100% of its capacity")
	c.broker.AwaitLog(`cause="max_messages of queue \"orders\" is 1"`)
	equal(t, "lines about orders", strings.Count(c.broker.Logs(), `queue \"orders\" is 1`), 1)

	for _, route := range []string{"GET stats", "GET attention"} {
		answer := c.as("viewer").want(200, route)
		holds(t, answer, `queue \"orders\"`, "a queue that you may not see is full")
		lacks(t, answer, "truck")
	}
	c.want(200, "POST queues/orders/purge")
	c.want(200, "POST queues/mqtt:truck/purge")
	c.awaitAnswer("GET stats", `"blockages":[]`)
}

func TestClientIsShownOfflineAndKeepsItsLastDisconnect(t *testing.T) {
	c := start(t, withUsers+`queues: [{match: full, max_messages: 1, when_full: reject}]`).as("ops")
	c.leaveSession("truck", "site/#")
	c.leaveSession("truck2", "other")
	c.publish(peer.Message{To: peer.Topic("site/a"), Body: []byte("x")})
	shown := c.run(0, "client", "truck")
	holds(t, shown, "Connection none", "Backlog mqtt:truck: 1 ready", "Filters site/#", "Last disconnect")
	lacks(t, shown, "truck2")
	left := decode[api.ClientDetail](t, c.want(200, "GET clients/truck")).Disconnects[0]

	truck := peer.Connect(t, c.broker, peer.MQTT5, peer.Options{Name: "truck", Durable: true})
	if truck.Publish(peer.Numbered(peer.Queue("full"), 0, 2)...) == nil {
		t.Fatal("the second message was not refused")
	}
	holds(t, c.run(0, "client", "truck"), "1 refused", `Last refusal max_messages of queue "full" is 1`)
	back := decode[api.ClientDetail](t, c.want(200, "GET clients/truck"))
	equal(t, "the last disconnect", back.Disconnects[0], left)
	holds(t, c.want(200, "GET clients/"+back.Connections[0].ID), "mqtt:truck")

	c.as("viewer").want(404, "GET clients/truck")
	c.want(404, "GET clients/nobody")
}

func TestAttentionListsLinksDeadLettersAndGrowingQueues(t *testing.T) {
	c, remote := withLink(t)
	c.awaitAnswer("GET samples", `"memory":`)
	holds(t, c.run(0, "status"), "Nothing needs attention.")
	remote.Kill()
	c.overflow("orders", 2)
	for i := range 7 {
		c.fill(fmt.Sprint("jobs", i), 100+i)
	}
	c.awaitLink("disconnected")
	shown := c.run(0, "status")
	holds(t, shown, "WHAT URGENT link link cloud is disconnected", "dead holds 2 dead letters", "jobs6 has grown by 106", "growing 2 more")
	lacks(t, shown, "jobs1", "orders")
}

// watchTopics looks at the explorer until the test ends, or until leave is called.
func (c caller) watchTopics() (leave func()) {
	c.t.Helper()
	watch, err := http.DefaultClient.Do(c.request("GET", "/api/v1/watch", ""))
	peer.Check(c.t, err)
	leave = func() { _ = watch.Body.Close() }
	c.t.Cleanup(leave)
	equal(c.t, "the watch's status", watch.StatusCode, http.StatusOK)
	return leave
}

func TestExplorerIsSubscribedOnlyWhileSomebodyWatches(t *testing.T) {
	c := start(t, "")
	c.want(200, "GET explorer")
	holds(t, c.want(200, "GET stats"), `"subscriptions":0`)
	first, second := c.watchTopics(), c.watchTopics()
	first()
	c.publish(peer.Message{To: peer.Topic("live"), Body: []byte("seen")})
	c.awaitAnswer("GET explorer", `"body":"seen"`)
	second()
	c.awaitAnswer("GET stats", `"subscriptions":0`)
}

func TestOfflineClientShowsItsRefusalsAfterARestartToo(t *testing.T) {
	c := start(t, "queues: [{match: orders, max_messages: 1, when_full: reject}]")
	c.fill("orders", 1)
	shop := peer.Connect(t, c.broker, peer.MQTT5, peer.Options{Name: "shop", Durable: true})
	for range 2 {
		equal(t, "refused", shop.Publish(peer.Message{To: peer.Queue("orders")}) != nil, true)
	}
	shop.Close()
	c.broker.Restart()
	holds(t, c.run(0, "client", "shop"), "Connection none", "Refused 2 messages", `max_messages of queue "orders" is 1`)
}

func TestExplorerShowsValuesAndRatesAsFarAsTheCallerMay(t *testing.T) {
	c := start(t, withUsers+`topics: [{match: "log/#", history: 5}]`).as("ops")
	c.publish(retained("site/hall/temp", "21.5"), retained("site/hall-way", "x"+strings.Repeat("é", 100)), retained("site/hall", "\x1b[2J"),
		retained("site/secret", "hidden"), peer.Message{To: peer.Topic("log/a"), Body: []byte("old")}, peer.Message{To: peer.Topic("log/a"), Body: []byte("new")})
	holds(t, c.want(200, "GET stats"), `"subscriptions":0`)
	holds(t, c.run(0, "topics", "--listen", "0s"), "- new", "yes 21.5", `yes \x1b[2J`, "éé…")

	c.watchTopics()
	c.publish(peer.Numbered(peer.Topic("site/live"), 0, 50)...)
	c.awaitAnswer("GET explorer?match=site/live", `"body":"49"`)
	var names []string
	for after := ""; ; {
		page := decode[api.TopicRowPage](t, c.as("viewer").want(200, "GET explorer?fold=true&prefix=site/&limit=1&after="+after))
		row := page.Rows[0]
		names = append(names, row.Name)
		equal(t, row.Name+" has a rate", row.Rate > 0, row.Name == "site/live")
		if after = page.Next; after == "" {
			break
		}
	}
	equal(t, "the viewer's level", strings.Join(names, " "), "site/hall site/hall-way site/hall/ site/live")
	holds(t, c.as("viewer").want(200, "GET explorer?fold=true"), `"rows":[{"name":"site/","topics":4,`, `"total":1`)
	holds(t, c.as("cleaner").want(200, "GET explorer"), `"rows":[]`)
	c.want(400, "GET explorer?match=a/%23/b")

	c.want(200, "POST topics/site%2F%23/purge")
	lacks(t, c.want(200, "GET explorer"), "21.5", `"49"`)
}

func TestExplorerAndSampledTailAreNoReceiversForARedrive(t *testing.T) {
	c := start(t, "")
	c.overflow("orders", 1)
	c.watchTopics()
	tail, err := http.DefaultClient.Do(c.request("GET", "/api/v1/tail?filter=%23&rate=50", ""))
	peer.Check(t, err)
	defer tail.Body.Close()
	c.awaitAnswer("GET stats", `"subscriptions":2`)
	c.want(409, "POST queues/dead/redrive?to=topic:nowhere")
	equal(t, "letters", c.queue("dead").Ready, 1)
}

const withRoles = withUsers + `
roles: [{name: device, allow: [{actions: [publish], topic: "devices/{client}/#"}], max_rate: 10/s}]
`

func TestRolesAreListedForAdmins(t *testing.T) {
	c := start(t, withRoles).as("ops")
	c.want(200, `PUT users/dev1 {"roles": ["device"]}`)
	holds(t, c.run(0, "roles"), "device file 1 - publish=topic:devices/{client}/# -")
	c.as("viewer").want(403, "GET roles")
}

func TestOnlyAnAdminChangesRolesAndOnlyStoredOnes(t *testing.T) {
	c := start(t, withRoles).as("ops")
	holds(t, c.want(200, `PUT roles/reader {"allow": [{"actions": ["browse"], "queue": "%u"}]}`), `"stored":true`, "is taken as text")
	c.as("viewer").want(403, `PUT roles/reader {"admin": true}`)
	c.as("viewer").want(403, "DELETE roles/reader")
	for request, status := range map[string]int{
		"PUT roles/device {}": 409, "DELETE roles/device": 409, "PUT roles/reader?new=true {}": 409, "DELETE roles/none": 404,
		"PUT roles/a%20b {}": 400, "PUT roles/%FF {}": 400, `PUT roles/a {"name": "b"}`: 400, `PUT roles/a {"password": "b"}`: 400,
		`PUT roles/a {"allow": [{"actions": ["publish"], "topic": "a", "override": true}]}`: 400, "DELETE roles/reader?limt=1": 400,
		"PUT users/%1Frole%2Freader {}": 400, "DELETE users/%1Frole%2Freader": 404,
	} {
		c.want(status, request)
	}

	c.want(200, `PUT users/reader {"password": "reader-secret", "roles": ["reader", "reader"]}`)
	c.want(200, `PUT roles/reader {"admin": true}`)
	lacks(t, c.as("reader").want(200, "GET users"), "role/")
	holds(t, c.want(409, "DELETE roles/reader"), "1 user would lose")
	holds(t, c.want(200, "DELETE roles/reader?dry_run=true"), `"users":1`)

	// The file's role hides the stored one, so nobody loses anything with it.
	c.broker.Reload(withUsers + "roles: [{name: reader}]")
	c.as("reader").want(403, "GET users")
	holds(t, c.want(200, "DELETE roles/reader"), `"users":0`)
	c.broker.AwaitLog(`action="remove role" user=ops`)
	c.broker.Reload("")
	holds(t, c.as("").want(409, "PUT roles/reader {}"), "the broker is open")
}
