package core

import (
	"context"
	"strconv"
	"strings"

	"bridge/core/event"
	"bridge/core/internal/interest"
	"bridge/core/internal/partset"
	"bridge/internal/binenc"
)

// This file has the cluster's answers as a topology, but for those that have a file of their own.

// destinationCluster is the cluster's part of a destination.
type destinationCluster struct {
	others     interest.Partitions // in its topic
	partitions partset.Set         // those that have a part in a publish, routes aside
	elsewhere  bool                // some of them are others
	splits     bool                // each publish must be split by partition
	direct     bool                // this partition's part only has to fill send queues
	oneWay     bool                // so do the others' parts
}

func (cl *cluster) extend(dest *destination) {
	a := dest.address
	var partitions partset.Set
	var others interest.Partitions
	switch {
	case a.Queue:
		partitions = partset.Only(cl.home(a.Name))
	case partitionLocal(a.Name):
		if cl.partition != primary {
			dest.routes, dest.exchanges = nil, nil // or each partition would route its copy of the figures
		}
	default:
		others = cl.interests.In(a.Name)
		partitions = others.Any
		dest.consumed = dest.consumed || others.Active != 0
		if dest.keepsHistory() {
			partitions |= partset.Only(primary)
		}
	}
	if len(dest.receivers) > 0 || partitions == 0 || dest.deadLettersAll() {
		partitions |= partset.Only(cl.partition)
	}
	elsewhere := partitions&cl.others() != 0
	dest.cluster = destinationCluster{others: others, partitions: partitions, elsewhere: elsewhere, splits: elsewhere || dest.leadsOn()}
	dest.cluster.direct = dest.fillsOnlySendQueues()
	dest.cluster.oneWay = dest.cluster.direct && others.Queued == 0
}

// partitionLocal reports whether topic carries figures, which each partition publishes to its own subscribers.
func partitionLocal(topic string) bool {
	return TopicAddress(topic).BrokerOnly() && !strings.HasPrefix(topic, event.Prefix)
}

func (cl *cluster) restoreReceipt(partition string, value []byte) error {
	p, err := cl.peerNamed(partition)
	if err == nil {
		p.received, err = strconv.ParseUint(string(value), 10, 64)
	}
	return err
}

func (cl *cluster) restoreOutbox(q *Queue) error {
	p, err := cl.peerNamed(q.name)
	if err == nil {
		p.outbox = q
	}
	return err
}

// stop ends a pause, for whose end clients and purges may be waiting.
func (cl *cluster) stop() { cl.resume(anyPause) }

func (cl *cluster) unbind(ctx context.Context, queue string) error {
	_, err := unbindQueue.askWithRetry(ctx, cl, cl.home(queue), queue)
	return err
}

func (cl *cluster) release(backlog string) error {
	_, err := releaseClaim.poll(cl, partset.Only(cl.home(backlog)), backlog)
	return err
}

func (cl *cluster) placeLetter(p *plan, d deadEntry, letter *Tx, later *deferredWork) (local *Tx, taken bool) {
	switch s, err := p.split(cl.broker, letter, later); {
	case err != nil:
		return nil, false
	case s.keep&cl.others() == 0:
		return s.local(), false
	case d.kept():
		d.record(later)
		cl.forwardLetter(d)
	default:
		cl.writeLetter(p, d, s, later)
	}
	return nil, true
}

func (cl *cluster) connections(arriving ClientInfo) (n int64) {
	if !cl.broker.clients.LimitsConnections(arriving) {
		return 0
	}
	counts, _ := countConnections.poll(cl, cl.others(), arriving) // a partition that is down has none
	for _, count := range counts {
		n += count
	}
	return n
}

func (cl *cluster) connectionsHere(_ caller, arriving ClientInfo) (int64, error) {
	return cl.broker.clients.CountUsers(arriving), nil
}

// arrived reaches partition 0 before anything that the client publishes.
func (cl *cluster) arrived(info ClientInfo) {
	if cl.partition == primary || info.Hidden {
		return
	}
	if conn := cl.current(primary); conn != nil {
		conn.Send(frameArrival, 0, func(w *binenc.Writer) {
			for _, text := range [...]string{info.Protocol, info.Name, info.Identity.Name, info.Remote} {
				w.Text(text)
			}
		})
	}
}

func (conn *peerConn) onArrival(r *binenc.Reader) {
	conn.broker.clients.Arrivals.Tell(ClientInfo{Protocol: r.Text(), Name: r.Text(), Identity: Identity{Name: r.Text()}, Remote: r.Text()})
}
