package config

import (
	"crypto/sha256"
	"fmt"
	"log/slog"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"bridge/internal/auth"
	"bridge/internal/cluster"
	"bridge/internal/version"
)

const minSecretBytes = 16

// Cluster is the section cluster. It converts to cluster.Config.
type Cluster struct {
	Name       string `key:"name"`
	Partitions int64  `key:"partitions,omitzero"`

	Listen    string   `key:"listen"`
	Advertise string   `key:"advertise"`
	Peers     []string `key:"peers"`
	Secret    string   `key:"secret,secret"`

	NATS        string `key:"nats,secret"`
	CA          string `key:"ca,path"`
	Credentials string `key:"credentials,path"`
}

// Clustered reports whether the broker is one node of a cluster.
func (c *Config) Clustered() bool { return c.Cluster.Listen != "" || c.Cluster.NATS != "" }

// Partitions returns how many cores share the broker's work and its limits.
func (c *Config) Partitions() int {
	if !c.Clustered() {
		return 1
	}
	return int(min(max(c.Cluster.Partitions, 1), cluster.MostPartitions))
}

// share returns a partition's part of a limit.
func (c *Config) share(limit int64) int64 { return limit / int64(c.Partitions()) }

// ClusterOptions returns what the broker's node is made of.
func (c *Config) ClusterOptions(log *slog.Logger) cluster.Options {
	o := cluster.Options{
		Config: cluster.Config(c.Cluster), DataDir: c.DataDir, StoreLimit: c.share(c.Limits.Store), Version: version.String(), Log: log,
	}
	o.Peers = slices.DeleteFunc(slices.Clone(o.Peers), c.Cluster.isOwn)
	return o
}

// isOwn lets all nodes have the same list of peers.
func (c Cluster) isOwn(address string) bool { return address == c.Listen || address == c.Advertise }

// MayBePublic reports whether a listener could be on another address than loopback.
func (c *Config) MayBePublic(listener string) bool {
	return !c.Open() && (listener != "admin" || c.hasAdmin())
}

// Fingerprint sums up the settings that should be the same on all nodes of a cluster.
func (c *Config) Fingerprint() string { return c.fingerprint() }

func (c *Config) sumUp() string {
	sum := sha256.New()
	sum.Write(c.TLS.authorities)
	for _, f := range c.settings() {
		section, _, _ := strings.Cut(f.key, ".")
		own := slices.Contains([]string{"include", "data_dir", "log", "tls", "cluster"}, section) || strings.HasSuffix(f.key, ".listen")
		if n := render(f, false); n != nil && !own {
			text, _ := yaml.Marshal(withoutPaths(n)) // a node that was rendered is well formed
			fmt.Fprintf(sum, "%s: %s", f.key, text)
		}
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

// withoutPaths blanks the links' files, which each node may keep where it likes.
func withoutPaths(n *yaml.Node) *yaml.Node {
	for i, child := range n.Content {
		withoutPaths(child)
		if n.Kind == yaml.MappingNode && i%2 == 1 && slices.Contains([]string{"ca", "cert", "key"}, n.Content[i-1].Value) {
			child.Value = ""
		}
	}
	return n
}

var nodeName = regexp.MustCompile(`^[\w.-]{1,63}$`)

func (d *decoder) checkCluster(c *Config) {
	s := c.Cluster
	if !d.given("cluster") && !slices.ContainsFunc(fieldsOf(reflect.ValueOf(s)), func(f field) bool { return d.given("cluster." + f.key) }) {
		return
	}
	if s.Name == "" {
		d.refuse("cluster.name", "is missing; give each node a name of its own, such as n1")
	} else if !nodeName.MatchString(s.Name) {
		d.refuse("cluster.name", "%.70q is not a node's name; write up to 63 letters, digits, dots and dashes", s.Name)
	}
	if c.PurgeOnStart {
		d.refuse("purge_on_start", "cannot be used in a cluster, where one node's start would empty the queues of all")
	}
	if (s.Partitions < 1 || s.Partitions > cluster.MostPartitions) && !d.refused("cluster.partitions") {
		d.refuse("cluster.partitions", "write a number from 1 to %d", cluster.MostPartitions)
	}
	if d.given("cluster.nats") {
		d.checkExternalNATS(s)
	} else {
		d.checkEmbeddedNATS(s)
	}
}

func (d *decoder) checkEmbeddedNATS(s Cluster) {
	address := func(path, address string) {
		d.refuseIf(path, checkHostPort(address))
		if strings.HasSuffix(address, ":0") {
			d.refuse(path, "%.60q needs a port that the other nodes can know", address)
		}
	}
	if s.Listen == "" {
		d.refuse("cluster.listen", "is missing; write the HOST:PORT where the other nodes reach this one, or give cluster.nats")
	} else {
		address("cluster.listen", s.Listen)
	}
	if s.Advertise != "" {
		address("cluster.advertise", s.Advertise)
	}
	others := map[string]string{}
	for i, peer := range s.Peers {
		address(indexed("cluster.peers", i), peer)
		if !s.isOwn(peer) {
			d.unique(others, peer, indexed("cluster.peers", i), "")
		}
	}
	if len(others) < 2 && !d.refusedWithin("cluster.peers") {
		d.refuse("cluster.peers", "needs the addresses of two other nodes or more; with fewer, no majority outlives a node")
	}
	if len(s.Secret) < minSecretBytes {
		d.refuse("cluster.secret", "needs %d characters or more, the same on all nodes; make them with: openssl rand -hex 16", minSecretBytes)
	}
	for _, path := range []string{"cluster.ca", "cluster.credentials"} {
		if d.given(path) {
			d.refuse(path, "is for cluster.nats; between embedded servers, TLS follows from cluster.secret")
		}
	}
}

func (d *decoder) checkExternalNATS(s Cluster) {
	for text := range strings.SplitSeq(s.NATS, ",") {
		if u, err := url.Parse(strings.TrimSpace(text)); err != nil || u.Hostname() == "" || u.Scheme != "nats" && u.Scheme != "tls" {
			// It is not quoted back, since it may hold a password.
			d.refuse("cluster.nats", "write nats://HOST:PORT or tls://HOST:PORT, or several with commas between them")
		}
	}
	for _, path := range []string{"cluster.listen", "cluster.advertise", "cluster.peers"} {
		if d.given(path) {
			d.refuse(path, "is for the embedded server; take it out, or cluster.nats")
		}
	}
	if d.given("cluster.secret") {
		d.warn(d.placeOf("cluster.secret"), "cluster.secret", "has no effect with cluster.nats, where the NATS account keeps others out")
	}
	if s.CA != "" {
		_, err := auth.LoadAuthorities(s.CA)
		d.refuseIf("cluster.ca", err)
	}
	if s.Credentials != "" {
		d.refuseIf("cluster.credentials", cluster.CheckCredentials(s.Credentials))
	}
}
