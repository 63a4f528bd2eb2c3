//go:build external

package operator

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

const monitoringDir = "examples/monitoring/"

func TestEveryAlertFiresOnItsFaultAlone(t *testing.T) {
	t.Parallel()
	output(t, "promtool", "promtool", "test", "rules", filepath.Join(harness.Root(t), monitoringDir, "alerts_test.yaml"))
	tests := string(readCheckout(t, monitoringDir+"alerts_test.yaml"))
	for _, alert := range regexp.MustCompile(`- alert(: \w+\n)`).FindAllSubmatch(readCheckout(t, monitoringDir+"alerts.yaml"), -1) {
		mustHold(t, tests, "- alertname"+string(alert[1]))
	}
}

// troubled has the series that only some brokers have. The addresses are for a link and a component that find nobody.
const troubled = `
limits: {store: 4 mb, message_size: 100 kb}
include: user.yaml
users: [{name: ops, password: %[1]q, admin: true}]
links: [{name: cloud, url: "mqtt://%[2]s", out: [{local: "up/#"}]}]
xmpp: {component: {server: "%[2]s", secret: unused}}
`

func startTroubled(t *testing.T) *harness.Broker {
	b := harness.New(t, fmt.Sprintf(troubled, password, harness.FreeAddr(t)))
	b.Write("user.yaml", string(readCheckout(t, monitoringDir+"user.yaml")))
	b.Env = []string{"PROMETHEUS_PASSWORD=" + password}
	b.Start()
	ops := peer.Options{Name: "source", User: "ops", Password: password}
	c := peer.Connect(t, b, peer.MQTT5, ops)
	for range 40 {
		peer.Check(t, c.Publish(peer.Message{To: peer.Topic("up/1"), Body: make([]byte, 50_000)}))
	}
	ops.Password = "guess"
	mustRefuse(t, "a wrong password", attempt(b, peer.MQTT5, ops, connecting))
	return b
}

// startPrometheus runs it with the example's configuration, and returns its URL.
func startPrometheus(t *testing.T, targets ...string) string {
	dir, addr := t.TempDir(), harness.FreeAddr(t)
	config := strings.NewReplacer(`"localhost:8161"`, strings.Join(targets, ", "), "15s", "1s")
	for name, content := range map[string]string{
		"prometheus.yaml": config.Replace(string(readCheckout(t, monitoringDir+"prometheus.yaml"))),
		"alerts.yaml":     string(readCheckout(t, monitoringDir+"alerts.yaml")),
		"bridge-password": password,
	} {
		peer.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	server := exec.Command(harness.Require(t, "prometheus", "prometheus"), "--web.listen-address="+addr, "--log.level=error",
		"--config.file="+filepath.Join(dir, "prometheus.yaml"), "--storage.tsdb.path="+filepath.Join(dir, "data"))
	server.Stderr = t.Output()
	harness.EndWithTests(server)
	peer.Check(t, server.Start())
	t.Cleanup(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	})
	harness.Eventually(t, "Prometheus listens", func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
	return "http://" + addr
}

// dashboardQueries returns them with the variables filled in, as Grafana would send them.
func dashboardQueries(t *testing.T) (queries []string) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	peer.Check(t, json.Unmarshal(readCheckout(t, monitoringDir+"dashboard.json"), &dashboard))
	variables := strings.NewReplacer("$job", "bridge", "$__rate_interval", "1m")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, variables.Replace(target.Expr))
		}
	}
	return queries
}

func TestDashboardAndAlertsFindTheirSeriesInPrometheus(t *testing.T) {
	t.Parallel()
	cluster := harness.StartCluster(t, "")
	prometheus := startPrometheus(t, startTroubled(t).Addr("admin"), cluster.Nodes[0].Addr("admin"))

	// promtool's tests make up their series, so only this shows that a broker has those that the alerts select.
	selectors := regexp.MustCompile(`\bbridge_\w+(\{.*?\})?`).FindAllString(string(readCheckout(t, monitoringDir+"alerts.yaml")), -1)
	panels := dashboardQueries(t)
	if len(selectors) == 0 || len(panels) == 0 {
		t.Fatalf("found %d selectors and %d queries", len(selectors), len(panels))
	}
	for _, query := range append(panels, selectors...) {
		harness.Eventually(t, query+" has a result", func() bool { return hasResult(t, prometheus, query) })
	}
}

func hasResult(t *testing.T, prometheus, query string) bool {
	status, body := request(t, "GET", prometheus+"/api/v1/query?query="+url.QueryEscape(query))
	if status != http.StatusOK && status != http.StatusServiceUnavailable {
		t.Fatalf("%s: %s", query, body)
	}
	var answer struct{ Data struct{ Result []any } }
	if json.Unmarshal([]byte(body), &answer) == nil && len(answer.Data.Result) > 0 {
		return true
	}
	time.Sleep(200 * time.Millisecond) // until the next scrape, nothing changes
	return false
}
