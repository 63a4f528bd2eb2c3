//go:build external

package xmpp_test

import (
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"bridge/integration/internal/harness"
)

// A recipe is one section of docs/recipes.md, with its broker, and a person in its room.
type recipe struct {
	*site
	t      *testing.T
	blocks map[string][]string // by language
	person *profanity
}

var (
	codeBlock   = regexp.MustCompile("(?s)```(\\w+)\n(.*?)```")
	roomAddress = regexp.MustCompile(`\w+@rooms\.localhost`)
)

// startRecipe follows the section with that title up to the join, after it has made the replacements in it.
func startRecipe(t *testing.T, title string, replacements ...string) *recipe {
	t.Helper()
	page, err := os.ReadFile("../../docs/recipes.md")
	check(t, err)
	_, section, found := strings.Cut(string(page), "\n## "+title+"\n")
	if !found {
		t.Fatalf("the page has no recipe %q", title)
	}
	section, _, _ = strings.Cut(section, "\n## ")
	section = strings.NewReplacer(replacements...).Replace(section)
	r := &recipe{t: t, blocks: map[string][]string{}}
	for _, block := range codeBlock.FindAllStringSubmatch(section, -1) {
		r.blocks[block[1]] = append(r.blocks[block[1]], block[2])
	}
	r.site = builtIn(t, r.blocks["yaml"][0])
	r.person = startProfanity(t, r.site, "me")
	r.person.types("/join " + roomAddress.FindString(section))
	r.person.sees("You have joined the room")
	return r
}

// shell prepares a script in which Mosquitto's clients reach the recipe's broker.
func (r *recipe) shell(script string) *exec.Cmd {
	for _, name := range []string{"mosquitto_pub", "mosquitto_sub"} {
		script = strings.ReplaceAll(script, name, harness.Require(r.t, name, "mosquitto-clients")+" -h 127.0.0.1 -p "+r.Port("mqtt"))
	}
	cmd := exec.CommandContext(r.t.Context(), "sh", "-ec", script)
	harness.EndWithTests(cmd)
	return cmd
}

func (r *recipe) run(script string) {
	r.t.Helper()
	if result := harness.Run(r.t, r.shell(script)); result.Status != 0 {
		r.t.Fatalf("%s: %+v", script, result)
	}
}

func (r *recipe) background(cmd *exec.Cmd) {
	r.t.Helper()
	check(r.t, cmd.Start())
	r.t.Cleanup(func() { _ = cmd.Wait() }) // the test's end kills it
}

func TestRecipeForHotReadings(t *testing.T) {
	t.Parallel()
	r := startRecipe(t, "Tell a room about hot readings")
	r.run(r.blocks["sh"][0])
	r.person.sees(r.blocks["text"][0])
	equal(t, strings.Count(r.person.screen, " is at "), 2)
}

func TestRecipeForAlertmanager(t *testing.T) {
	t.Parallel()
	program, address := harness.Require(t, "prometheus-alertmanager", "prometheus-alertmanager"), harness.FreeAddr(t)
	r := startRecipe(t, "Show Alertmanager's alerts in a room",
		"localhost:9093", address, "group_wait: 10s", "group_wait: 0s", "group_interval: 1m", "group_interval: 1s")
	config := r.Write("alertmanager.yml", strings.Replace(r.blocks["yaml"][1], "localhost:8080", r.Addr("http"), 1))
	cmd := exec.CommandContext(t.Context(), program,
		"--config.file="+config, "--storage.path="+t.TempDir(), "--web.listen-address="+address, "--cluster.listen-address=")
	harness.EndWithTests(cmd)
	r.background(cmd)
	harness.Eventually(t, "Alertmanager is ready", func() bool {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address+"/-/ready", nil)
		check(t, err)
		response, err := http.DefaultClient.Do(request)
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
	r.run(r.blocks["sh"][0])
	r.person.sees(r.blocks["text"][0])

	ended := time.Now().UTC().Add(-time.Second)
	r.run("amtool --alertmanager.url http://" + address + " alert add DiskFull instance=db2" +
		" --start " + ended.Add(-time.Minute).Format(time.RFC3339) + " --end " + ended.Add(2*time.Second).Format(time.RFC3339))
	r.person.sees("RESOLVED DiskFull on db2")
}

func TestRecipeForACommand(t *testing.T) {
	t.Parallel()
	r := startRecipe(t, "Reboot a device from chat")
	r.background(r.shell(r.blocks["sh"][0]))
	harness.Eventually(t, "the device has subscribed", func() bool { return strings.Contains(r.Run("clients").Stdout, "cmd/pump1") })
	r.person.types("reboot pump1")
	r.person.sees(r.blocks["text"][0])
	r.person.types("help")
	r.person.sees("reboot {device} – publishes to cmd/{device}")
}

func TestRecipeForASilentSensor(t *testing.T) {
	t.Parallel()
	r := startRecipe(t, "Report a silent sensor", "expect_every: 10m", "expect_every: 1s")
	for _, shown := range r.blocks["text"] {
		r.run(r.blocks["sh"][0])
		r.person.sees(shown)
	}
	equal(t, len(r.blocks["text"]), 2)
}
