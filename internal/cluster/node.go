package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"bridge/internal/clock"
	"bridge/store"
)

const (
	// DefaultPartitions gives each of three nodes one.
	DefaultPartitions = 3
	// MostPartitions bounds the peer connections, of which each pair of partitions has one.
	MostPartitions = 16
)

const warnInterval = 10 * time.Second

// Config says how a node reaches the others: through the NATS server that it
// embeds, or through an existing cluster.
type Config struct {
	Name       string
	Partitions int64

	Listen, Advertise string
	Peers             []string
	Secret            string

	NATS, CA, Credentials string
}

// Options are what a Node is made of.
type Options struct {
	Config
	DataDir    string
	StoreLimit int64 // a partition's share of limits.store, until SetLimit changes it
	Version    string
	Log        *slog.Logger
}

// A Host is the broker on a node.
type Host interface {
	// Serve opens a core on e and calls Connect. Once the core has joined the others, it listens
	// for the epoch's services and calls Announce. It closes all that, and returns, when e is done.
	Serve(e *Epoch) error
	// Admits says why a client that reached some node's listener must not use that service.
	Admits(service string, listener netip.AddrPort) error
	// Fingerprint sums up the configuration that the nodes should have in common.
	Fingerprint() string
	// Certificate adopts the cluster's self-signed certificate, if there is one,
	// and returns the one that the cluster should have, or nil.
	Certificate(shared []byte) ([]byte, error)
	// ApplyStoreLimit gives its partitions what Node.StoreLimit now says.
	ApplyStoreLimit()
	// Reload applies the node's own configuration file.
	Reload(by string) (changed, needsRestart []string, err error)
}

// A Node is one process's part in a cluster.
type Node struct {
	options    Options
	log        *slog.Logger
	run        string // tells this process from any other
	copies     *store.Store
	server     *embedded // nil with an external NATS
	conns      []*nats.Conn
	nc         *nats.Conn // for the leases, and for what the nodes tell each other
	relays     *nats.Conn
	host       Host
	stopping   context.Context
	stop       context.CancelFunc
	failed     chan struct{}
	tasks      sync.WaitGroup
	members    members
	sharing    sharing
	partitions []*localPartition // by partition
	joined     atomic.Bool       // the partitions have their streams and leases
	joinedAt   time.Time
	storeLimit atomic.Int64 // for each partition, as configured
	storeQuota atomic.Int64 // for each partition, in the NATS account's quota; 0 if there is none
	epochs     atomic.Int64
	roundRobin atomic.Uint64 // among the partitions that could serve a client
}

// Open locks the node's folder and connects it to NATS. It waits for no other node.
func Open(o Options) (_ *Node, err error) {
	n := &Node{options: o, log: o.Log, run: rand.Text(), failed: make(chan struct{})}
	n.stopping, n.stop = context.WithCancel(context.Background())
	n.storeLimit.Store(o.StoreLimit)
	for number := range int(o.Partitions) {
		n.partitions = append(n.partitions, &localPartition{node: n, number: number, log: o.Log.With("partition", number)})
	}
	if n.copies, err = store.Open(copyDir(o.DataDir), store.Options{Log: o.Log}); err != nil {
		return nil, err
	}
	err = errors.Join(keepIdentity(o), os.RemoveAll(scratchDir(o.DataDir)))
	if err == nil && o.NATS == "" {
		if n.server, err = startServer(o); err == nil {
			n.tasks.Go(n.watchServer)
			n.tasks.Go(n.keepCachesShort)
		}
	}
	if err == nil {
		err = n.connect()
	}
	if err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

// SetLimit tells the node what the configuration lets each partition grow to.
func (n *Node) SetLimit(limit int64) {
	n.storeLimit.Store(limit)
	n.limitCopies()
}

// Start makes the node stand by for every partition, and serve those whose lease it gets.
func (n *Node) Start(host Host) error {
	n.host = host
	if err := errors.Join(n.subscribeHeartbeats(), n.subscribeReloads()); err != nil {
		return err
	}
	n.tasks.Go(n.sendHeartbeats)
	n.tasks.Go(func() {
		if n.join(n.stopping) != nil {
			return
		}
		n.tasks.Go(n.keepSharing)
		n.tasks.Go(n.keepBalance)
		n.tasks.Go(n.warnOfOutages)
		n.tasks.Go(n.warnOfMismatch)
		if n.server == nil {
			n.tasks.Go(n.followQuota)
		}
		for _, lp := range n.partitions {
			n.tasks.Go(lp.run)
		}
	})
	return nil
}

// join waits until a majority is there, and finds or makes the streams and the leases.
func (n *Node) join(ctx context.Context) error {
	for warned := time.Now().Add(leaseTime - warnInterval); ; {
		err := n.tryJoin(ctx)
		if err == nil {
			n.joinedAt = time.Now()
			n.joined.Store(true)
			n.log.Info("joined the cluster", "node", n.options.Name)
			return nil
		}
		_, permanent := errors.AsType[partitionsError](err)
		if permanent && n.host == nil || !clock.Sleep(ctx, watchInterval) {
			return fmt.Errorf("joining the cluster: %w", err)
		}
		if time.Since(warned) > warnInterval {
			warned = time.Now()
			if permanent {
				n.log.Error("cannot join the cluster", "error", err)
			} else {
				n.log.Warn("waiting for the cluster; it needs three nodes at first, and a majority from then on", "error", err)
			}
		}
	}
}

func (n *Node) tryJoin(ctx context.Context) error {
	js, err := jetstream.New(n.nc)
	if err != nil {
		return err
	}
	if most := n.nc.MaxPayload(); n.nc.IsConnected() && most < 2*partBytes {
		return fmt.Errorf("NATS has a max_payload of %d, and must have %d or more", most, 2*partBytes)
	}
	allowed, err := n.readAllowance(ctx, js)
	if err != nil {
		return err
	}
	// The first stream says how many there are, so a node that is wrong about that makes no other.
	if err := n.partitions[0].findStream(ctx, allowed); err != nil {
		return err
	}
	var finding errgroup.Group
	for _, lp := range n.partitions {
		finding.Go(func() error { return lp.findStream(ctx, allowed) })
		finding.Go(func() error { return lp.findLease(ctx, js, allowed) })
	}
	if err := finding.Wait(); err != nil {
		return err
	}
	return n.readQuota(ctx)
}

// Leave waits for the Host to end its epochs, gives up the leases and ends the relayed connections.
func (n *Node) Leave() {
	n.stop()
	n.tasks.Wait()
	for _, lp := range n.partitions {
		lp.dropSessionUnless(leaseView{})
	}
}

// Close leaves, stops NATS and unlocks the folder. It returns an error if the node has failed.
func (n *Node) Close() (err error) {
	n.Leave()
	select {
	case <-n.failed:
		err = errJetStreamOff
	default:
	}
	n.disconnect()
	if n.server != nil {
		n.server.close()
	}
	for _, lp := range n.partitions {
		if lp.follower != nil {
			err = errors.Join(err, lp.follower.close())
		}
	}
	return errors.Join(err, n.copies.Close())
}
