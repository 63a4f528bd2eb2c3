package admin_test

import (
	"bufio"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"bridge/integration/internal/peer"
)

// operations returns "METHOD PATH" for each operation that the broker says it has.
func operations(c caller) (all []string) {
	var path string
	for _, match := range regexp.MustCompile(`(?m)^  (/\S+):$|^    (get|put|post|delete):$`).FindAllStringSubmatch(c.want(200, "GET openapi.yaml"), -1) {
		if match[1] != "" {
			path = match[1]
		} else {
			all = append(all, strings.ToUpper(match[2])+" "+path)
		}
	}
	return all
}

func TestOnlyHealthAndDescriptionNeedNoLogin(t *testing.T) {
	c := start(t, withUsers)
	public := map[string]bool{"GET /healthz": true, "GET /readyz": true, "GET /api/v1/openapi.yaml": true}
	all := operations(c)
	if len(all) <= len(public) {
		t.Fatalf("found only the operations %q", all)
	}
	for _, operation := range all {
		status := http.StatusUnauthorized
		if public[operation] {
			status = http.StatusOK
		}
		c.want(status, strings.Replace(operation, "{name}", "orders", 1))
	}

	wrong := c.request("GET", "/api/v1/queues", "")
	wrong.SetBasicAuth("ops", "wrong-secret")
	c.send(401, wrong)
	holds(t, c.run(1, "queues"), "--user and BRIDGE_PASSWORD")
	c.broker.AwaitLog("admin login failed")
	lacks(t, c.broker.Logs(), "-secret")
}

func TestUserWithoutPurgeIsRefusedThroughAPIAndCommandLine(t *testing.T) {
	c := start(t, withUsers)
	c.fill("orders", 3)
	viewer := c.as("viewer")
	holds(t, viewer.want(403, "POST queues/orders/purge"), "may not purge")
	holds(t, viewer.run(1, "purge", "orders", "--yes"), "may not purge")
	viewer.want(403, "POST topics/site%2F%23/purge")
	equal(t, "ready", viewer.queue("orders").Ready, 3)
	holds(t, c.as("cleaner").run(0, "purge", "orders"), "Purged 3 messages")
}

func TestUserSeesAndDoesOnlyWhatIsAllowed(t *testing.T) {
	c := start(t, withUsers)
	c.fill("orders", 1)
	c.fill("payroll", 1)
	for _, topic := range []string{"site/open", "site/secret", "other"} {
		c.publish(peer.Message{To: peer.Topic(topic), Body: []byte("x"), Retain: true})
	}
	peer.Connect(t, c.broker, peer.MQTT5, peer.Options{Name: "stranger"})

	viewer := c.as("viewer")
	equal(t, "queues", queueNames(t, viewer.want(200, "GET queues")), "orders")
	holds(t, viewer.want(200, "GET topics"), `"topics":["site/open"]`)
	holds(t, viewer.want(200, "GET clients"), `"clients":[]`)
	holds(t, viewer.want(200, "GET queues/orders"), `"allowed":["browse"]`)
	lacks(t, viewer.want(200, "GET /metrics"), "payroll")
	for _, line := range []string{
		"GET queues/payroll", "GET queues/missing", "GET queues/payroll/messages", "GET queues/dead/dead-letters",
		"PUT queues/orders {}", "DELETE queues/orders", "POST queues/orders/redrive", "POST queues/orders/consume",
		"GET topics/other", "PUT topics/site%2F%23 {}", "GET tail?filter=other/%23", "GET tail?filter=site/open&filter=other",
		`POST messages {"to": "queue:orders"}`, "DELETE clients/1", "POST reload", "GET backup",
	} {
		viewer.want(403, line)
	}
}

func TestDeadStoreIsNoWayAroundPublish(t *testing.T) {
	cleaner := start(t, withUsers).as("cleaner")
	cleaner.want(200, `PUT queues/orders {"ttl": "1h", "dead_store": "queue:dead"}`)
	holds(t, cleaner.want(403, `PUT queues/orders {"dead_store": "queue:payroll"}`), "may not publish")
}

func TestFilterIsNoWayToTheMessagesOfADeniedTopic(t *testing.T) {
	keeper := start(t, withUsers+`
  - {name: keeper, password: keeper-secret, allow: [{actions: [manage, subscribe], topic: "site/#"}], deny: [{actions: [subscribe], topic: site/secret}]}
topics: [{match: "site/#", dead_store: "queue:shared"}, {match: site/secret, dead_store: "queue:vault"}]`).as("keeper")
	keeper.want(200, `PUT topics/site%2F%23 {"ttl": "1h"}`)
	keeper.want(403, `PUT topics/site%2F%23 {"dead_store": "queue:shared"}`)
	keeper.want(403, `PUT topics/site%2F%23 {"dead_if_no_consumers": true}`)
}

func TestTailHoldsBackDeniedTopicsAndEndsWithThePermission(t *testing.T) {
	c := start(t, withUsers)
	response, err := http.DefaultClient.Do(c.as("viewer").request("GET", "/api/v1/tail?filter=site/%23", ""))
	peer.Check(t, err)
	defer response.Body.Close()
	lines := bufio.NewScanner(response.Body)
	nextLine := func() string {
		for lines.Scan() && lines.Text() == "" { //nolint:revive // empty lines are heartbeats
		}
		return lines.Text()
	}
	c.publish(peer.Message{To: peer.Topic("site/secret"), Body: []byte("x")}, peer.Message{To: peer.Topic("site/open"), Body: []byte("x")})
	holds(t, nextLine(), `"name":"site/open"`)

	c.broker.Reload(strings.Replace(withUsers, "viewer-secret", "changed", 1))
	holds(t, nextLine(), `{"error":"not permitted`)
}

func TestChangesAreLoggedWithWhoMadeThem(t *testing.T) {
	c := start(t, withUsers)
	ops := c.as("ops")
	ops.overflow("orders", 1)
	ops.want(200, "POST queues/dead/redrive")
	c.as("viewer").want(403, "POST queues/orders/purge")
	c.as("cleaner").want(200, "POST queues/orders/purge")
	c.as("cleaner").want(204, "DELETE queues/orders")
	ops.want(200, "POST reload")
	c.want(401, "GET backup")
	for _, entry := range []string{
		`action="declare queue" user=ops`, "action=redrive user=ops", `WARN msg=audit action="purge queue" user=viewer`,
		`INFO msg=audit action="purge queue" user=cleaner`, `action="delete queue" user=cleaner`, "action=reload user=ops", `action=backup user=""`,
	} {
		c.broker.AwaitLog(entry)
	}
}

func TestForeignPageCannotUseAnOpenBroker(t *testing.T) {
	c := start(t, "")
	c.fill("orders", 1)
	fromElsewhere := c.request("POST", "/api/v1/queues/orders/purge", "")
	fromElsewhere.Header.Set("Origin", "https://example.org")
	c.send(403, fromElsewhere)
	rebound := c.request("GET", "/api/v1/queues", "")
	rebound.Host = "example.org"
	c.send(403, rebound)
	equal(t, "ready", c.queue("orders").Ready, 1)
}
