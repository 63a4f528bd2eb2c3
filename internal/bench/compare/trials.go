//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"bridge/internal/bench"
)

// A trial is one load, and the peers that it is compared on.
type trial struct {
	name               string
	publish, subscribe route // no subscribe: the same
	load               bench.Load
	unit               unit
	peers              []string
}

// A route is a kind of destination. Each server knows its URL for it.
type route string

const (
	mqttTopic   route = "mqtt"
	mqttOverTLS route = "mqtt over tls"
	stompTopic  route = "topic"
	stompQueue  route = "queue"
	amqpTopic   route = "amqp topic"
	amqpQueue   route = "amqp queue"
	xmppNode    route = "pubsub"
	xmppRoom    route = "room"
)

// A unit is what is read off a result.
type unit uint8

const (
	perSecond unit = iota
	p99Milliseconds
	kilobytesPerConnection
	cpuMicroseconds // of the server, for each delivery
)

func (u unit) of(r bench.Result) float64 {
	switch u {
	case p99Milliseconds:
		return r.Latency.P99.Seconds() * 1000
	case kilobytesPerConnection:
		return float64(r.ServerGrowth) / float64(r.Connections) / 1024
	case cpuMicroseconds:
		return r.ServerCPU.Seconds() * 1e6 / float64(max(r.Delivered, 1))
	default:
		return r.PerSecond
	}
}

var (
	fleetPeers = []string{"Mosquitto"}
	amqpPeers  = []string{"RabbitMQ"}
	mqttPeers  = []string{"Mosquitto", "NATS"}
	stompPeers = []string{"ActiveMQ", "RabbitMQ"}
	xmppPeers  = []string{"Prosody", "ejabberd"}
)

// A fleet is many connections that send one message at a time.
var (
	storedFleet   = bench.Load{Streams: 1000, Window: 1, Durable: true, Size: 256}
	cleanFleet    = bench.Load{Streams: 1000, Window: 1, Size: 256}
	gatheredFleet = bench.Load{Publishers: 2000, Window: 1, Ahead: 10_000, Durable: true, Size: 256}
	idleFleet     = bench.Load{Streams: 10_000, Publishers: -1}
)

var (
	pipelined      = bench.Load{Publishers: 16, Subscribers: 4, Compete: true, Window: 256, Ahead: 10_000, Durable: true, Size: 256}
	waitingSenders = bench.Load{Publishers: 16, Subscribers: 4, Compete: true, Window: 1, Durable: true, Size: 256}
)

// In a trial's load, a count that is left out is DefaultLoad's, and -1 publishers are none.
var trials = []trial{
	{name: "Fleet, stored sessions", publish: mqttTopic, peers: fleetPeers, unit: cpuMicroseconds, load: storedFleet},
	{name: "Fleet, clean sessions", publish: mqttTopic, peers: fleetPeers, unit: cpuMicroseconds, load: cleanFleet},
	{name: "Fleet into one session", publish: mqttTopic, peers: fleetPeers, unit: cpuMicroseconds, load: gatheredFleet},
	{name: "Fleet, stored sessions, TLS", publish: mqttOverTLS, peers: fleetPeers, unit: cpuMicroseconds, load: storedFleet},
	{name: "Fleet, clean sessions, TLS", publish: mqttOverTLS, peers: fleetPeers, unit: cpuMicroseconds, load: cleanFleet},
	{name: "Fleet into one session, TLS", publish: mqttOverTLS, peers: fleetPeers, unit: cpuMicroseconds, load: gatheredFleet},
	{name: "Idle MQTT connection", publish: mqttTopic, peers: fleetPeers, unit: kilobytesPerConnection, load: idleFleet},
	{name: "Idle MQTT connection, TLS", publish: mqttOverTLS, peers: fleetPeers, unit: kilobytesPerConnection, load: idleFleet},
	{name: "MQTT QoS 0 pairs", publish: mqttTopic, peers: mqttPeers, load: bench.Load{Streams: 8}},
	{name: "MQTT QoS 0 fan-out", publish: mqttTopic, peers: mqttPeers, load: bench.Load{Subscribers: 100, Ahead: 200}},
	{name: "MQTT QoS 1 pairs", publish: mqttTopic, peers: []string{"Mosquitto"}, load: bench.Load{Streams: 8, Window: 16}},
	{
		name: "MQTT stored sessions", publish: mqttTopic, peers: []string{"Mosquitto", "NATS", "RabbitMQ"},
		load: bench.Load{Streams: 16, Window: 16, Durable: true, Size: 256},
	},
	{name: "STOMP topic pairs", publish: stompTopic, peers: stompPeers, load: bench.Load{Streams: 8}},
	{name: "STOMP queue, pipelined", publish: stompQueue, peers: stompPeers, load: pipelined},
	{name: "STOMP queue, 16 waiting senders", publish: stompQueue, peers: stompPeers, load: waitingSenders},
	{
		name: "STOMP queue, one waiting sender", publish: stompQueue, peers: stompPeers,
		load: bench.Load{Compete: true, Window: 1, Durable: true, Size: 256},
	},
	{name: "AMQP topic pairs", publish: amqpTopic, peers: amqpPeers, load: bench.Load{Streams: 8}},
	{name: "AMQP queue, pipelined", publish: amqpQueue, peers: amqpPeers, load: pipelined},
	{name: "AMQP queue, 16 waiting senders", publish: amqpQueue, peers: amqpPeers, load: waitingSenders},
	{name: "XMPP node, 50 followers", publish: xmppNode, peers: xmppPeers, load: bench.Load{Subscribers: 50, Ahead: 50}},
	{name: "XMPP room, 50 occupants", publish: xmppRoom, peers: xmppPeers, load: bench.Load{Subscribers: 50, Ahead: 50}},
	{name: "MQTT to STOMP", publish: mqttTopic, subscribe: stompTopic, peers: []string{"RabbitMQ"}, load: bench.Load{Streams: 8}},
	{name: "MQTT latency, p99", publish: mqttTopic, peers: mqttPeers, unit: p99Milliseconds, load: bench.Load{Streams: 10, Rate: 500}},
}

// on returns t's load for a server that runs.
func (t trial) on(i *instance, length time.Duration) (bench.Load, error) {
	l, usual := t.load, bench.DefaultLoad()
	l.Streams, l.Subscribers = cmp.Or(l.Streams, usual.Streams), cmp.Or(l.Subscribers, usual.Subscribers)
	l.Publishers = max(cmp.Or(l.Publishers, usual.Publishers), 0)
	l.Size, l.Ahead = cmp.Or(l.Size, usual.Size), cmp.Or(l.Ahead, usual.Ahead)
	l.Duration, l.Patience, l.PID = length, 15*time.Second, i.pid()
	if t.publish == mqttOverTLS {
		l.TLS = i.trust
	}
	var publishErr, subscribeErr error
	l.Publish, publishErr = bench.ParseTarget(i.url(t.publish))
	l.Subscribe, subscribeErr = bench.ParseTarget(i.url(cmp.Or(t.subscribe, t.publish)))
	return l, errors.Join(publishErr, subscribeErr)
}

// measure runs a trial on a server that is started for it, while no other runs.
func measure(ctx context.Context, o options, t trial, s server) figure {
	f := figure{server: s.name, unsynced: t.load.Durable && !s.syncs}
	// Memory that one run has freed would serve the next, so that trial starts anew each time, and cold.
	starts, runs, warmUp := 1, o.runs, o.warmUp/10
	if t.unit == kilobytesPerConnection {
		starts, runs, warmUp = o.runs, 1, 0
	} else if s.compiles {
		warmUp = o.warmUp
	}
	for ; starts > 0 && f.err == nil; starts-- {
		f.err = s.with(ctx, o.dir, t, func(i *instance) error {
			if warmUp > 0 {
				if _, err := t.run(ctx, i, warmUp); err != nil {
					return fmt.Errorf("warming up: %w", err)
				}
			}
			for range runs {
				value, err := t.run(ctx, i, o.length)
				if err != nil {
					return err
				}
				f.values = append(f.values, value)
			}
			return nil
		})
	}
	return f
}

func (t trial) run(ctx context.Context, i *instance, length time.Duration) (float64, error) {
	load, err := t.on(i, length)
	if err != nil {
		return 0, err
	}
	result, err := bench.Run(ctx, load, func(bench.Progress) {})
	return t.unit.of(result), cmp.Or(err, result.Fault())
}
