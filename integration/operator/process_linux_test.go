package operator

import (
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func TestUnitsReloadCommandFailsWhenTheReloadDid(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, "users: [{name: old, password: hunter2, allow: [{actions: publish, topic: '#'}]}]")
	unit, err := os.ReadFile(filepath.Join(harness.Root(t), "packaging/msgbridge.service"))
	peer.Check(t, err)
	commands := regexp.MustCompile(`(?m)^ExecReload=\S+ (.*)`).FindAllStringSubmatch(string(unit), -1)
	if len(commands) != 1 {
		t.Fatalf("the unit reloads by %q", commands)
	}
	reload := strings.Fields(strings.ReplaceAll(commands[0][1], "$MAINPID", strconv.Itoa(b.PID())))

	// systemd gives the command a variable that was added after the broker's start.
	b.Env = append(b.Env, "NEW_PASSWORD=hunter2")
	b.Write("bridge.yaml", "users: [{name: new, password: '${NEW_PASSWORD}'}]")
	mustExit(t, b.Run(reload...), 2, "NEW_PASSWORD is not set")

	b.Write("bridge.yaml", "users: [{name: new, password: hunter2}]")
	mustExit(t, b.Run(reload...), 0, "users")
	mustRefuse(t, "the old user", attempt(b, peer.MQTT5, login("old"), publishing(note("a"))))
	mustExit(t, b.Run("reload", "--pid", strconv.Itoa(os.Getpid())), 1, "does not answer as a broker")
}

func TestPauseOfTheBrokerIsNotHeldAgainstKeepAlives(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, "")
	type talk struct{ listener, hello, welcome, ping, last, answer string }
	kinds := []talk{
		{"mqtt", "\x10\x0c\x00\x04MQTT\x04\x02\x00\x02\x00\x00", "\x20\x02", "\xc0\x00", "\x32\x05\x00\x01t\x00\x07", "\x40\x02\x00\x07"},
		{"stomp", "CONNECT\naccept-version:1.2\nheart-beat:1000,0\n\n\x00", "CONNECTED", "\n", "DISCONNECT\nreceipt:r\n\n\x00", "RECEIPT"},
	}
	connect := func() map[peer.Raw]talk {
		clients := map[peer.Raw]talk{}
		for _, kind := range kinds {
			c := peer.Say(t, b, kind.listener, kind.hello)
			c.Hear(t, kind.welcome)
			clients[c] = kind
		}
		return clients
	}
	// When a whole machine is paused, what its clients send arrives only after it has woken.
	delayed, prompt := connect(), connect()
	resume := b.Pause()
	for range 8 { // a second more than either protocol allows
		for c, kind := range prompt {
			_, err := io.WriteString(c, kind.ping)
			peer.Check(t, err)
		}
		time.Sleep(500 * time.Millisecond)
	}
	resume()
	time.Sleep(100 * time.Millisecond) // for the timers that were due to fire
	for _, clients := range []map[peer.Raw]talk{delayed, prompt} {
		for c, kind := range clients {
			_, err := io.WriteString(c, kind.last)
			peer.Check(t, err)
		}
	}
	for _, clients := range []map[peer.Raw]talk{delayed, prompt} {
		for c, kind := range clients {
			c.Hear(t, kind.answer)
		}
	}
}
