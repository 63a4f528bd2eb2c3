//go:build external

package xmpp_test

import (
	"bufio"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func TestClientsBuiltIn(t *testing.T) {
	t.Parallel()
	everything := "{actions: [publish, subscribe, manage], topic: '#'}"
	withUsers := "anonymous: {allow: [" + everything + "]}\nusers:\n"
	for _, n := range numbers(1, 5) {
		withUsers += fmt.Sprintf("  - {name: u%s, password: u%[1]s, allow: [%s]}\n", n, everything)
	}
	for name, config := range map[string]string{"open": "", "users": withUsers} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := builtIn(t, config)
			s.runClients(t, s.CertFile())
		})
	}
}

func (s *site) runClients(t *testing.T, cert string) {
	for name, run := range map[string]func(t *testing.T, s *site, user, cert string){
		"slixmpp": useSlixmpp, "go-sendxmpp": useSendxmpp, "profanity": useProfanity,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(t, s, fmt.Sprint("u", s.people.Add(1)), cert)
		})
	}
}

func useSlixmpp(t *testing.T, s *site, user, cert string) {
	python := "/usr/bin/python3"
	if exec.CommandContext(t.Context(), python, "-c", "import slixmpp").Run() != nil {
		t.Fatal("this test needs slixmpp: apt-get install python3-slixmpp")
	}
	device := s.device(t, "slix/out", "slix/chat")
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), python, "testdata/follower.py", port(s.addr()), user, cert)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	check(t, cmd.Start())
	t.Cleanup(func() {
		if _ = cmd.Wait(); t.Failed() {
			t.Log(&stdout, &stderr)
		}
	})
	device.Expect(t, peer.Message{Body: []byte("from slixmpp")}, peer.Message{Body: []byte("ready")})
	s.send(t, peer.Message{To: peer.Topic("slix/in/temp"), Body: []byte("21.5"), Headers: map[string]string{"unit": "C"}})
	check(t, cmd.Wait())
	same(t, strings.Split(strings.TrimSpace(stdout.String()), "\n"),
		"item first from slixmpp", "chat You are now following slix/in/#", "line ready",
		"event slix/in/temp 21.5 {'unit': 'C'}", "chat slix/in/temp: 21.5", "line slix/in/temp 21.5", "archive ['ready', '21.5']")
}

func useSendxmpp(t *testing.T, s *site, user, cert string) {
	program, home := harness.Require(t, "go-sendxmpp", "go-sendxmpp"), t.TempDir()
	command := func(text string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), program, append([]string{"-j", s.addr(), "-u", user + "@localhost", "-p", user}, args...)...)
		cmd.Env, cmd.Stdin = []string{"HOME=" + home, "SSL_CERT_FILE=" + cert}, strings.NewReader(text)
		return cmd
	}
	run := func(text string, args ...string) {
		if result := harness.Run(t, command(text, args...)); result.Status != 0 {
			t.Fatalf("%+v", result)
		}
	}
	device := s.device(t, "send/#")
	run("backup done", "--chatroom", room("send"))
	equal(t, strings.TrimSpace(string(device.Take(t).Body)), "backup done")
	run("<iq type='set' id='1' to='"+nodes+"'>"+publication("send/raw", "", entry("raw"))+"</iq>", "--raw")
	equal(t, string(device.Take(t).Body), "raw")

	c := s.logIn(t, user, "desk")
	c.command("follow heard/#")
	c.logOut()
	s.publish(t, "heard/door", "open")
	listener := command("", "--listen")
	out, err := listener.StdoutPipe()
	check(t, err)
	check(t, listener.Start())
	t.Cleanup(func() { _ = listener.Wait() }) // the test's end kills it
	heard := make(chan string, 2)
	go func() {
		lines := bufio.NewScanner(out)
		for range cap(heard) {
			lines.Scan()
			heard <- lines.Text()
		}
	}()
	harness.Eventually(t, "go-sendxmpp prints a line", func() bool { return len(heard) > 0 })
	holds(t, <-heard, feeds+": heard/door: open")
	s.publish(t, "heard/door", "shut")
	harness.Eventually(t, "go-sendxmpp prints another", func() bool { return len(heard) > 0 })
	holds(t, <-heard, "heard/door: shut")
}

func useProfanity(t *testing.T, s *site, user, _ string) {
	p, device := startProfanity(t, s, user), s.device(t, "house/chat")
	p.types("/join " + room("house"))
	p.sees("Shows house/#")
	s.publish(t, "house/kitchen/temp", "21.5")
	p.sees("house/kitchen/temp: 21.5")
	p.types("too warm")
	equal(t, string(device.Take(t).Body), "too warm")
	p.types("/win 1")
	p.types("/msg " + feeds + " follow garden/#")
	p.sees("You are now following garden/#")
	s.publish(t, "garden/gate", "open")
	p.sees("garden/gate: open")
	if s.server != "" {
		return
	}
	laptop := startProfanity(t, s, user)
	laptop.types("/mam on")
	laptop.sees("Message Archive Management enabled")
	laptop.types("/msg " + feeds)
	laptop.sees("garden/gate: open")
}
