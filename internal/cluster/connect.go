package cluster

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
)

// connect gives the leases, the relays and each stream a connection of their own. A server takes a connection's
// requests in turn, so on a shared one a long read or a large commit would cost the node its leases.
func (n *Node) connect() error {
	if n.server == nil {
		n.log.Info("a confirmation means synced only if every NATS server has sync_interval: always, which a client cannot check")
	}
	// All try the servers in one order, so that a server which is cut off from its peers takes few nodes with it.
	urls := strings.Split(n.options.NATS, ",")
	rand.Shuffle(len(urls), func(i, j int) { urls[i], urls[j] = urls[j], urls[i] })
	options := append(connectOptions(n.options, n.server), nats.DontRandomize())
	for range 2 + len(n.partitions) {
		nc, err := nats.Connect(strings.Join(urls, ","), options...)
		if err != nil {
			return fmt.Errorf("connecting to NATS: %w", err)
		}
		n.conns = append(n.conns, nc)
	}
	n.nc, n.relays = n.conns[0], n.conns[1]
	for i, lp := range n.partitions {
		lp.nc = n.conns[2+i]
	}
	return nil
}

func (n *Node) disconnect() {
	var closing sync.WaitGroup
	for _, nc := range n.conns {
		closing.Go(func() {
			_ = nc.FlushTimeout(requestTimeout) // the last frames are a courtesy
			nc.Close()
		})
	}
	closing.Wait()
}

// connectOptions are for connections that are made again for as long as it takes.
func connectOptions(o Options, server *embedded) []nats.Option {
	var warned atomic.Int64
	warn := func(_ *nats.Conn, err error) {
		if now := time.Now().UnixNano(); err != nil && now-warned.Load() > int64(warnInterval) {
			warned.Store(now)
			o.Log.Warn("trouble with the connection to NATS", "error", err)
		}
	}
	options := []nats.Option{
		nats.Name("bridge " + o.Name), nats.RetryOnFailedConnect(true), nats.IgnoreAuthErrorAbort(),
		nats.MaxReconnects(-1), nats.ReconnectWait(renewInterval),
		nats.ReconnectBufSize(-1), // whoever sends must learn of a loss
		nats.DisconnectErrHandler(warn), nats.ReconnectErrHandler(warn),
		nats.ErrorHandler(func(nc *nats.Conn, _ *nats.Subscription, err error) { warn(nc, err) }),
	}
	if server != nil {
		options = append(options, nats.InProcessServer(server))
	} else {
		options = append(options, nats.PingInterval(time.Second), nats.MaxPingsOutstanding(3), nats.FlusherTimeout(leaseTime))
	}
	if o.CA != "" {
		options = append(options, nats.RootCAs(o.CA))
	}
	if o.Credentials != "" {
		options = append(options, nats.UserCredentials(o.Credentials))
	}
	return options
}
