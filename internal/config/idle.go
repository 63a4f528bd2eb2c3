package config

import (
	"slices"
	"strings"
)

// warnOfIdleKeys tells of keys that are right in themselves, but that others leave with nothing to do.
func (d *decoder) warnOfIdleKeys(c *Config) {
	idle := func(path, why string) {
		if d.given(path) {
			d.warn(d.placeOf(path), path, "has no effect, because %s", why)
		}
	}
	if !c.servesTLS() {
		idle("tls.cert", "no listen address starts with tls://")
		idle("tls.record_size", "no listen address starts with tls://")
		idle("tls.client_ca", "no listen address starts with tls://")
	}
	if c.XMPP.Component.Server == "" && c.XMPP.Component != defaults().XMPP.Component {
		idle("xmpp.component.stanza_size", "xmpp.component.server is not set")
	}
	retry := func(path string, r *Retry) {
		if r != nil && r.Delay == 0 && (r.Factor != nil && *r.Factor != 1 || r.Max != 0) {
			idle(path+".retry", "its delay is none")
		}
	}
	for i, r := range c.Queues {
		retry(indexed("queues", i), r.Retry)
	}
	for i, r := range c.Topics {
		retry(indexed("topics", i), r.Retry)
	}
	for i, u := range c.Users {
		path := indexed("users", i)
		if len(u.JIDs) > 0 && c.XMPP.Component.Server == "" {
			idle(path+".jids", "xmpp.component is not set")
		}
		if u.Admin && u.Password+u.PasswordHash != "" && strings.Contains(u.Name, ":") {
			d.warn(d.placeOf(path), path+".name", "cannot log in to the admin listener, because HTTP Basic ends a name at a colon")
		}
	}
}

// servesTLS counts a plain XMPP listener, which offers STARTTLS.
func (c *Config) servesTLS() bool {
	return len(c.XMPP.Listen) > 0 || c.ListensOnTLS()
}

// ListensOnTLS reports whether some address starts with tls://.
func (c *Config) ListensOnTLS() bool {
	return slices.ContainsFunc(c.Listeners(), func(l Listener) bool {
		return slices.ContainsFunc(*l.Endpoints, func(e Endpoint) bool { return e.TLS })
	})
}
