package core

import (
	"slices"

	"bridge/core/internal/partset"
	"bridge/core/internal/topictree"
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
	queuedInterest // by some queue, which may refuse a message
)

// An interest is that of the other partitions in one filter.
type interest struct{ any, active, queued partset.Set }

// interestOf takes any crowd to have a queue in it, or each change would cost a search of it all.
func interestOf(subs []*subscription) interestLevel {
	const crowd = 64
	switch {
	case len(subs) == 0:
		return noInterest
	case !slices.ContainsFunc(subs, func(s *subscription) bool { return !s.owner.passive }):
		return passiveInterest
	case len(subs) > crowd || slices.ContainsFunc(subs, func(s *subscription) bool { return s.owner.consumer == nil }):
		return queuedInterest
	}
	return activeInterest
}

// indexCluster is the cluster's part of the topicIndex, whose lock guards it.
type indexCluster struct {
	interests topictree.Tree[interest] // of the other partitions
	conns     []*peerConn              // to those that are told of changes
}

// levelLocked returns the interest that a filter's subscriptions amount to, if anybody is told of it.
func (x *indexCluster) levelLocked(subs []*subscription) interestLevel {
	if len(x.conns) == 0 {
		return noInterest
	}
	return interestOf(subs)
}

// changedLocked tells the other partitions of a filter's new subscriptions, if that matters to them.
func (x *indexCluster) changedLocked(filter string, before interestLevel, subs []*subscription) {
	if now := x.levelLocked(subs); now != before {
		for _, conn := range x.conns {
			conn.Send(frameInterest, 0, func(w *binenc.Writer) { writeInterest(w, filter, now) })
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
	x.cluster.conns = append(x.cluster.conns, conn)
	conn.Send(frameHello, 0, func(w *binenc.Writer) {
		begin(w)
		x.filters.Each(func(f filterEntry) { writeInterest(w, f.subs[0].Filter, interestOf(f.subs)) })
	})
}

func (x *topicIndex) dismiss(conn *peerConn) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.cluster.conns = slices.DeleteFunc(x.cluster.conns, func(other *peerConn) bool { return other == conn })
}

// learn takes in what p says of its filters. If that is whole, it has no others.
func (x *topicIndex) learn(p *peer, r *binenc.Reader, whole bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.generation.Add(1)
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
	i, _ := x.cluster.interests.Get(filter)
	own := partset.Only(p.number)
	i = interest{i.any &^ own, i.active &^ own, i.queued &^ own}
	delete(p.interest, filter)
	if h != noInterest {
		p.interest[filter] = h
		i.any |= own
	}
	if h >= activeInterest {
		i.active |= own
	}
	if h == queuedInterest {
		i.queued |= own
	}
	if i.any == 0 {
		x.cluster.interests.Remove(filter)
	} else {
		x.cluster.interests.Put(filter, i)
	}
}

func (x *topicIndex) interestIn(topic string) interest {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.cluster.interestInLocked(topic)
}

// holdsLocked reports whether the other partitions care for a topic as they did when dest was worked out.
func (x *indexCluster) holdsLocked(dest *destination) bool {
	return x.interestInLocked(dest.address.Name) == dest.cluster.others
}

func (x *indexCluster) interestInLocked(topic string) (sum interest) {
	x.interests.FiltersOf(topic, func(i interest) {
		sum = interest{sum.any | i.any, sum.active | i.active, sum.queued | i.queued}
	})
	return sum
}
