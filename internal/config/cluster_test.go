package config

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"

	"bridge/internal/auth"
)

const embeddedKeys = "name: n1, listen: 'a:1', peers: ['a:1', 'b:1', 'c:1'], secret: sixteen-characters"

func TestClusterBlockIsRefusedUnlessItCanWork(t *testing.T) {
	changed := func(old, next string) string { return "cluster: {" + strings.Replace(embeddedKeys, old, next, 1) + "}" }
	for text, want := range map[string]string{
		changed("name: n1, ", ""):                                         "cluster.name: is missing",
		changed("n1", "'n 1'"):                                            "is not a node's name",
		changed("listen: 'a:1', ", ""):                                    "cluster.listen: is missing",
		changed("'b:1'", "'b:0'"):                                         "needs a port that the other nodes can know",
		changed(", 'c:1'", ""):                                            "cluster.peers: needs the addresses of two other nodes",
		changed("'c:1'", "'b:1'"):                                         "cluster.peers[2]",
		changed("sixteen-", ""):                                           "cluster.secret: needs 16 characters",
		changed("n1", "n1, ca: ca.pem"):                                   "cluster.ca: is for cluster.nats",
		changed("n1", "n1, nats: 'nats://a:4222'"):                        "cluster.listen: is for the embedded server",
		changed("", "") + "\npurge_on_start: true":                        "purge_on_start: cannot be used in a cluster",
		"cluster: {name: n1, nats: 'http://u:hush@a:1'}":                  "cluster.nats: write nats://HOST:PORT",
		changed("n1", "n1, partitions: 17"):                               "cluster.partitions: write a number from 1 to 16",
		changed("", "") + "\nlimits: {memory: 512 kb}":                    "the smallest that works is 768 kb",
		changed("", "") + "\nlimits: {store: 60 mb, message_size: 16 mb}": "a partition's share of limits.store",
		"cluster: {}":                                                     "cluster.name: is missing",
	} {
		if _, err := Parse("bridge.yaml", []byte(text), nil); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}

func TestNodesMayShareAListOfPeersAndDifferOnlyInWhatIsTheirOwn(t *testing.T) {
	parse := func(text string) *Config {
		c, err := Parse("bridge.yaml", []byte(text+"\ncluster: {"+embeddedKeys+"}"), nil)
		if err != nil {
			t.Fatal(err)
		}
		return c
	}
	c := parse("users: [{name: a, password: one}]")
	if got := c.ClusterOptions(nil).Peers; !slices.Equal(got, []string{"b:1", "c:1"}) {
		t.Errorf("the peers are %q", got)
	}
	if parse("users: [{name: a, password: one}]\ndata_dir: elsewhere\nmqtt: {listen: off}").Fingerprint() != c.Fingerprint() {
		t.Error("a node's own keys change its fingerprint")
	}
	if parse("users: [{name: a, password: two}]").Fingerprint() == c.Fingerprint() {
		t.Error("a password does not change the fingerprint")
	}
	trusting := func() string {
		dir := t.TempDir()
		if _, err := auth.SelfSigned(dir, []string{"localhost"}); err != nil {
			t.Fatal(err)
		}
		return parse("tls: {client_ca: '" + filepath.Join(dir, "cert.pem") + "'}").Fingerprint()
	}
	if one, other := trusting(), trusting(); one == other {
		t.Error("the clients' authority does not change the fingerprint")
	}
}

func TestNATSCredentialsAreRefusedUnlessAServerCouldAcceptThem(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	account, err := nkeys.CreateAccount()
	must(err)
	newUser := func(expires int64) (token, seed string) {
		pair, err := nkeys.CreateUser()
		must(err)
		key, err := pair.PublicKey()
		must(err)
		claims := jwt.NewUserClaims(key)
		claims.Expires = expires
		token, err = claims.Encode(account)
		must(err)
		rawSeed, err := pair.Seed()
		must(err)
		return "-----BEGIN NATS USER JWT-----\n" + token + "\n------END NATS USER JWT------\n\n",
			"-----BEGIN USER NKEY SEED-----\n" + string(rawSeed) + "\n------END USER NKEY SEED------\n"
	}
	token, seed := newUser(0)
	expiredToken, otherSeed := newUser(1)
	check := func(content string) error {
		file := filepath.Join(t.TempDir(), "user.creds")
		must(os.WriteFile(file, []byte(content), 0o600))
		_, err := Parse("bridge.yaml", []byte("cluster: {name: n1, nats: 'nats://a:4222', credentials: '"+file+"'}"), nil)
		return err
	}
	must(check(token + seed))
	must(check(strings.ReplaceAll(token+seed, "\n", "\r\n")))
	for content, want := range map[string]string{
		"":                       "holds no JWT",
		"password: hush":         "holds no JWT",
		seed:                     "holds no JWT",
		token:                    "holds no seed",
		token + otherSeed:        "belong to different users",
		expiredToken + otherSeed: "expired at 1970-01-01T00:00:01Z",
	} {
		if err := check(content); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%q: got %v, want %s", content, err, want)
		}
	}
}
