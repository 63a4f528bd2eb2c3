package core

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"bridge/internal/binenc"
)

// Each partition tells the others which filters it has subscriptions to, and a
// topic's message goes only to those that match. What a partition said last
// holds through its failover, so its backlogs miss nothing meanwhile.

// An interestLevel is how much a partition cares for a filter.
type interestLevel byte

const (
	noInterest      interestLevel = iota
	passiveInterest               // by passive subscribers only
	activeInterest
)

// An interest is that of the other partitions in one filter.
type interest struct{ any, active partitionSet }

func interestOf(subs []*subscription) interestLevel {
	switch {
	case len(subs) == 0:
		return noInterest
	case slices.ContainsFunc(subs, func(s *subscription) bool { return !s.owner.passive }):
		return activeInterest
	}
	return passiveInterest
}

// updateFilterLocked replaces a filter's subscriptions, and tells the other partitions if that matters to them.
func (x *topicIndex) updateFilterLocked(filter string, change func([]*subscription) []*subscription) {
	subs, _ := x.filters.Get(filter)
	var before interestLevel
	if len(x.conns) > 0 {
		before = interestOf(subs)
	}
	subs = change(subs)
	if len(subs) == 0 {
		x.filters.Remove(filter)
	} else {
		x.filters.Put(filter, subs)
	}
	x.invalidate()
	if len(x.conns) == 0 {
		return
	}
	if now := interestOf(subs); now != before {
		for _, conn := range x.conns {
			conn.send(frameInterest, 0, func(w *binenc.Writer) { writeInterest(w, filter, now) })
		}
	}
}

func writeInterest(w *binenc.Writer, filter string, h interestLevel) {
	w.Text(filter)
	w.Byte(byte(h))
}

// introduce sends a hello that ends in all of the partition's filters, and each change from then on.
func (x *topicIndex) introduce(conn *peerConn, begin func(*binenc.Writer)) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.conns = append(x.conns, conn)
	conn.send(frameHello, 0, func(w *binenc.Writer) {
		begin(w)
		x.filters.Each(func(subs []*subscription) { writeInterest(w, subs[0].Filter, interestOf(subs)) })
	})
}

func (x *topicIndex) dismiss(conn *peerConn) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.conns = slices.DeleteFunc(x.conns, func(other *peerConn) bool { return other == conn })
}

// learn takes in what p says of its filters. If that is whole, it has no others.
func (x *topicIndex) learn(p *peer, r *binenc.Reader, whole bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	defer x.invalidate()
	if whole {
		for filter := range p.interest {
			x.note(p, filter, noInterest)
		}
		p.interest = make(map[string]interestLevel)
	}
	for r.More() {
		x.note(p, r.Text(), interestLevel(r.Byte()))
	}
}

func (x *topicIndex) note(p *peer, filter string, h interestLevel) {
	i, _ := x.interests.Get(filter)
	i.any, i.active = i.any&^only(p.number), i.active&^only(p.number)
	delete(p.interest, filter)
	if h != noInterest {
		p.interest[filter] = h
		i.any |= only(p.number)
	}
	if h == activeInterest {
		i.active |= only(p.number)
	}
	if i.any == 0 {
		x.interests.Remove(filter)
	} else {
		x.interests.Put(filter, i)
	}
}

func (x *topicIndex) interestIn(topic string) (sum interest) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	x.interests.FiltersOf(topic, func(i interest) {
		sum.any, sum.active = sum.any|i.any, sum.active|i.active
	})
	return sum
}

// announce returns once every partition routes by this one's subscriptions as they are now.
// Before a replay, it also waits for the retained messages that were routed earlier to reach partition 0.
func (cl *cluster) announce(ctx context.Context, replays bool) error {
	_, err := hearing.askAll(ctx, cl.broker, cl.broker.everyPartition(), replays)
	return err
}

// Reach waits out a failover of the partitions that a subscription to a topic or a queue needs.
// Call it before subscribing under a lock that other clients need.
func (c *Client) Reach(a Address) error {
	b := c.broker
	needed := b.everyPartition()
	if a.Queue {
		needed = only(b.home(a.Name))
	}
	_, err := hearing.askAll(c.ctx, b, needed, false)
	return err
}

// hear answers announce. The changes of interest came before it on the connection.
func (b *Broker) hear(from caller, replays bool) (nothing, error) {
	if !replays {
		return nothing{}, nil
	}
	b.cluster.mu.Lock()
	underWay := slices.Collect(maps.Keys(b.cluster.retaining))
	b.cluster.mu.Unlock()
	timeout := time.After(failoverTimeout)
	for _, over := range underWay {
		select {
		case <-over:
		case <-timeout:
			return nothing{}, fmt.Errorf("a retained message waits for a partition that is %w", ErrUnavailable)
		case <-from.Done():
			return nothing{}, context.Cause(from)
		}
	}
	return nothing{}, nil
}

// beginRetaining makes hear wait until end is called.
func (cl *cluster) beginRetaining() (end func()) {
	over := make(chan struct{})
	cl.mu.Lock()
	defer cl.mu.Unlock()
	cl.retaining[over] = struct{}{}
	return func() {
		cl.mu.Lock()
		defer cl.mu.Unlock()
		delete(cl.retaining, over)
		close(over)
	}
}
