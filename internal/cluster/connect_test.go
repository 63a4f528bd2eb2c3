package cluster

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"bridge/integration/natstest"
	"bridge/internal/auth"
	"bridge/internal/clock"
)

// guarded starts a NATS server that asks for TLS and for credentials, and returns what a node needs to reach it.
func guarded(t *testing.T) Config {
	t.Helper()
	pair := func(create func() (nkeys.KeyPair, error)) (nkeys.KeyPair, string) {
		key, err := create()
		must(t, err)
		public, err := key.PublicKey()
		must(t, err)
		return key, public
	}
	operator, operatorName := pair(nkeys.CreateOperator)
	account, accountName := pair(nkeys.CreateAccount)
	user, userName := pair(nkeys.CreateUser)
	accountToken, err := jwt.NewAccountClaims(accountName).Encode(operator)
	must(t, err)
	userToken, err := jwt.NewUserClaims(userName).Encode(account)
	must(t, err)
	seed, err := user.Seed()
	must(t, err)
	credentials, err := jwt.FormatUserConfig(userToken, seed)
	must(t, err)
	accounts := new(server.MemAccResolver)
	must(t, accounts.Store(accountName, accountToken))

	dir := t.TempDir()
	certificate, err := auth.SelfSigned(dir, []string{"localhost"})
	must(t, err)
	s, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, TrustedKeys: []string{operatorName}, AccountResolver: accounts,
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{*certificate}},
	})
	must(t, err)
	s.Start()
	t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
	if !s.ReadyForConnections(time.Minute) {
		t.Fatal("NATS did not start")
	}
	c := Config{NATS: s.ClientURL(), CA: filepath.Join(dir, "cert.pem"), Credentials: filepath.Join(dir, "node.creds")}
	must(t, os.WriteFile(c.Credentials, credentials, 0o600))
	return c
}

func TestExistingNATSIsReachedOnlyWithItsAuthorityAndCredentials(t *testing.T) {
	t.Parallel()
	c := guarded(t)
	for i, config := range []Config{c, {NATS: c.NATS, CA: c.CA}, {NATS: c.NATS, Credentials: c.Credentials}} {
		nc, err := nats.Connect(config.NATS, connectOptions(Options{Config: config, Log: slog.New(slog.DiscardHandler)}, nil)...)
		must(t, err) // it has tried once by now, and would go on
		if want := i == 0; nc.IsConnected() != want {
			t.Errorf("with %+v, connected is %t", config, !want)
		}
		nc.Close()
	}
}

// stallingAt returns the URL of a proxy that passes on nothing more from the first client that says word.
// Then it closes stalled, and takes no further client.
func stallingAt(t *testing.T, word, urls string) (url string, stalled <-chan struct{}) {
	t.Helper()
	target, _, _ := strings.Cut(strings.TrimPrefix(urls, "nats://"), ",")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	accepting, stall := context.WithCancel(t.Context())
	context.AfterFunc(accepting, func() { _ = listener.Close() })
	pass := func(client net.Conn) {
		defer client.Close()
		nats, err := net.Dial("tcp", target)
		if err != nil {
			return
		}
		defer nats.Close()
		go func() { _, _ = io.Copy(client, nats) }()
		for from, to := bufio.NewReader(client), io.Writer(nats); err == nil; {
			var line string
			line, err = from.ReadString('\n')
			if strings.Contains(line, word) {
				to = io.Discard
				stall()
			}
			_, _ = io.WriteString(to, line)
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go pass(client)
		}
	}()
	return "nats://" + listener.Addr().String(), accepting.Done()
}

func TestSlowReadOfOneStreamHoldsUpNoLeaseAndNoOtherStream(t *testing.T) {
	t.Parallel()
	url, stalled := stallingAt(t, "DIRECT.GET."+streamName(1), natstest.Cluster(t))
	n, err := Open(Options{Config: Config{Name: "n", Partitions: 2, NATS: url}, DataDir: t.TempDir(), Log: slog.New(slog.DiscardHandler)})
	must(t, err)
	defer func() { must(t, n.Close()) }()
	ctx := t.Context()
	must(t, n.join(ctx))

	owned, followed := n.partitions[0], n.partitions[1]
	if _, _, err = followed.follower.stream.read(ctx, 0); err == nil {
		t.Fatal("the read has not stalled")
	}
	<-stalled
	for range 20 { // the first answers may wait for an election
		_, _, err = owned.follower.stream.read(ctx, 0)
		if err = errors.Join(err, owned.lease.refresh(ctx), owned.lease.replace(ctx, owned.lease.last(), leaseValue{})); err == nil {
			return
		}
		clock.Sleep(ctx, renewInterval)
	}
	t.Fatalf("partition 0 got %v", err)
}
