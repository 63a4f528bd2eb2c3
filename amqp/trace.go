package amqp

import (
	"cmp"

	"bridge/amqp/internal/codec"
	"bridge/core"
)

// info describes the client. Before its login, the names are those that it claims.
func (c *connection) info() core.ClientInfo {
	remote := c.conn.RemoteAddr().String()
	return core.ClientInfo{
		Protocol: "amqp", Name: cmp.Or(c.name, remote), Identity: c.user, Remote: remote,
		SharesBodies: true, StableName: cmp.Or(c.name, c.user.Name), Describe: codec.DescribeAll,
	}
}

// traceRead describes a frame that the client has sent. The payload of a body frame may be nil.
func (c *connection) traceRead(prefix codec.Prefix, payload []byte) {
	if c.client.Traced() {
		c.client.Trace(core.FromClient, codec.Describe(prefix, payload))
	}
}

// traceLogin describes a method of the handshake that the client has sent.
func (c *connection) traceLogin(payload []byte) {
	if b := c.server.broker; b.Reporter().Tracing() {
		b.Reporter().Trace(c.info(), core.FromClient, codec.Describe(codec.Prefix{Type: codec.MethodFrame}, payload))
	}
}

// writeDirectly writes a frame while the connection has no writer: before the login has ended, or after the client is closed.
func (c *connection) writeDirectly(frame []byte) error {
	if b := c.server.broker; b.Reporter().Tracing() {
		for _, text := range codec.DescribeAll(frame) {
			b.Reporter().Trace(c.info(), core.ToClient, text)
		}
	}
	_, err := c.conn.Write(frame)
	return err
}
