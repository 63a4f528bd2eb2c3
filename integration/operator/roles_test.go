package operator

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/golang-jwt/jwt/v5"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func TestStoredRoleIsInForceAtOnceAndOutlivesACrashAndARestore(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, fleet)
	roles := func(args ...string) harness.Result { return operate(t, b, "", append([]string{"roles"}, args...)...) }
	mustExit(t, roles("add", "lab", "--allow", "subscribe=topic:lab/#", "--deny", "subscribe=topic:lab/a"), 0, "Stored role lab")
	mustExit(t, roles("add", "lab"), 1, "exists already")
	mustExit(t, roles("set", "lob"), 1, "no role")
	mustExit(t, roles("set", "device"), 1, "is in the configuration")
	mustExit(t, operate(t, b, password, "users", "add", "new", "--role", "lab"), 0)
	mustExit(t, operate(t, b, "", "backup", "backup.db"), 0)
	for _, asker := range [][]string{{"--user", "new"}, {"--user", "outsider", "--role", "lab"}} {
		cmd := b.Command(append([]string{"explain", "lab/a"}, asker...)...)
		cmd.Env = append(cmd.Env, "BRIDGE_USER=ops", "BRIDGE_PASSWORD="+password)
		mustExit(t, harness.Run(t, cmd), 0, "the stored role lab's deny[0]")
	}

	b.Kill()
	b.Start()
	reader := peer.Listen(t, b, peer.MQTT5, device("new", "n1"), peer.Subscription{From: peer.Topic("#")})
	asOps(t, b, note("lab/a"), note("lab/b"))
	reader.Expect(t, note("lab/b"))
	mustExit(t, roles("set", "lab", "--deny", "none", "--max-connections", "1"), 0, "held by 1 listed user")
	asOps(t, b, note("lab/a"))
	reader.Expect(t, note("lab/a"))
	mustRefuse(t, "a second connection", attempt(b, peer.MQTT5, device("new", "n2"), connecting))

	mustExit(t, roles("remove", "lab"), 1, "1 user would lose", "--yes")
	mustExit(t, roles("remove", "lab", "--yes"), 0, "Removed role lab from 1 user")
	asOps(t, b, note("lab/b"), note("public/a"))
	reader.Expect(t, note("public/a"))
	b.Restart()
	mustRefuse(t, "a removed role", attempt(b, peer.MQTT5, device("new", "n1"), subscribing(peer.Topic("lab/b"))))

	restoreBackup(t, b)
	peer.Check(t, attempt(b, peer.MQTT5, device("new", "n1"), subscribing(peer.Topic("lab/b"))))
}

// restoreBackup restarts b on the backup.db in its folder.
func restoreBackup(t *testing.T, b *harness.Broker) {
	t.Helper()
	b.Stop()
	store := filepath.Join(b.DataDir(), "store")
	peer.Check(t, errors.Join(os.RemoveAll(store), os.Mkdir(store, 0o700), os.Rename(filepath.Join(b.Dir, "backup.db"), filepath.Join(store, "bridge.db"))))
	b.Start()
}

func TestStoredRoleHoldsForTokensInEveryPartitionOfACluster(t *testing.T) {
	t.Parallel()
	id, keys := newIssuer("k1"), filepath.Join(t.TempDir(), "keys.json")
	peer.Check(t, os.WriteFile(keys, []byte(id.jwks()), 0o600))
	c := harness.StartCluster(t, fleet+"auth: {jwt: {jwks: '"+keys+"', audience: bridge}}")
	mustExit(t, operate(t, c.Nodes[1], "", "roles", "add", "worker", "--admin"), 0)
	var workers []*peer.Client
	for i, b := range c.Nodes {
		name := strings.TrimPrefix(harness.NameIn(i, "mqtt:", "w"), "mqtt:")
		token := id.token(jwt.MapClaims{"sub": name, "roles": []string{"worker"}})
		jobs := peer.Subscription{From: peer.Queue(harness.NameIn(i, "", "jobs"))}
		workers = append(workers, peer.Listen(t, b, peer.MQTT5, peer.Options{Name: name, User: name, Password: token}, jobs))
		if _, me := request(t, "GET", b.URL("admin")+"/api/v1/me", "Authorization", "Bearer "+token); !strings.Contains(me, `"admin":true`) {
			t.Errorf("at node %d, a bearer is %s", i, me)
		}
	}
	mustExit(t, operate(t, c.Nodes[2], "", "roles", "remove", "worker", "--yes"), 0, "from 3 users")
	for _, worker := range workers {
		awaitDisconnect(t, worker)
	}
}
