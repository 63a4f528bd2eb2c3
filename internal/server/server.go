// Package server wires the parts of the broker together. It owns the listeners,
// the reload, and the life of each partition with its core and its adapters.
// A single node has one partition for life. A node of a cluster opens and
// closes partitions as it gains and loses them.
//
// All that it knows of a protocol is one row in adapters.go.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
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
	"bridge/internal/transport/poll"
	"bridge/internal/version"
	"bridge/store"
)

// Options say where a server finds its configuration. bridge.Options converts to them.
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

// A Server is a running broker with its listeners, or one node of a cluster.
type Server struct {
	options Options
	log     *slog.Logger
	level   slog.LevelVar

	config                    atomic.Pointer[config.Config] // what is in effect
	auth                      *auth.Authenticator
	tls                       atomic.Pointer[tlsSettings]
	certified                 certified
	proxies                   transport.Proxies
	connections               transport.Quota
	httpOrigins, adminOrigins transport.Origins
	listeners                 listeners
	poller                    *poll.Poller // nil in a cluster, and where the system has none

	store   *store.Store  // of a single node
	node    *cluster.Node // or this
	temp    *store.Store
	primary atomic.Pointer[partition] // nil unless the node owns primaryPartition

	opened   closers
	stopping context.Context
	stop     context.CancelFunc
	close    func() error
	watching sync.WaitGroup // the certificate's files

	mu                sync.Mutex // held through a reload, so that neither Close nor a partition's start overtakes one
	partitions        []*partition
	subscriptions     []subscription
	sharedCertificate []byte // the cluster's self-signed one, as it was when last loaded
}

// closers closes each part that was opened, last to first.
type closers []func() error

func (c closers) close() error {
	var err error
	for _, closePart := range slices.Backward(c) {
		err = errors.Join(err, closePart())
	}
	return err
}

// New reads the configuration, and opens nothing yet.
func New(o Options) (*Server, error) {
	c, err := o.load()
	if err != nil {
		return nil, err
	}
	policy, err := c.Policy()
	if err != nil {
		return nil, err
	}
	s := &Server{options: o, log: o.Log}
	if s.log == nil {
		s.log = newLogger(c.Log.Format, &s.level)
	}
	s.auth = auth.New(policy, s.log)
	s.level.Set(logLevel(c.Log.Level))
	s.config.Store(c)
	return s, nil
}

// Start recovers the data folder and returns once every listener serves. After an error, the server needs no Close.
// A node of a cluster does not wait for the others.
func (s *Server) Start() error {
	c := s.config.Load()
	s.stopping, s.stop = context.WithCancel(context.Background())
	s.close = sync.OnceValue(s.shutDown)

	// The ports come first: a start that cannot have them must not touch the data.
	for _, step := range []func(*config.Config) error{s.listen, s.openStore, s.openTemp, s.configure, s.serve} {
		if err := step(c); err != nil {
			s.listeners.stopAccepting()
			return errors.Join(err, s.opened.close())
		}
	}
	s.watching.Go(s.watchCertificate)
	s.log.Info("started", "version", version.String(), "config", s.options.File, "data_dir", c.DataDir, "open", c.Open())
	return nil
}

// openStore takes the lock that guards the whole folder, so it comes before temp is emptied.
func (s *Server) openStore(c *config.Config) (err error) {
	if err := checkDataDir(c); err != nil {
		return err
	}
	if c.Clustered() {
		if s.node, err = cluster.Open(c.ClusterOptions(s.log)); err != nil {
			return err
		}
		s.opened = append(s.opened, s.node.Close)
		return nil
	}
	if s.store, err = store.Open(config.StoreDir(c.DataDir), store.Options{Limit: c.Limits.Store, LogMemory: cmp.Or(c.Limits.Memory, math.MaxInt64) / 64, Log: s.log}); err != nil {
		return err
	}
	s.opened = append(s.opened, s.store.Close)
	return nil
}

// checkDataDir refuses to start beside data that would not be served.
func checkDataDir(c *config.Config) error {
	exists := func(path string) bool {
		_, err := os.Lstat(path)
		return err == nil
	}
	single, clustered := config.StoreDir(c.DataDir), cluster.Dir(c.DataDir)
	switch {
	case c.Clustered() && exists(filepath.Join(single, store.FileName)):
		return fmt.Errorf("%s holds a single node's data, which a cluster would not serve; "+
			"load it with 'cluster import %s', or move it away", single, c.DataDir)
	case !c.Clustered() && exists(clustered):
		return fmt.Errorf("%s belongs to a node of a cluster, and the configuration has no cluster block; "+
			"add that, or restore a backup of the cluster and move the folder away", clustered)
	}
	return nil
}

func (s *Server) openTemp(c *config.Config) (err error) {
	s.temp, err = store.Open(filepath.Join(c.DataDir, "temp"), store.Options{Limit: c.Settings().Limits.Temp, Scratch: true, Log: s.log})
	if err == nil {
		s.opened = append(s.opened, s.temp.Close)
	}
	return err
}

// serve gives a single node its one partition, for life.
func (s *Server) serve(c *config.Config) error {
	if s.node != nil {
		return s.serveCluster()
	}
	if err := s.openPoller(); err != nil {
		return err
	}
	p, err := s.openPartition(c, core.Options{Store: s.store})
	if err != nil {
		return err
	}
	if err := p.openAdapters(c); err != nil {
		return errors.Join(err, p.opened.close())
	}
	p.backup = func(_ context.Context, w io.Writer, size func(int64)) error { return s.store.Backup(w, size) }
	s.partitions = []*partition{p}
	s.primary.Store(p)
	p.serve(s.listeners)
	return nil
}

func (s *Server) openPoller() (err error) {
	s.poller, err = poll.New()
	if errors.Is(err, errors.ErrUnsupported) {
		return nil // then each connection has a goroutine
	} else if err == nil {
		s.opened = append(s.opened, s.poller.Close)
	}
	return err
}

// Core returns the core of the primary partition, or nil unless this node owns that.
func (s *Server) Core() *core.Broker {
	if p := s.primary.Load(); p != nil {
		return p.core
	}
	return nil
}

// Failed returns a channel that is closed when the store, or a cluster node's own NATS, has failed.
func (s *Server) Failed() <-chan struct{} {
	if s.node != nil {
		return s.node.Failed()
	}
	return s.Core().Failed()
}

// MemoryLimit returns limits.memory as it is now, for all partitions together. Zero is no limit.
func (s *Server) MemoryLimit() int64 { return s.config.Load().Limits.Memory }

// Close says goodbye to the clients, syncs the store and gives up the ports and
// the data folder. It returns an error if the store has failed.
func (s *Server) Close() error { return s.close() }

func (s *Server) shutDown() (err error) {
	s.log.Info("stopping")
	s.stop()
	s.listeners.stopAccepting()
	s.auth.Close()
	s.watching.Wait()
	if s.node != nil {
		s.node.Leave()
		s.listeners.awaitHandlers()
	} else {
		err = s.primary.Load().close()
	}
	s.mu.Lock() // only now, since a reload may have been waiting for a partition
	defer s.mu.Unlock()
	err = errors.Join(err, s.opened.close())
	if err == nil {
		s.log.Info("stopped")
	}
	return err
}
