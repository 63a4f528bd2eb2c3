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

// A heed is how much a partition cares for a filter.
type heed byte

const (
	unheeded  heed = iota
	overheard      // by passive subscribers only
	consumed
)

// An interest is that of the other partitions in one filter.
type interest struct{ heeding, consuming partitionSet }

func heedOf(subs []*subscription) heed {
	switch {
	case len(subs) == 0:
		return unheeded
	case slices.ContainsFunc(subs, func(s *subscription) bool { return !s.owner.passive }):
		return consumed
	}
	return overheard
}

// refile replaces a filter's subscriptions, and tells the other partitions if that matters to them. x.mu is held.
func (x *topicIndex) refile(filter string, change func([]*subscription) []*subscription) {
	subs, _ := x.filters.Get(filter)
	var before heed
	if len(x.trunks) > 0 {
		before = heedOf(subs)
	}
	if subs = change(subs); len(subs) == 0 {
		x.filters.Remove(filter)
	} else {
		x.filters.Put(filter, subs)
	}
	x.invalidate()
	if len(x.trunks) == 0 {
		return
	}
	if now := heedOf(subs); now != before {
		for _, t := range x.trunks {
			t.send(frameInterest, 0, func(w *binenc.Writer) { writeHeed(w, filter, now) })
		}
	}
}

func writeHeed(w *binenc.Writer, filter string, h heed) {
	w.Text(filter)
	w.Byte(byte(h))
}

// introduce sends a hello that ends in all of the partition's filters, and each change from then on.
func (x *topicIndex) introduce(t *trunk, begin func(*binenc.Writer)) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.trunks = append(x.trunks, t)
	t.send(frameHello, 0, func(w *binenc.Writer) {
		begin(w)
		x.filters.Each(func(subs []*subscription) { writeHeed(w, subs[0].Filter, heedOf(subs)) })
	})
}

func (x *topicIndex) dismiss(t *trunk) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.trunks = slices.DeleteFunc(x.trunks, func(other *trunk) bool { return other == t })
}

// learn takes in what p says of its filters. If that is whole, it has no others.
func (x *topicIndex) learn(p *peer, r *binenc.Reader, whole bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	defer x.invalidate()
	if whole {
		for filter := range p.interest {
			x.note(p, filter, unheeded)
		}
		p.interest = make(map[string]heed)
	}
	for r.More() {
		x.note(p, r.Text(), heed(r.Byte()))
	}
}

func (x *topicIndex) note(p *peer, filter string, h heed) {
	i, _ := x.interests.Get(filter)
	i.heeding, i.consuming = i.heeding&^only(p.number), i.consuming&^only(p.number)
	if delete(p.interest, filter); h != unheeded {
		p.interest[filter] = h
		i.heeding |= only(p.number)
	}
	if h == consumed {
		i.consuming |= only(p.number)
	}
	if i.heeding == 0 {
		x.interests.Remove(filter)
	} else {
		x.interests.Put(filter, i)
	}
}

func (x *topicIndex) interestIn(topic string) (sum interest) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	x.interests.FiltersOf(topic, func(i interest) {
		sum.heeding, sum.consuming = sum.heeding|i.heeding, sum.consuming|i.consuming
	})
	return sum
}

// announce returns once every partition routes by this one's subscriptions as they are now.
// Before a replay, it also waits for the retained messages that were routed earlier to reach the hub.
func (m *mesh) announce(ctx context.Context, replays bool) error {
	_, err := hearing.askAll(ctx, m.broker, m.broker.everyPartition(), replays)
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

// hear answers announce. The changes of interest came before it on the trunk.
func (b *Broker) hear(from caller, replays bool) (nothing, error) {
	if !replays {
		return nothing{}, nil
	}
	b.mesh.mu.Lock()
	underWay := slices.Collect(maps.Keys(b.mesh.retaining))
	b.mesh.mu.Unlock()
	timeout := time.After(failoverPatience)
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
func (m *mesh) beginRetaining() (end func()) {
	over := make(chan struct{})
	m.mu.Lock()
	defer m.mu.Unlock()
	m.retaining[over] = struct{}{}
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.retaining, over)
		close(over)
	}
}
