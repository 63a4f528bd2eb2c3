package operator

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

const fleet = `
roles:
  - name: device
    allow: [{actions: [publish, subscribe], topic: ["devices/{client}/#", fleet/all]}]
    deny: [{actions: [publish], topic: "devices/{client}/firmware"}]
everyone: {allow: [{actions: [subscribe], topic: "public/#"}]}
users:
  - {name: ops, password: hunter2, admin: true}
  - {name: dev, password: hunter2, roles: [device]}
`

// operate runs a command as ops, with a line on its standard input.
func operate(t *testing.T, b *harness.Broker, line string, args ...string) harness.Result {
	t.Helper()
	cmd := b.Command(append(args, "--user", "ops")...)
	cmd.Env, cmd.Stdin = append(cmd.Env, "BRIDGE_PASSWORD="+password), strings.NewReader(line+"\n")
	return harness.Run(t, cmd)
}

func device(user, id string) peer.Options {
	return peer.Options{Name: id, User: user, Password: password}
}

func connecting(*peer.Client) error { return nil }

func awaitDisconnect(t *testing.T, c *peer.Client) {
	t.Helper()
	if _, err := c.Next(); err == nil || errors.Is(err, peer.ErrTimeout) {
		t.Errorf("the client is still connected: %v", err)
	}
}

func TestStoredUserIsInForceAtOnceAndOutlivesACrashAndARestore(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, fleet)
	mustExit(t, operate(t, b, password, "users", "add", "new", "--role", "device", "--allow", "publish=topic:cmd/%u"), 0, "Stored user new")
	mustExit(t, operate(t, b, password, "users", "add", "new"), 1, "exists already")
	mustExit(t, operate(t, b, password, "users", "add", "NEW"), 1, "letter case")
	mustExit(t, operate(t, b, password, "users", "add", "other", "--role", "devise"), 2, "devise")
	for _, verb := range []string{"add", "passwd", "remove"} {
		mustExit(t, operate(t, b, password, "users", verb, "dev"), 1, "is in the configuration")
	}
	peer.Check(t, attempt(b, peer.MQTT5, device("new", "n1"), publishing(note("devices/n1/t"))))
	mustExit(t, operate(t, b, "", "backup", "backup.db"), 0)

	b.Kill()
	b.Start()
	connected := peer.Connect(t, b, peer.MQTT5, device("new", "n1"))
	mustExit(t, operate(t, b, "changed", "users", "passwd", "new"), 0)
	awaitDisconnect(t, connected)
	mustRefuse(t, "the old password", attempt(b, peer.STOMP, device("new", "n1"), connecting))
	changed := peer.Options{Name: "n1", User: "new", Password: "changed"}
	connected = peer.Listen(t, b, peer.MQTT5, changed, peer.Subscription{From: peer.Topic("fleet/all")})
	listed := operate(t, b, "", "users", "--json")
	mustExit(t, listed, 0, `"name":"new","stored":true,"password_kind":"scram"`, `"name":"dev","stored":false`)
	if strings.Contains(listed.Stdout+b.Logs(), password) || strings.Contains(listed.Stdout, "scram.") {
		t.Error("a password or its hash is shown")
	}
	mustExit(t, operate(t, b, "", "users", "remove", "new"), 0)
	awaitDisconnect(t, connected)
	b.AwaitLog(`action="remove user" user=ops`)
	b.Restart()
	mustRefuse(t, "a removed user", attempt(b, peer.MQTT5, changed, connecting))

	restoreBackup(t, b)
	peer.Check(t, attempt(b, peer.MQTT5, device("new", "n1"), connecting))
}

func TestStoredUsersAndTheirLimitsHoldInEveryPartitionOfACluster(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, fleet)
	mustExit(t, operate(t, c.Nodes[0], password, "users", "add", "new", "--role", "device", "--max-connections", "3"), 0)
	var clients []*peer.Client
	for i, b := range c.Nodes {
		id := strings.TrimPrefix(harness.NameIn(i, "mqtt:", "n"), "mqtt:")
		clients = append(clients, peer.Listen(t, b, peer.MQTT5, device("new", id), peer.Subscription{From: peer.Topic("#")}))
		asOps(t, c.Nodes[0], note("devices/other/t"), note("devices/"+id+"/t"))
		clients[i].Expect(t, note("devices/"+id+"/t"))
		for _, path := range []string{"/api/v1/me", "/api/v1/cluster", "/metrics"} {
			for user, want := range map[string]int{"new": http.StatusOK, "nobody": http.StatusUnauthorized} {
				if status, _ := request(t, "GET", b.URL("admin")+path, "Authorization", basic(user)); status != want {
					t.Errorf("node %d answers %s for %s with %d", i, path, user, status)
				}
			}
		}
	}
	mustRefuse(t, "a fourth connection", attempt(c.Nodes[0], peer.MQTT5, device("new", "fourth"), connecting))
	mustExit(t, operate(t, c.Nodes[2], "", "users", "remove", "new"), 0)
	for _, client := range clients {
		awaitDisconnect(t, client)
	}
}

func TestAddingToTenThousandUsersTakesNoReload(t *testing.T) {
	t.Parallel()
	b := harness.New(t, fleet+"include: fleet-*.yaml")
	var many strings.Builder
	many.WriteString("users:\n")
	for i := range 10_000 {
		fmt.Fprintf(&many, "  - {name: dev%d, password: %s, roles: [device]}\n", i, password)
	}
	b.Write("fleet-1.yaml", many.String())
	b.Start()
	mustExit(t, operate(t, b, password, "users", "add", "new", "--role", "device"), 0)
	for _, user := range []string{"new", "dev9999"} {
		peer.Check(t, attempt(b, peer.MQTT5, login(user), publishing(note("devices/"+user+"/t"))))
	}
	mustExit(t, operate(t, b, "", "users", "--json"), 0, `"total":10003`)
	if strings.Contains(b.Logs(), "reload") {
		t.Error("it reloaded")
	}
}

func TestStoredSessionKeepsItsClientIDAndPassesToANewUserOnceItsOwnIsGone(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, "")
	everything := peer.Subscription{From: peer.Topic("#")}
	session := func(user string) peer.Options {
		return peer.Options{Name: "d1", User: user, Password: password, Durable: true}
	}
	peer.Check(t, attempt(b, peer.MQTT5, session("factory"), subscribing(everything.From)))
	b.Reload(fleet + "  - {name: heir, password: hunter2, allow: [{actions: subscribe, topic: heir}]}")
	peer.Check(t, attempt(b, peer.MQTT5, session("dev"), connecting))
	mustRefuse(t, "another user's session", attempt(b, peer.MQTT5, session("heir"), connecting))

	b.Restart()
	asOps(t, b, note("devices/d2/t"), note("heir"), note("devices/d1/t"), note("public/a"))
	dev := peer.Connect(t, b, peer.MQTT5, session("dev"))
	dev.Expect(t, note("devices/d1/t"), note("public/a"))
	dev.Close()

	asOps(t, b, note("devices/d1/unread"))
	b.Reload(strings.Replace(fleet, "{name: dev, password: hunter2, roles: [device]}", "{name: heir, password: hunter2, allow: [{actions: subscribe, topic: heir}]}", 1))
	heir := peer.Connect(t, b, peer.MQTT5, session("heir"))
	asOps(t, b, note("devices/d1/t"), note("heir"))
	heir.Expect(t, note("heir"))
}

func TestWideFilterGetsOnlyTheUsersOwnTopicsOnEveryProtocol(t *testing.T) {
	t.Parallel()
	eachProtocol(t, peer.Protocols, func(t *testing.T, p peer.Protocol) {
		b := harness.Start(t, fleet)
		tenant := peer.Listen(t, b, p, login("dev"), peer.Subscription{From: peer.Topic("#")})
		asOps(t, b, note("devices/other/t"), note("public/a"))
		tenant.Expect(t, note("public/a"))
	})
}

func TestConnectionLimitLetsAClientReplaceItself(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, fleet+"  - {name: one, password: hunter2, roles: [device], max_connections: 1}")
	first := peer.Connect(t, b, peer.MQTT5, device("one", "a"))
	for _, p := range []peer.Protocol{peer.MQTT5, peer.STOMP} {
		mustRefuse(t, "a second connection", attempt(b, p, device("one", "b"), connecting))
	}
	b.AwaitLog("max_connections of user")
	peer.Connect(t, b, peer.MQTT5, device("one", "a"))
	awaitDisconnect(t, first)
}

func TestAnonymousClientsAreLetInAtTheirListenersWithAnyLogin(t *testing.T) {
	t.Parallel()
	inner, outer := harness.FreeAddr(t), harness.FreeAddr(t)
	b := harness.Start(t, fmt.Sprintf("%smqtt: {listen: [%q, %q]}\nanonymous: {listeners: %[2]q, any_login: true, roles: [device]}", fleet, inner, outer))
	for _, o := range []peer.Options{{Name: "a"}, device("factory", "a")} {
		peer.Check(t, attempt(b, peer.MQTT5, o, publishing(note("devices/a/t"))))
		_, err := peer.Dial(peer.MQTT5, outer, o)
		mustRefuse(t, "the other listener", err)
	}
	mustRefuse(t, "a wrong password", attempt(b, peer.MQTT5, peer.Options{Name: "sensor-7", User: "dev", Password: "old"}, connecting))
	b.AwaitLog("client=sensor-7 user=dev")
	_, metrics := request(t, "GET", b.URL("admin")+"/metrics", "Authorization", basic("ops"))
	if !strings.Contains(metrics, `bridge_login_failures_total{protocol="mqtt",reason="refused"} 3`) {
		t.Errorf("the metrics:\n%s", metrics)
	}
}

func TestExplainSaysWhatAUserMayDoAndByWhichLine(t *testing.T) {
	t.Parallel()
	b := harness.New(t, fleet)
	for args, lines := range map[string][]string{
		"devices/d1/firmware --user dev --client d1": {"publish denied bridge.yaml:5", "subscribe allowed bridge.yaml:4", "purge denied no line allows it"},
		"topic:# --user stored --role device":        {"subscribe allowed in part bridge.yaml:4"},
		"$SYS/x --user ops":                          {"publish denied only the broker", "purge allowed bridge.yaml:8"},
		"public/a --anonymous":                       {"subscribe denied it cannot connect"},
	} {
		r := b.Run(append([]string{"explain"}, strings.Fields(args)...)...)
		r.Stdout = regexp.MustCompile(` +`).ReplaceAllString(r.Stdout, " ")
		mustExit(t, r, 0, lines...)
	}
	mustExit(t, b.Run("explain", "a", "--user", "nobody"), 2, "no user")
}

func TestExplainAsksTheBrokerForAStoredUser(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, fleet)
	mustExit(t, operate(t, b, password, "users", "add", "new", "--role", "device", "--allow", "purge=topic:devices/#", "--deny", "publish=topic:devices/d1/a"), 0)
	explain := func(user string) harness.Result {
		cmd := b.Command("explain", "devices/d1/a", "--user", user, "--client", "d1")
		cmd.Env = append(cmd.Env, "BRIDGE_USER=ops", "BRIDGE_PASSWORD="+password)
		r := harness.Run(t, cmd)
		r.Stdout = regexp.MustCompile(` +`).ReplaceAllString(r.Stdout, " ")
		return r
	}
	mustExit(t, explain("new"), 0, "publish denied the stored user's deny[0]", "subscribe allowed bridge.yaml:4", "purge allowed the stored user's allow[0]")
	mustExit(t, explain("ne"), 2, "neither the file nor the broker")
}
