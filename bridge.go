// Package bridge runs a broker in a Go program's own process.
package bridge

import (
	"context"
	"log/slog"

	"bridge/core"
	"bridge/internal/server"
)

// Options say where a broker finds its configuration. With neither File nor
// YAML it runs on the defaults. BRIDGE_ variables override either.
type Options struct {
	File string       // the path of a configuration file
	YAML string       // or what one would hold
	Log  *slog.Logger // nil logs to standard error, as the configuration says
}

// A Broker is a running broker with its listeners, or one node of a cluster.
type Broker struct{ server *server.Server }

// Start recovers the data folder and returns once every listener serves.
// A node of a cluster does not wait for the others.
func Start(o Options) (*Broker, error) {
	s, err := server.New(server.Options(o))
	if err != nil {
		return nil, err
	}
	if err := s.Start(); err != nil {
		return nil, err
	}
	return &Broker{s}, nil
}

// Addrs returns the bound addresses of a listener, such as mqtt or admin,
// each as HOST:PORT or tls://HOST:PORT.
func (b *Broker) Addrs(listener string) []string { return b.server.Addrs(listener) }

// Publish sends m, which must not be used again. It waits while a limit blocks
// it and, if m has a Guarantee, until m is safe. It needs no permission.
// In a cluster it fails with core.ErrFenced unless this node owns partition 0.
func (b *Broker) Publish(ctx context.Context, m *core.Message) error { return b.server.Publish(ctx, m) }

// Subscribe calls handle for each message of a topic filter or a queue, one at
// a time, until ctx ends or the broker closes. It returns once it is subscribed.
// A message leaves its queue when handle has returned; handle must not change it.
// A panic in handle is logged, and counts as a nack if the message came from a queue.
// If an operator deletes the queue or disconnects the subscriber, it subscribes again.
// In a cluster the subscription holds whenever this node owns partition 0.
func (b *Broker) Subscribe(ctx context.Context, from core.Address, handle func(*core.Message)) error {
	return b.server.Subscribe(ctx, from, handle)
}

// Core returns the routing core, for all that Publish and Subscribe do not offer. In a cluster
// it is that of partition 0: nil unless this node owns that, and a new one each time that it comes to.
func (b *Broker) Core() *core.Broker { return b.server.Core() }

// Reload reads the configuration again and applies it whole or, with an error,
// not at all. It returns the keys that changed, and those whose change waits
// for a restart. The log names by as the one who asked. In a cluster it reloads this node alone.
func (b *Broker) Reload(by string) (changed, needsRestart []string, err error) {
	return b.server.Reload(by)
}

// Failed returns a channel that is closed when the store has failed; close the
// Broker then. In a cluster that is the node's own NATS: a partition that fails is only given up.
func (b *Broker) Failed() <-chan struct{} { return b.server.Failed() }

// MemoryLimit returns limits.memory as it is now, for all partitions together. Zero is no limit.
func (b *Broker) MemoryLimit() int64 { return b.server.MemoryLimit() }

// Close says goodbye to the clients, syncs the store and gives up the ports and
// the data folder. It returns an error if the store has failed.
func (b *Broker) Close() error { return b.server.Close() }
