package server

import (
	"net"
	"net/http"

	"bridge/amqp"
	"bridge/core"
	"bridge/internal/config"
	"bridge/internal/feed"
	"bridge/internal/version"
	"bridge/mqtt"
	"bridge/stomp"
	"bridge/xmpp"
)

// adapters has a row for each protocol, in the order in which they open.
var adapters = []adapter{
	{name: "mqtt", open: opener(mqtt.NewServer, mqttOptions), everyPartition: true, session: mqtt.Session, subprotocols: []string{"mqtt", "mqttv3.1"}},
	{name: "stomp", open: opener(stomp.NewServer, stompOptions), everyPartition: true, subprotocols: []string{"v12.stomp", "v11.stomp", "v10.stomp"}, textFrames: true},
	{name: "amqp", open: opener(amqp.NewServer, amqpOptions), everyPartition: true},
	{name: "xmpp", open: openXMPP, subprotocols: []string{"xmpp"}, textFrames: true},
	{name: "http", open: openHTTP},
}

// An adapter is all that the wiring knows of a protocol.
type adapter struct {
	// name is the section of the configuration that has its listeners, and the path of its WebSocket.
	name string
	open openFunc

	// everyPartition is false if all its clients must meet in the primary partition.
	everyPartition bool
	// session, if set, reads the name of a client's backlog from its first bytes,
	// so that a cluster can forward the client to the partition that has the backlog.
	session func(first []byte) (backlog string, known bool)

	subprotocols []string // of its WebSocket, the preferred one first; with none it has no WebSocket
	textFrames   bool     // whether its WebSocket sends what is UTF-8 as text
}

// An openFunc starts an adapter on a partition's core.
type openFunc func(*partition, *config.Config) (instance, error)

// An instance is an adapter that is open on one partition. It has one of serveConn, startConn and handler.
type instance struct {
	serveConn      func(net.Conn)
	startConn      func(_ net.Conn, ended func()) // is serveConn for an adapter whose idle connections need no goroutine
	handler        http.Handler
	serveWebSocket func(net.Conn)             // for an adapter with subprotocols
	configure      func(*config.Config) error // nil if a reload changes nothing of it
	close          func() error
}

type runningAdapter struct {
	adapter
	instance
}

// adapterNamed returns the zero adapter for a listener that has none.
func adapterNamed(name string) adapter {
	for _, a := range adapters {
		if a.name == name {
			return a
		}
	}
	return adapter{}
}

// adapter is adapterNamed among those that run in p.
func (p *partition) adapter(name string) runningAdapter {
	for _, a := range p.adapters {
		if a.name == name {
			return a
		}
	}
	return runningAdapter{}
}

// A socketServer serves a protocol on any connection, and takes all of its options again at a reload.
type socketServer[O any] interface {
	ServeConn(conn net.Conn)
	StartConn(conn net.Conn, ended func())
	Configure(options O)
	Close() error
}

// opener returns the open function of an adapter that is a socketServer.
func opener[O any, S socketServer[O]](newServer func(*core.Broker, O) (S, error), options func(*partition, *config.Config) O) openFunc {
	return func(p *partition, c *config.Config) (instance, error) {
		server, err := newServer(p.core, options(p, c))
		if err != nil {
			return instance{}, err
		}
		configure := func(c *config.Config) error {
			server.Configure(options(p, c))
			return nil
		}
		return instance{startConn: server.StartConn, serveWebSocket: server.ServeConn, configure: configure, close: server.Close}, nil
	}
}

func mqttOptions(p *partition, c *config.Config) mqtt.Options {
	return mqtt.Options{
		Auth: p.users, Log: p.server.log, Version: version.String(),
		MaxKeepAlive: c.MQTT.MaxKeepAlive, SessionExpiry: c.MQTT.SessionExpiry, SysInterval: c.MQTT.SysInterval,
		ReceiveMaximum: uint16(c.MQTT.ReceiveMaximum), MaxInflight: uint16(c.MQTT.MaxInflight),
	}
}

func stompOptions(p *partition, c *config.Config) stomp.Options {
	return stomp.Options{Auth: p.users, Log: p.server.log, Version: version.String(), NackDead: c.STOMP.Nack == "dead", VirtualHosts: c.AMQP.VirtualHosts}
}

func amqpOptions(p *partition, c *config.Config) amqp.Options {
	return amqp.Options{Auth: p.users, Log: p.server.log, Version: version.String(), VirtualHosts: c.AMQP.VirtualHosts}
}

func openXMPP(p *partition, c *config.Config) (instance, error) {
	s := p.server
	server, err := xmpp.NewServer(p.core, xmpp.Options{
		Auth: p.users, Users: p.users, Log: s.log, Version: version.String(), TLS: s.serverTLS(), RecordSize: s.recordSize,
		Domain: c.XMPP.Domain, PubSubDomain: c.XMPP.PubSubDomain, RoomsDomain: c.XMPP.RoomsDomain,
		Component: xmpp.Component(c.XMPP.Component), Settings: c.XMPPSettings(),
	})
	if err != nil {
		return instance{}, err
	}
	p.components = server.Components
	configure := func(c *config.Config) error { return server.Configure(c.XMPPSettings()) }
	return instance{serveConn: server.ServeConn, serveWebSocket: server.ServeWebSocket, configure: configure, close: server.Close}, nil
}

func openHTTP(p *partition, _ *config.Config) (instance, error) {
	handler := feed.NewHandler(p.core, feed.Options{Auth: p.users, Log: p.server.log})
	return instance{handler: handler, close: handler.Close}, nil
}
