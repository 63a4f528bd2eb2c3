// Package harness runs the real broker binary for the black-box tests.
package harness

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"
)

var listeners = []string{"mqtt", "stomp", "amqp", "xmpp", "http", "admin"}

// A Broker is `bridge serve` in a folder of its own. The end of the test stops
// it, and fails if it panicked, raced, or would not stop cleanly.
type Broker struct {
	Dir     string   // holds bridge.yaml and data/; relative paths in the configuration start here
	Env     []string // further NAME=VALUE, for the broker and for commands
	Args    []string // what starts the broker; by default, serve
	Program string   // the binary, if not this checkout's

	t      testing.TB
	log    transcript // standard error of all runs
	others []*Broker  // the nodes for which it stands too; see StartAside

	mu      sync.Mutex
	process *process            // the latest run
	addrs   map[string][]string // by listener, as the ready line gave them
}

// Start runs a broker with the given configuration and waits until it is ready.
// Each listener whose address config does not give gets a free port on loopback.
// AMQP is off unless config has its section, which may be empty.
func Start(t testing.TB, config string) *Broker {
	t.Helper()
	b := New(t, config)
	b.Start()
	return b
}

// New is Start without the start, for a test that first fills Dir or sets Env.
func New(t testing.TB, config string) *Broker {
	t.Helper()
	b := &Broker{Dir: t.TempDir(), Args: []string{"serve"}, t: t}
	b.Write("bridge.yaml", config)
	t.Cleanup(b.finish)
	return b
}

// Write puts a file into Dir and returns its path.
func (b *Broker) Write(name, content string) string {
	b.t.Helper()
	for _, other := range b.others {
		other.Write(name, content)
	}
	path := filepath.Join(b.Dir, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		b.t.Fatal(err)
	}
	return path
}

// DataDir returns the default data folder.
func (b *Broker) DataDir() string { return filepath.Join(b.Dir, "data") }

// Folders returns the path of store or temp, on each node for which the broker stands.
func (b *Broker) Folders(name string) []string {
	if name == "store" && b.others != nil {
		name = filepath.Join("cluster", "copy")
	}
	paths := []string{filepath.Join(b.DataDir(), name)}
	for _, other := range b.others {
		paths = append(paths, filepath.Join(other.DataDir(), name))
	}
	return paths
}

// Start runs the broker and waits until it is ready. After a Stop or a Kill it
// takes the same ports and data as before.
func (b *Broker) Start() {
	b.t.Helper()
	startTogether(append([]*Broker{b}, b.others...))
}

// TryStart is Start for a broker that may refuse to. The error holds what it printed.
func (b *Broker) TryStart() error {
	b.t.Helper()
	// While the broker was away, somebody's outgoing connection may have borrowed one of its ports.
	for deadline := time.Now().Add(Patience); ; time.Sleep(10 * pollInterval) {
		again := b.current() != nil && len(b.Addrs("")) > 0
		err := b.launch()
		if err == nil || !again || !strings.Contains(err.Error(), "in use") || time.Now().After(deadline) {
			return err
		}
	}
}

func (b *Broker) launch() error {
	b.t.Helper()
	from := len(b.log.String())
	cmd := b.command(b.Args...)
	cmd.Env = append(cmd.Env, b.listenEnv()...)
	cmd.Stderr = &b.log
	p, err := startProcess(cmd)
	if err != nil {
		return err
	}
	b.mu.Lock()
	b.process = p
	b.mu.Unlock()

	addrs, err := p.awaitReady()
	if err != nil {
		return errors.Join(err, errors.New(b.log.String()[from:]))
	}
	b.mu.Lock()
	b.addrs = addrs
	b.mu.Unlock()
	return nil
}

// listenEnv gives the addresses through the environment, so that the file keeps its lines.
func (b *Broker) listenEnv() []string {
	var file map[string]yaml.Node
	text, _ := os.ReadFile(filepath.Join(b.Dir, "bridge.yaml"))
	_ = yaml.Unmarshal(text, &file) // a bad file is the broker's to refuse

	var env []string
	for _, name := range listeners {
		key := "BRIDGE_" + strings.ToUpper(name) + "_LISTEN="
		given := slices.ContainsFunc(file[name].Content, func(n *yaml.Node) bool { return n.Value == "listen" }) ||
			slices.ContainsFunc(b.Env, func(pair string) bool { return strings.HasPrefix(pair, key) })
		if addrs := b.Addrs(name); len(addrs) > 0 {
			env = append(env, key+strings.Join(addrs, ","))
		} else if !given && (name != "amqp" || file[name].Kind != 0) {
			env = append(env, key+"127.0.0.1:0")
		}
	}
	return env
}

// Addrs returns a listener's addresses as the ready line gave them, or those of all listeners for "".
func (b *Broker) Addrs(listener string) []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.addrs[listener]
}

// Addr returns HOST:PORT of the first plain address of mqtt, stomp, xmpp, http or admin.
func (b *Broker) Addr(listener string) string {
	b.t.Helper()
	return b.firstAddr(listener, false)
}

// TLSAddr returns HOST:PORT of a listener's first TLS address.
func (b *Broker) TLSAddr(listener string) string {
	b.t.Helper()
	return b.firstAddr(listener, true)
}

func (b *Broker) firstAddr(listener string, wantTLS bool) string {
	b.t.Helper()
	for _, addr := range b.Addrs(listener) {
		if addr, isTLS := strings.CutPrefix(addr, "tls://"); isTLS == wantTLS {
			return addr
		}
	}
	b.t.Fatalf("the broker has no such %s address; it has %q", listener, b.Addrs(listener))
	return ""
}

// Port returns the port of Addr.
func (b *Broker) Port(listener string) string {
	b.t.Helper()
	addr := b.Addr(listener)
	return addr[strings.LastIndexByte(addr, ':')+1:]
}

// URL returns http://HOST:PORT of the http or the admin listener.
func (b *Broker) URL(listener string) string {
	b.t.Helper()
	return "http://" + b.Addr(listener)
}

// CertFile returns the path of the self-signed certificate, which a client may trust as a root.
func (b *Broker) CertFile() string { return filepath.Join(b.DataDir(), "cert.pem") }

// Logs returns what the broker has logged, over all its runs.
func (b *Broker) Logs() string {
	logs := []string{b.log.String()}
	for _, other := range b.others {
		logs = append(logs, other.Logs())
	}
	return strings.Join(logs, "")
}

// AwaitLog waits until the log holds text.
func (b *Broker) AwaitLog(text string) {
	b.t.Helper()
	Eventually(b.t, "the log says "+text, func() bool { return strings.Contains(b.Logs(), text) })
}

// PID returns the id of the broker's process.
func (b *Broker) PID() int { return b.current().cmd.Process.Pid }

// Kill ends the broker as kill -9 does, and waits until it is gone.
func (b *Broker) Kill() {
	for _, other := range b.others {
		other.Kill()
	}
	b.current().kill()
}

// Stop sends SIGTERM and fails the test unless the broker exits with status 0.
func (b *Broker) Stop() {
	b.t.Helper()
	for _, other := range b.others {
		other.Stop()
	}
	_ = b.current().cmd.Process.Signal(syscall.SIGTERM) // if it is gone already, its status tells
	if status := b.Wait(); status != 0 {
		b.t.Errorf("the broker stopped with status %d", status)
	}
}

// Wait waits for the broker to exit and returns its status.
func (b *Broker) Wait() int {
	b.t.Helper()
	status, err := b.current().awaitExit()
	if err != nil {
		b.t.Error(err)
	}
	return status
}

// Restart stops the broker, unless it was stopped or killed, and starts it again.
func (b *Broker) Restart() {
	b.t.Helper()
	if !b.current().accounted.Load() {
		b.Stop()
	}
	b.Start()
}

// Reload replaces the configuration, sends SIGHUP, and fails the test unless the broker takes it.
func (b *Broker) Reload(config string) {
	b.t.Helper()
	if err := b.TryReload(config); err != nil {
		b.t.Fatal(err)
	}
}

// TryReload is Reload for a configuration that may be refused. The error holds the log's lines.
func (b *Broker) TryReload(config string) error {
	b.t.Helper()
	b.Write("bridge.yaml", config)
	from := len(b.Logs())
	if err := b.current().cmd.Process.Signal(syscall.SIGHUP); err != nil {
		return err
	}
	var logs string
	Eventually(b.t, "the broker answers SIGHUP", func() bool {
		logs = b.Logs()[from:]
		return strings.Contains(logs, "configuration reloaded") || strings.Contains(logs, "reload refused")
	})
	if strings.Contains(logs, "reload refused") {
		return errors.New(logs)
	}
	return nil
}

func (b *Broker) current() *process {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.process
}

func (b *Broker) finish() {
	if p := b.current(); p != nil && !p.accounted.Load() {
		b.Stop()
	}
	logs := b.Logs()
	checkForCrash(b.t, logs)
	if b.t.Failed() {
		const shown = 32 << 10
		b.t.Logf("the broker's log ends:\n%s", logs[max(0, len(logs)-shown):])
	}
}
