// Package bridge wires the parts of the broker together. A Go program can use
// it to run a broker in its own process.
package bridge

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"bridge/core"
	"bridge/internal/auth"
	"bridge/internal/cluster"
	"bridge/internal/config"
	"bridge/internal/transport"
	"bridge/internal/version"
	"bridge/store"
)

// Options say where a broker finds its configuration. With neither File nor
// YAML it runs on the defaults. BRIDGE_ variables override either.
type Options struct {
	File string       // the path of a configuration file
	YAML string       // or what one would hold
	Log  *slog.Logger // nil logs to standard error, as the configuration says
}

func (o Options) load() (*config.Config, error) {
	switch {
	case o.YAML == "":
		return config.Load(o.File, os.Environ())
	case o.File == "":
		return config.Parse("YAML", []byte(o.YAML), os.Environ())
	default:
		return nil, errors.New("give a File or YAML, not both")
	}
}

// A Broker is a running broker with its listeners, or one node of a cluster.
type Broker struct {
	options Options
	log     *slog.Logger
	level   slog.LevelVar

	config                    atomic.Pointer[config.Config] // what is in effect
	gate                      *auth.Gate
	tls                       atomic.Pointer[tls.Config]
	connections               transport.Quota
	httpOrigins, adminOrigins transport.Origins
	listeners                 listeners

	store *store.Store  // of a single node
	node  *cluster.Node // or this
	temp  *store.Store
	hub   atomic.Pointer[term] // nil unless the node owns that partition

	opened   parts
	stopping context.Context
	stop     context.CancelFunc
	close    func() error

	mu            sync.Mutex // held through a reload, so that neither Close nor a term's start overtakes one
	terms         []*term
	subscriptions []subscription
}

// parts closes each part that was opened, last to first.
type parts []func() error

func (p parts) close() error {
	var err error
	for _, closePart := range slices.Backward(p) {
		err = errors.Join(err, closePart())
	}
	return err
}

// Start recovers the data folder and returns once every listener serves.
// A node of a cluster does not wait for the others.
func Start(o Options) (*Broker, error) {
	c, err := o.load()
	if err != nil {
		return nil, err
	}
	policy, err := c.Policy()
	if err != nil {
		return nil, err
	}
	b := &Broker{options: o, log: o.Log, gate: auth.NewGate(policy)}
	if b.log == nil {
		b.log = newLogger(c.Log.Format, &b.level)
	}
	b.level.Set(logLevel(c.Log.Level))
	b.config.Store(c)
	b.stopping, b.stop = context.WithCancel(context.Background())
	b.close = sync.OnceValue(b.shutDown)

	// The ports come first: a start that cannot have them must not touch the data.
	for _, step := range []func(*config.Config) error{b.listen, b.openStore, b.openTemp, b.configure, b.serve} {
		if err := step(c); err != nil {
			b.listeners.stopAccepting()
			return nil, errors.Join(err, b.opened.close())
		}
	}
	b.log.Info("started", "version", version.String(), "config", o.File, "data_dir", c.DataDir, "open", c.Open())
	return b, nil
}

// openStore takes the lock that guards the whole folder, so it comes before temp is emptied.
func (b *Broker) openStore(c *config.Config) (err error) {
	if err := checkDataDir(c); err != nil {
		return err
	}
	if c.Clustered() {
		if b.node, err = cluster.Open(c.ClusterOptions(b.log)); err == nil {
			b.opened = append(b.opened, b.node.Close)
		}
	} else if b.store, err = store.Open(config.StoreDir(c.DataDir), store.Options{Limit: c.Limits.Store, Log: b.log}); err == nil {
		b.opened = append(b.opened, b.store.Close)
	}
	return err
}

func (b *Broker) openTemp(c *config.Config) (err error) {
	b.temp, err = store.Open(filepath.Join(c.DataDir, "temp"), store.Options{Limit: c.Settings().Limits.Temp, Scratch: true, Log: b.log})
	if err == nil {
		b.opened = append(b.opened, b.temp.Close)
	}
	return err
}

// serve gives a single node its one term, for life.
func (b *Broker) serve(c *config.Config) error {
	if b.node != nil {
		return b.serveCluster()
	}
	t, err := b.openTerm(c, core.Options{Store: b.store})
	if err != nil {
		return err
	}
	if err := t.openAdapters(c); err != nil {
		return errors.Join(err, t.opened.close())
	}
	t.backup = func(_ context.Context, w io.Writer, size func(int64)) error { return b.store.Backup(w, size) }
	b.terms = []*term{t}
	b.hub.Store(t)
	t.serve(b.listeners)
	return nil
}

// Core returns the routing core, for all that Publish and Subscribe do not offer. In a cluster
// it is that of partition 0: nil unless this node owns that, and a new one each time that it comes to.
func (b *Broker) Core() *core.Broker {
	if t := b.hub.Load(); t != nil {
		return t.core
	}
	return nil
}

// Failed returns a channel that is closed when the store has failed; close the
// Broker then. In a cluster that is the node's own NATS: a partition that fails is only given up.
func (b *Broker) Failed() <-chan struct{} {
	if b.node != nil {
		return b.node.Failed()
	}
	return b.Core().Failed()
}

// MemoryLimit returns limits.memory as it is now, for all partitions together. Zero is no limit.
func (b *Broker) MemoryLimit() int64 { return b.config.Load().Limits.Memory }

// Close says goodbye to the clients, syncs the store and gives up the ports and
// the data folder. It returns an error if the store has failed.
func (b *Broker) Close() error { return b.close() }

func (b *Broker) shutDown() (err error) {
	b.log.Info("stopping")
	b.stop()
	b.listeners.stopAccepting()
	b.gate.Close()
	if b.node != nil {
		b.node.Leave()
		b.listeners.awaitHandlers()
	} else {
		err = b.hub.Load().close()
	}
	b.mu.Lock() // only now, since a reload may have been waiting for a partition
	defer b.mu.Unlock()
	if err = errors.Join(err, b.opened.close()); err == nil {
		b.log.Info("stopped")
	}
	return err
}
