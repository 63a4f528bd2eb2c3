//go:build external

// Package mosquitto_test moves real Mosquitto installations to the broker.
package mosquitto_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

// A site is a folder with Mosquitto's files.
type site struct {
	t   *testing.T
	dir string
}

func newSite(t *testing.T) *site { return &site{t, t.TempDir()} }

func (s *site) path(name string) string { return filepath.Join(s.dir, name) }

func (s *site) write(name, text string) string {
	peer.Check(s.t, os.MkdirAll(filepath.Dir(s.path(name)), 0o700))
	peer.Check(s.t, os.WriteFile(s.path(name), []byte(text), 0o600))
	return s.path(name)
}

func (s *site) read(name string) string {
	text, err := os.ReadFile(s.path(name))
	peer.Check(s.t, err)
	return string(text)
}

// configure writes mosquitto.conf, for a Mosquitto that stores its state in the site.
func (s *site) configure(lines string) {
	me, err := user.Current()
	peer.Check(s.t, err)
	s.write("mosquitto.conf", fmt.Sprintf("user %s\npersistence true\npersistence_location %s/\n%s", me.Username, s.dir, lines))
}

func (s *site) passwd(args ...string) {
	s.t.Helper()
	program := harness.Require(s.t, "mosquitto_passwd", "mosquitto")
	if r := harness.Run(s.t, exec.CommandContext(s.t.Context(), program, args...)); r.Status != 0 {
		s.t.Fatalf("mosquitto_passwd: %+v", r)
	}
}

// run starts a server, waits until it listens at addr, and returns what stops it in good order.
func (s *site) run(addr, program string, args ...string) (stop func()) {
	s.t.Helper()
	logName := program + ".log"
	log, err := os.OpenFile(s.path(logName), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	peer.Check(s.t, err)
	defer log.Close()
	cmd := exec.Command(harness.Require(s.t, "/usr/sbin/"+program, program), args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.dir, log, log
	harness.EndWithTests(cmd)
	peer.Check(s.t, cmd.Start())
	stop = sync.OnceFunc(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait() // HAProxy's status is the signal's
	})
	s.t.Cleanup(func() {
		stop()
		if text := s.read(logName); s.t.Failed() {
			s.t.Logf("%s ends:\n%s", logName, text[max(0, len(text)-1500):])
		}
	})
	harness.Eventually(s.t, program+" listens", func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
	return stop
}

// startMosquitto waits for all its listeners, of which addr is one.
func (s *site) startMosquitto(addr string) (stop func()) {
	s.t.Helper()
	s.write("mosquitto.log", "")
	stop = s.run(addr, "mosquitto", "-c", s.path("mosquitto.conf"))
	harness.Eventually(s.t, "Mosquitto runs", func() bool { return strings.Contains(s.read("mosquitto.log"), " running") })
	return stop
}

// move imports the site with its state, and returns the running broker and what the import said.
func (s *site) move(more string) (b *harness.Broker, notes string) {
	s.t.Helper()
	b = harness.New(s.t, "")
	r := b.Run("import", "mosquitto", s.path("mosquitto.conf"), "--data-dir", b.DataDir())
	if r.Status != 0 {
		s.t.Fatalf("import: %+v", r)
	}
	b.Write("bridge.yaml", r.Stdout+more)
	if check := b.Run("check"); check.Status != 0 {
		s.t.Fatalf("check: %+v\n%s", check, r.Stdout)
	}
	b.Start()
	return b, r.Stderr
}

func portOf(addr string) string { return addr[strings.LastIndex(addr, ":")+1:] }
