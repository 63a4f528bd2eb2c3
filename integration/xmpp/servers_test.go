//go:build external

package xmpp_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/internal/auth"
)

// A server is Prosody or ejabberd, with accounts whose passwords are their names.
type server struct {
	t                   *testing.T
	dir                 string
	clients, components string
	command             func() *exec.Cmd
	ready               string // what it prints once it has its accounts, if anything
	running             *exec.Cmd
}

// lookalike unescapes to alice.
const lookalike = `\61lice`

func accounts() []string {
	names := []string{"alice", "bob", lookalike}
	for _, n := range numbers(1, 100) {
		names = append(names, "u"+n)
	}
	return names
}

func port(addr string) string { return addr[strings.LastIndexByte(addr, ':')+1:] }

func write(t *testing.T, path, content string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	check(t, os.WriteFile(path, []byte(content), 0o600))
}

// newServer fills a folder with a certificate and with a configuration from testdata, whose path it returns.
func newServer(t *testing.T, config string) (*server, string) {
	t.Helper()
	s := &server{t: t, dir: t.TempDir(), clients: harness.FreeAddr(t), components: harness.FreeAddr(t)}
	_, err := auth.SelfSigned(s.dir, []string{"localhost"})
	check(t, err)
	template, err := os.ReadFile(filepath.Join("testdata", config))
	check(t, err)
	values := map[string]string{"DIR": s.dir, "CLIENT_PORT": port(s.clients), "COMPONENT_PORT": port(s.components)}
	config = filepath.Join(s.dir, config)
	write(t, config, os.Expand(string(template), func(name string) string { return values[name] }))
	return s, config
}

func prosody(t *testing.T) *server {
	t.Helper()
	program := harness.Require(t, "prosody", "prosody")
	s, config := newServer(t, "prosody.cfg.lua")
	for _, name := range accounts() {
		for _, domain := range []string{"localhost", "elsewhere%2etest"} {
			write(t, filepath.Join(s.dir, "data", domain, "accounts", strings.ReplaceAll(name, `\`, "%5c")+".dat"), fmt.Sprintf("return { password = %q }", name))
		}
	}
	s.command = func() *exec.Cmd { return exec.CommandContext(context.Background(), program, "-F", "--config", config) }
	return s
}

func ejabberd(t *testing.T) *server {
	t.Helper()
	installed, _ := filepath.Glob("/usr/lib/*/ejabberd-*") // the pattern is valid
	if len(installed) == 0 {
		t.Fatal("this test needs ejabberd: apt-get install ejabberd")
	}
	s, config := newServer(t, "ejabberd.yml")
	s.ready = "accounts are registered"
	register := fmt.Sprintf(`lists:foreach(fun(Name) -> User = list_to_binary(Name),
		ejabberd_auth:try_register(User, <<"localhost">>, User), ejabberd_auth:try_register(User, <<"elsewhere.test">>, User)
		end, string:lexemes(%q, " ")), io:format(%q).`, strings.Join(accounts(), " "), s.ready+"~n")
	// Erlang is started directly, because ejabberdctl would open ports for clustering and needs its own user.
	s.command = func() *exec.Cmd {
		cmd := exec.CommandContext(context.Background(), "erl", "-noinput", "+sbwt", "none", "-mnesia", "dir", `"mnesia"`, "-s", "ejabberd", "-eval", register)
		cmd.Env = append(os.Environ(), "HOME="+s.dir, "ERL_LIBS="+filepath.Dir(installed[0]),
			"EJABBERD_CONFIG_PATH="+config, "EJABBERD_LOG_PATH="+filepath.Join(s.dir, "ejabberd.log"))
		return cmd
	}
	return s
}

func (s *server) start() {
	s.t.Helper()
	log, err := os.CreateTemp(s.dir, "output")
	check(s.t, err)
	defer log.Close()
	output := func() string {
		text, _ := os.ReadFile(log.Name()) // no output is as good as none yet
		return string(text)
	}
	s.running = s.command()
	s.running.Dir, s.running.Stdout, s.running.Stderr = s.dir, log, log
	harness.EndWithTests(s.running)
	check(s.t, s.running.Start())
	s.t.Cleanup(func() {
		s.stop()
		if s.t.Failed() {
			s.t.Logf("the server printed:\n%.4000s", output())
		}
	})
	harness.Eventually(s.t, "the server takes clients", func() bool {
		conn, err := net.Dial("tcp", s.clients)
		return err == nil && conn.Close() == nil && strings.Contains(output(), s.ready)
	})
}

func (s *server) stop() {
	if s.running != nil {
		_ = s.running.Process.Signal(syscall.SIGTERM) // fails only if it is gone
		_ = s.running.Wait()
		s.running = nil
	}
}

func TestBehindAServer(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(*testing.T) *server{"prosody": prosody, "ejabberd": ejabberd} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			other := prepare(t)
			s := &site{server: other.clients, component: "xmpp: {component: {server: '" + other.components + "', secret: secret}}\n"}
			s.Broker = harness.Start(t, s.component+rules) // before the server, so it has to try again
			s.reattached(t, other.start)

			t.Run("clients", func(t *testing.T) { s.runClients(t, filepath.Join(other.dir, "cert.pem")) })
			s.Reload(s.component + rules + team)
			t.Run("slixmppInARoom", func(t *testing.T) { slixmppInARoom(t, s, filepath.Join(other.dir, "cert.pem")) })
			s.Reload(s.component + rules)
			s.runScenarios(t)
			s.Reload(s.component + rules)
			t.Run("largePayloadIsShortened", func(t *testing.T) { largePayloadIsShortened(t, s) })
			t.Run("overlongNameIsUndeliverable", func(t *testing.T) { overlongNameIsUndeliverable(t, s) })
			t.Run("stanzaOverALimitSparesTheStream", func(t *testing.T) { stanzaOverALimitSparesTheStream(t, s) })
			t.Run("killJustAfterAJoinLeavesNoGhost", func(t *testing.T) { killJustAfterAJoinLeavesNoGhost(t, s) })
			t.Run("absenceHoldsDeliveriesBack", func(t *testing.T) { absenceHoldsDeliveriesBack(t, s) })
			t.Run("foreignAddressNeedsListing", func(t *testing.T) { foreignAddressNeedsListing(t, s) })
			t.Run("lookalikeIsNotTheUser", func(t *testing.T) { lookalikeIsNotTheUser(t, s) })
			t.Run("mirrorRejoins", func(t *testing.T) { mirrorRejoins(t, s) })
			t.Run("serverRestart", func(t *testing.T) { serverRestart(t, s, other) })
		})
	}
}
