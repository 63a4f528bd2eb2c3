package link

import (
	"strings"
	"testing"
	"time"
)

func TestCheckNamesTheKeyAndNeverTheSecret(t *testing.T) {
	for want, change := range map[string]func(*Config){
		"name: ":                      func(c *Config) { c.Name = "a b" },
		"url: write the remote":       func(c *Config) { c.URL = "mqtt://me:secret@host:port" },
		"url: the scheme":             func(c *Config) { c.URL = "amqp://me:secret@host" },
		"url: nothing may follow":     func(c *Config) { c.URL = "mqtt://host/secret" },
		"url: give the login":         func(c *Config) { c.URL, c.Username = "mqtt://me:secret@host", "me" },
		"version: \"4\"":              func(c *Config) { c.Version = "4" },
		"version: only an MQTT link":  func(c *Config) { c.URL, c.Version = "stomp://host", "5" },
		"password: it holds":          func(c *Config) { c.Password = "secret\n" },
		"keepalive: ":                 func(c *Config) { c.KeepAlive = time.Millisecond },
		"ca: it has no effect":        func(c *Config) { c.CA = "ca.pem" },
		"ca: open ":                   func(c *Config) { c.URL, c.CA = "mqtts://host", "missing.pem" },
		"ca: config.go holds no":      func(c *Config) { c.URL, c.CA = "wss://host", "config.go" },
		"cert: cert and key":          func(c *Config) { c.URL, c.Cert = "stomps://host", "config.go" },
		"out: the link carries":       func(c *Config) { c.Out = nil },
		"out[0]: give local":          func(c *Config) { c.Out[0] = Mapping{} },
		"out[0].remote: invalid":      func(c *Config) { c.Out[0].Remote = "a#" },
		"out[0]: \"+/#\" cannot be":   func(c *Config) { c.Out[0].Remote = "+/#" },
		"out[1]: an earlier mapping":  func(c *Config) { c.Out = append(c.Out, Mapping{"t/#", "u/#"}) },
		"in[0].local: invalid queue":  func(c *Config) { c.In = []Mapping{{"queue:link:up", "a"}} },
		"in[0]: the link also sends ": func(c *Config) { c.Out[0].Remote, c.In = "queue:q", []Mapping{{"a", "queue:q"}} },
	} {
		c := Config{Name: "up", URL: "mqtt://host", Out: []Mapping{{Local: "t/#"}}}
		change(&c)
		if err := c.Check(); err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want %s…", err, want)
		}
	}
}

func TestPublicURLHoldsNoLoginAndNoToken(t *testing.T) {
	p, err := Config{Name: "up", URL: "wss://me:secret@host/mqtt?token=secret", In: []Mapping{{Remote: "#"}}}.plan()
	if err != nil || p.publicURL() != "wss://host/mqtt" || p.Password != "secret" || p.hostPort() != "host:443" {
		t.Errorf("got %+v, %v", p, err)
	}
}
