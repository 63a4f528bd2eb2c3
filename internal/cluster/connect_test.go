package cluster

import (
	"crypto/tls"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"

	"bridge/internal/auth"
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
		nc, err := connect(Options{Config: config, Log: slog.New(slog.DiscardHandler)}, nil)
		must(t, err) // it has tried once by now, and would go on
		if want := i == 0; nc.IsConnected() != want {
			t.Errorf("with %+v, connected is %t", config, !want)
		}
		nc.Close()
	}
}
