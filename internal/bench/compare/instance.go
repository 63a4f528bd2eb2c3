//go:build linux

package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"bridge/internal/auth"
	"bridge/internal/bench"
)

const (
	startTimeout = 2 * time.Minute
	logName      = "output.log"
)

// An instance is a server that runs on loopback, with its files in a folder of its own.
type instance struct {
	server
	dir       string
	variables *strings.Replacer // $DIR, and the ports
	trust     *tls.Config       // accepts its certificate
	processes []*exec.Cmd       // the server itself is last
}

// with starts s, waits until it can serve a trial, calls use, and removes all traces.
func (s server) with(ctx context.Context, parent string, t trial, use func(*instance) error) error {
	dir, err := os.MkdirTemp(parent, "bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	i := &instance{server: s}
	defer i.stop()
	if i.dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	if err := i.start(ctx); err != nil {
		return err
	}
	if err := i.await(ctx, t); err != nil {
		output, _ := os.ReadFile(filepath.Join(dir, logName))
		return fmt.Errorf("it did not start: %w; it printed %q", err, output[max(len(output)-600, 0):])
	}
	return use(i)
}

func (i *instance) start(ctx context.Context) error {
	variables, err := freePorts(ctx, "$MQTT", "$SECURE", "$STOMP", "$AMQP", "$XMPP", "$OTHER", "$EPMD")
	if err != nil {
		return err
	}
	i.variables = strings.NewReplacer(append(variables, "$DIR", i.dir)...)
	for name, content := range i.files {
		path := filepath.Join(i.dir, name)
		if err := cmp.Or(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(i.variables.Replace(content)), 0o600)); err != nil {
			return err
		}
	}
	if err := i.writeCertificate(); err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(i.dir, logName))
	if err != nil {
		return err
	}
	defer log.Close()
	if i.companion != nil {
		if err := i.spawn(log, i.companion); err != nil {
			return err
		}
	}
	return i.spawn(log, append([]string{i.program}, i.args...))
}

// writeCertificate makes cert.pem and key.pem.
func (i *instance) writeCertificate() error {
	const host = "127.0.0.1"
	certificate, err := auth.SelfSigned(i.dir, []string{host})
	if err != nil {
		return err
	}
	i.trust = &tls.Config{RootCAs: x509.NewCertPool(), ServerName: host}
	i.trust.RootCAs.AddCert(certificate.Leaf)
	return nil
}

func (i *instance) spawn(log *os.File, args []string) error {
	expand := func(texts []string) []string {
		texts = slices.Clone(texts)
		for n, text := range texts {
			texts[n] = i.variables.Replace(text)
		}
		return texts
	}
	cmd := exec.Command(args[0], expand(args[1:])...) //nolint:gosec,noctx // a server from the table, which stop ends
	cmd.Dir, cmd.Stdout, cmd.Stderr = i.dir, log, log
	inherited := slices.DeleteFunc(os.Environ(), func(pair string) bool { return strings.HasPrefix(pair, "BRIDGE_") })
	cmd.Env = slices.Concat(inherited, []string{"HOME=" + i.dir}, expand(i.env))
	// A group of its own, because some servers are a script with children.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if i.account != "" && os.Geteuid() == 0 {
		credential, err := handOver(i.dir, i.account)
		if err != nil {
			return err
		}
		cmd.SysProcAttr.Credential = credential
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	i.processes = append(i.processes, cmd)
	return nil
}

// handOver gives a folder to an account, for a server that will not run as root.
func handOver(dir, account string) (*syscall.Credential, error) {
	u, err := user.Lookup(account)
	if err != nil {
		return nil, err
	}
	uid, uidErr := strconv.ParseUint(u.Uid, 10, 31)
	gid, gidErr := strconv.ParseUint(u.Gid, 10, 31)
	if err := errors.Join(uidErr, gidErr); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	err = fs.WalkDir(root.FS(), ".", func(path string, _ fs.DirEntry, err error) error {
		return cmp.Or(err, root.Lchown(path, int(uid), int(gid)))
	})
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, err
}

// await waits until one message makes its way. An open port is not enough: some servers listen before they serve.
func (i *instance) await(ctx context.Context, t trial) error {
	probe := trial{publish: t.publish, subscribe: t.subscribe, load: bench.Load{Count: 1, Window: t.load.Window, Durable: t.load.Durable}}
	for deadline := time.Now().Add(startTimeout); ; time.Sleep(100 * time.Millisecond) {
		_, err := probe.run(ctx, i, 0)
		if err == nil || ctx.Err() != nil || time.Now().After(deadline) || i.exited() {
			return err
		}
	}
}

// exited asks without reaping the process, so that its id is still ours when stop uses it.
func (i *instance) exited() bool {
	var info unix.Siginfo
	return unix.Waitid(unix.P_PID, i.pid(), &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) != nil || info.Signo != 0
}

func (i *instance) pid() int { return i.processes[len(i.processes)-1].Process.Pid }

// stop kills, since nothing that the server holds is wanted.
func (i *instance) stop() {
	for _, cmd := range slices.Backward(i.processes) {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // fails only if all of them have ended
		_ = cmd.Wait()                                      // says that it was killed
	}
}

func (i *instance) url(r route) string {
	return i.variables.Replace(map[route]string{
		mqttTopic:   "mqtt://" + i.login + "127.0.0.1:$MQTT",
		stompTopic:  "stomp://" + i.login + "127.0.0.1:$STOMP",
		stompQueue:  "stomp://" + i.login + "127.0.0.1:$STOMP/queue/bench.{run}.{n}",
		mqttOverTLS: "mqtt://" + i.login + "127.0.0.1:$SECURE",
		amqpTopic:   "amqp://guest:guest@127.0.0.1:$AMQP",
		amqpQueue:   "amqp://guest:guest@127.0.0.1:$AMQP/queue/bench.{run}.{n}",
		xmppNode:    "pubsub://bench:bench@127.0.0.1:$XMPP",
		xmppRoom:    "room://bench:bench@127.0.0.1:$XMPP",
	}[r])
}

// freePorts returns each name followed by a port that nothing listens on.
func freePorts(ctx context.Context, names ...string) (pairs []string, err error) {
	for _, name := range names {
		l, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer l.Close() // only at the end, so that no port comes twice
		_, port, _ := net.SplitHostPort(l.Addr().String())
		pairs = append(pairs, name, port)
	}
	return pairs, nil
}
