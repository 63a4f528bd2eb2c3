package stomp

import (
	"fmt"
	"slices"

	"bridge/core"
)

// This file keeps a client within the virtual host that its CONNECT names. A client of
// the default host uses the core's names as they are, like those of MQTT, XMPP and HTTP.

// chooseHost passes over a host that is not listed, because most clients send the name of the machine.
func (c *connection) chooseHost(host string) {
	if slices.Contains(c.server.options.Load().VirtualHosts, host) {
		c.host, c.namespace = host, core.NamespaceOf(host)
	}
}

// reviewHost ends the connection if its host is no longer listed. It may be called from any goroutine.
func (c *connection) reviewHost(listed []string) {
	c.loginMu.Lock()
	defer c.loginMu.Unlock()
	if c.client != nil && c.host != "" && !slices.Contains(listed, c.host) {
		c.client.Evict(fmt.Errorf("%w: amqp.vhosts no longer lists the virtual host %.80q", core.ErrDenied, c.host))
	}
}

// enter returns the core's address for one that the client has written. A temporary topic is the same in every host.
func (c *connection) enter(a core.Address) core.Address {
	if c.namespace == "" || a.IsZero() || !a.Queue && a.IsReplyAddress() {
		return a
	}
	return c.namespace.Enter(a)
}

// leave reverses enter.
func (c *connection) leave(a core.Address) core.Address {
	if c.namespace != "" {
		a, _ = c.namespace.Leave(a)
	}
	return a
}

// shown returns m, or a copy with the client's name for its reply address.
func (c *connection) shown(m *core.Message) *core.Message {
	if c.namespace == "" || m.ReplyTo.IsZero() {
		return m
	}
	m = m.Copy()
	m.ReplyTo = c.leave(m.ReplyTo)
	return m
}

// backlogNamed returns the full name of a backlog, which has its virtual host behind its prefix.
func (c *connection) backlogNamed(local string) string {
	return backlogPrefix + c.namespace.Name(local)
}
