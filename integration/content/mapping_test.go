package content

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func TestMappingsSelectAndReshapeInBothDirections(t *testing.T) {
	t.Parallel()
	remote := harness.Start(t, "")
	local := harness.Start(t, fmt.Sprintf(`
links:
  - name: up
    url: "mqtt://%s"
    out:
      - {local: "s/#", remote: "site/hot/#", selector: "$.temp > 30", format: "{{number .JSON.temp}} {{number .JSON.rh}}"}
      - {local: "s/#", remote: "site/cold/#", selector: "$.temp < 0", format: "{{if lt .JSON.temp -10}}ice{{end}}"}
    in: [{remote: "cmd/#", selector: "$.site = 1 OR $ IS NULL", format: "{{.JSON.do}}"}]`, remote.Addr("mqtt")))
	awaitState(t, local, "connected", "")
	far := peer.Listen(t, remote, peer.MQTT5, peer.Options{Name: "far"}, peer.Subscription{From: peer.Topic("site/#")})
	near := peer.Listen(t, local, peer.MQTT5, peer.Options{Name: "near"}, peer.Subscription{From: peer.Topic("cmd/#")})

	const unfit = `{"temp": 40, "rh": "wet"}`
	publish(t, local, say(sensor, `{"temp": 20}`, unfit, `{"temp": 31, "rh": 5}`, `{"temp": -1}`, `{"temp": -20}`)...)
	far.Expect(t, append(say(peer.Topic("site/hot/a"), "31 5"), say(peer.Topic("site/cold/a"), "ice")...)...)
	equal(t, "the letter", string(awaitHeld(t, local, "dead", 1)[0].Body), unfit)
	stats, err := peer.AdminOf(local).Queue("link:up")
	peer.Check(t, err)
	equal(t, "messages that entered the backlog", stats.Enqueued, 4)

	publish(t, remote, say(peer.Topic("cmd/a"), `{"site": 2, "do": "halt"}`, `{"site": 1, "do": "reboot"}`, "raw")...)
	near.Expect(t, say(peer.Topic("cmd/a"), "reboot")...)
	raw := near.Take(t)
	contains(t, string(raw.Body)+raw.Headers["format-error"], "raw", "not JSON")
}

func TestExplainShowsWhatWouldBecomeOfAMessage(t *testing.T) {
	t.Parallel()
	b := harness.New(t, `routes:
  - {from: "topic:old/+", to: "topic:s/+", format: '{"c": {{.JSON.temp}}}', keep: false}
  - {from: "topic:old/+", to: "queue:eu", selector: "region = 'eu'"}
rooms:
  - {room: ops, topic: "s/#", format: "{{level 1 .Topic}} is at {{round 1 .JSON.c}}", cooldown: 10m}
  - {room: frost, topic: "s/#", selector: "$.c < 0"}
  - {room: old, topic: "old/#"}
links:
  - name: cloud
    url: mqtt://localhost
    out:
      - {local: "s/#", selector: "$.c < 0"}
      - {local: "s/#", remote: "site/#", format: "{{.JSON.c}}"}
`)
	explain := func(args ...string) string {
		result := b.Run(append([]string{"explain", "old/hall"}, args...)...)
		equal(t, "the status, with "+result.Stderr, result.Status, 0)
		return regexp.MustCompile(`  +(/\S*/)?`).ReplaceAllString(result.Stdout, "|")
	}
	fits := explain("--body", `{"temp": 31.46}`, "--header", "region=eu")
	contains(t, fits,
		`|route from topic:old/hall|moves "{"c": 31.46}" to topic:s/hall|bridge.yaml:`, "|copies it to queue:eu|",
		`|room ops|shows "hall is at 31.5", at most once in 10m|bridge.yaml:`, "|room frost|skips it: the selector does not match|",
		"|link cloud|skips it: the selector does not match|", `|link cloud|sends "31.46" to topic:site/hall|bridge.yaml:`)
	equal(t, "the room of a topic that it has left", strings.Contains(fits, "room old|"), false)
	contains(t, explain("--body", "off\x1b"), "moves it to topic:s/hall unformatted, because the format fails", `shows "off\x1b" unformatted`, "dead-stores it")
}
