package link

import (
	"strings"
	"testing"
	"time"
)

func TestCheckNamesTheKeyAndNeverTheSecret(t *testing.T) {
	for want, change := range map[string]func(*Config){
		"name: ":                         func(c *Config) { c.Name = "a b" },
		"url: write the remote":          func(c *Config) { c.URLs[0] = "mqtt://me:secret@host:port" },
		"url: the scheme":                func(c *Config) { c.URLs[0] = "nats://me:secret@host" },
		"url: nothing may follow":        func(c *Config) { c.URLs[0] = "mqtt://host/secret" },
		"url: give the login":            func(c *Config) { c.URLs[0], c.Username = "mqtt://me:secret@host", "me" },
		"version: \"4\"":                 func(c *Config) { c.Version = "4" },
		"version: only an MQTT link":     func(c *Config) { c.URLs[0], c.Version = "stomp://host", "5" },
		"password: it holds":             func(c *Config) { c.Password = "secret\n" },
		"keepalive: ":                    func(c *Config) { c.KeepAlive = time.Millisecond },
		"ca: it has no effect":           func(c *Config) { c.CA = "ca.pem" },
		"ca: open ":                      func(c *Config) { c.URLs[0], c.CA = "mqtts://host", "missing.pem" },
		"ca: config.go holds no":         func(c *Config) { c.URLs[0], c.CA = "wss://host", "config.go" },
		"cert: cert and key":             func(c *Config) { c.URLs[0], c.Cert = "stomps://host", "config.go" },
		"out: the link carries":          func(c *Config) { c.Out = nil },
		"out[0]: give local":             func(c *Config) { c.Out[0] = Mapping{} },
		"out[0].remote: invalid":         func(c *Config) { c.Out[0].Remote = "a#" },
		"out[0]: \"+/#\" cannot be":      func(c *Config) { c.Out[0].Remote = "+/#" },
		"out[1]: an earlier mapping":     func(c *Config) { c.Out = append(c.Out, Mapping{Local: "t/#", Remote: "u/#"}) },
		"in[0].local: invalid queue":     func(c *Config) { c.In = []Mapping{{Local: "queue:link:up", Remote: "a"}} },
		"in[0]: the link also sends ":    func(c *Config) { c.Out[0].Remote, c.In = "queue:q", []Mapping{{Local: "a", Remote: "queue:q"}} },
		"url: the addresses of one":      func(c *Config) { c.URLs = append(c.URLs, "stomp://host") },
		"url: its login cannot":          func(c *Config) { c.URLs[0] = "stomp://me:secret%0A@host" },
		"out[0].selector: invalid":       func(c *Config) { c.Out[0].Selector = "$.a >" },
		"out[0].format: a message":       func(c *Config) { c.Out[0].Format = "{{.Body}}" },
		"in[0].selector: the link would": func(c *Config) { c.In = []Mapping{{Remote: "queue:q", Selector: "a = 1"}} },
		"batch: only a webhook":          func(c *Config) { c.Batch = 2 },
		"batch: write a number":          func(c *Config) { c.URLs[0], c.Batch = "http://host/secret", 10_001 },
		"in: a webhook only sends":       func(c *Config) { c.URLs[0], c.In = "http://host", c.Out },
		"out[0].remote: a webhook":       func(c *Config) { c.URLs[0], c.Out[0].Remote = "http://host", "x" },
		"headers.a: it holds":            func(c *Config) { c.URLs[0], c.Headers = "http://host", map[string]string{"a": "secret\nb: c"} },
		"headers.a b: this is not":       func(c *Config) { c.URLs[0], c.Headers = "http://host", map[string]string{"a b": "secret"} },
		"headers.connection: the":        func(c *Config) { c.URLs[0], c.Headers = "http://host", map[string]string{"connection": "x"} },
		"headers.authorization: give": func(c *Config) {
			c.URLs[0], c.Headers = "http://me:secret@host", map[string]string{"authorization": "x"}
		},
		"alpn: it has no effect":       func(c *Config) { c.ALPN = "mqtt" },
		"ack_timeout: ":                func(c *Config) { c.AckTimeout = time.Millisecond },
		"state_topic: invalid topic":   func(c *Config) { c.StateTopic = "site/#" },
		"state_topic: brokers reserve": func(c *Config) { c.StateTopic = "$SYS/events/link/up" },
		"state_topic: only MQTT has":   func(c *Config) { c.URLs[0], c.StateTopic = "stomp://host", "online" },
		"out[0].qos: write 0 or 1":     func(c *Config) { c.Out[0].QoS = "2" },
		"out[0].qos: only an MQTT":     func(c *Config) { c.URLs[0], c.Out[0].QoS = "stomp://host", "0" },
		"out[0].remote: a shared":      func(c *Config) { c.Out[0].Remote = "$share/g/t/#" },
		"in[0].local: a shared":        func(c *Config) { c.In = []Mapping{{Local: "$share/g/a"}} },
		"in[0].remote: \"$share/g\"":   func(c *Config) { c.In = []Mapping{{Remote: "$share/g"}} },
	} {
		c := Config{Name: "up", URLs: []string{"mqtt://host"}, Out: []Mapping{{Local: "t/#"}}}
		change(&c)
		if err := c.Check(); err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want %s…", err, want)
		}
	}
}

func TestPublicURLHoldsNoLoginAndNoToken(t *testing.T) {
	p, err := Config{Name: "up", URLs: []string{"wss://me:secret@host/mqtt?token=secret"}, In: []Mapping{{Remote: "#"}}}.compile()
	if err != nil || p.endpoints[0].publicURL() != "wss://host/mqtt" || p.endpoints[0].password != "secret" || p.endpoints[0].hostPort() != "host:443" {
		t.Errorf("got %+v, %v", p, err)
	}
}
