package core

import (
	"context"
	"strconv"
	"strings"

	"bridge/core/event"
	"bridge/core/internal/interest"
	"bridge/core/internal/partset"
	"bridge/core/internal/routing"
	"bridge/internal/binenc"
)

// This file has the cluster's answers as a topology, but for those that have a file of their own.

func (cl *cluster) Extend(dest *destination) {
	a := dest.Address
	var partitions partset.Set
	var others interest.Partitions
	switch {
	case a.Queue:
		partitions = partset.Only(cl.home(a.Name))
	case partitionLocal(a.Name):
		if cl.partition != primary {
			dest.Routes, dest.Exchanges = nil, nil // or each partition would route its copy of the figures
		}
	default:
		others = cl.interests.In(a.Name)
		partitions = others.Any
		dest.Consumed = dest.Consumed || others.Active != 0
		if dest.KeepsHistory() {
			partitions |= partset.Only(primary)
		}
	}
	if len(dest.Receivers) > 0 || partitions == 0 || dest.DeadLettersAll() {
		partitions |= partset.Only(cl.partition)
	}
	elsewhere := partitions&cl.others() != 0
	dest.Cluster = routing.Spread{Others: others, Partitions: partitions, Elsewhere: elsewhere, Splits: elsewhere || dest.LeadsOn()}
	dest.Cluster.Direct = dest.FillsOnlySendQueues()
	dest.Cluster.OneWay = dest.Cluster.Direct && others.Queued == 0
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
