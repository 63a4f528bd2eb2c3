package pubsub

import (
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"bridge/core"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

const (
	backlogPrefix = peer.BacklogPrefix

	// The keys of a backlog's subscriptions start with how their messages are shown.
	nodeKey = "node:"
	feedKey = "feed:"

	backlogPrefetch = 256
	queuePrefetch   = 32
)

func isNode(s core.Subscription) bool { return !isFeed(s) }
func isFeed(s core.Subscription) bool { return strings.HasPrefix(s.Key, feedKey) }

// A member is a peer that has subscribed or is present. Service.mu guards it.
type member struct {
	*peer.Peer
	follower *follower // nil unless it is present
	watched  bool      // its presence reaches us

	live    *core.Consumer // its full JID's topics
	backlog *core.Consumer // its bare JID's topics
	queues  map[queueKey]*worker
}

// A worker is a member's subscription to a named queue.
type worker struct {
	options
	consumer *core.Consumer // nil while the member is silent
}

func (w *worker) stopLocked() {
	if w.consumer != nil {
		w.consumer.Stop()
		w.consumer = nil
	}
}

type queueKey struct {
	name string
	bare bool
}

// A follower is a bare JID with the resources that may be sent its messages.
// All that it has subscribed to is kept by its backlog: topics as the backlog's
// subscriptions, named queues in the backlog's table.
type follower struct {
	present  []*member
	attached atomic.Pointer[[]*peer.Peer] // those that get the backlog's messages, for the encoders
}

// options are what a subscriber may ask for besides a node.
type options struct {
	Selector string `json:"selector,omitempty"`
	Prefetch int    `json:"prefetch,omitempty"`
}

func backlogName(jid stanza.JID) string { return peer.BacklogName(jid) }

// backlogOf returns the backlog of p's bare JID, or nil.
func (s *Service) backlogOf(p *peer.Peer) *core.Queue {
	if q := s.broker.Queue(backlogName(p.JID)); q != nil {
		if q, _, err := p.Client.OpenBacklog(q.Name(), core.BacklogOptions{Durable: !p.Guest}); err == nil {
			return q
		}
	}
	return nil
}

func (s *Service) memberLocked(p *peer.Peer) *member {
	m := s.members[p]
	if m == nil {
		m = &member{Peer: p}
		s.members[p] = m
		p.WatchSilence(func() { s.onSilenceChanged(m) })
	}
	return m
}

// onSilenceChanged takes a member's consumers while it is silent, and gives them back.
func (s *Service) onSilenceChanged(m *member) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.members[m.Peer] != m {
		return
	}
	silent := m.Silent()
	for key, w := range m.queues {
		if silent {
			w.stopLocked()
		} else if w.consumer == nil && s.consumeLocked(m, key, w.options) != nil {
			delete(m.queues, key)
		}
	}
	if silent {
		m.detachLocked()
	} else if m.follower != nil {
		s.connectLocked(m.follower, s.backlogOf(m.Peer))
	}
}

func (m *member) detachLocked() {
	if m.backlog != nil {
		m.backlog.Stop()
		m.backlog = nil
	}
}

// markPresentLocked marks m as present, and reports whether that is news.
func (s *Service) markPresentLocked(m *member) bool {
	if m.follower != nil {
		return false
	}
	bare := m.JID.Bare()
	m.follower = s.followers[bare]
	if m.follower == nil {
		m.follower = new(follower)
		m.follower.attached.Store(new([]*peer.Peer))
		s.followers[bare] = m.follower
	}
	m.follower.present = append(m.follower.present, m)
	s.connectLocked(m.follower, s.backlogOf(m.Peer))
	return true
}

// markAbsentLocked reverses markPresentLocked. What m has been sent it can still settle.
func (s *Service) markAbsentLocked(m *member) {
	f := m.follower
	if f == nil {
		return
	}
	m.detachLocked()
	for key := range m.queues {
		if key.bare {
			m.stopConsumingLocked(key)
		}
	}
	m.follower = nil
	f.present = slices.DeleteFunc(f.present, func(other *member) bool { return other == m })
	f.listLocked()
	if len(f.present) == 0 {
		delete(s.followers, m.JID.Bare())
	}
}

func (f *follower) listLocked() {
	var attached []*peer.Peer
	for _, m := range f.present {
		if m.backlog != nil || m.Silent() {
			attached = append(attached, m.Peer)
		}
	}
	f.attached.Store(&attached)
}

// connectLocked gives each present resource the consumers that the backlog calls for and
// that it lacks. One that a permission forbids stays missing, and its messages wait.
func (s *Service) connectLocked(f *follower, backlog *core.Queue) {
	if backlog == nil {
		return
	}
	for _, m := range f.present {
		if m.Silent() || m.backlog == nil && s.attachLocked(m, backlog) != nil {
			continue
		}
		for name, record := range backlog.Table().All() {
			var o options
			if key := (queueKey{name, true}); m.queues[key] == nil && json.Unmarshal(record, &o) == nil {
				_ = s.consumeLocked(m, key, o)
			}
		}
	}
	f.listLocked()
}

// Reconnect gives followers the consumers that new permissions allow them.
func (s *Service) Reconnect() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range s.followers {
		s.connectLocked(f, s.backlogOf(f.present[0].Peer))
	}
}

func (s *Service) attachLocked(m *member, backlog *core.Queue) (err error) {
	// Deliveries can start before Attach has returned.
	var consumer *core.Consumer
	var known sync.WaitGroup
	known.Add(1)
	defer known.Done()
	encoder := &backlogEncoder{
		service: s, peer: m.Peer, follower: m.follower, backlog: backlog, since: core.Now(),
		consumer: func() *core.Consumer { known.Wait(); return consumer },
	}
	consumer, err = m.Client.Attach(backlog, core.ConsumerOptions{
		Encoder: encoder, Guarantee: core.AtLeastOnce, AckAll: true, Prefetch: backlogPrefetch, Exclusive: true,
	})
	m.backlog = consumer
	return err
}

func (s *Service) consumeLocked(m *member, key queueKey, o options) error {
	if o.Prefetch == 0 {
		o.Prefetch = queuePrefetch
	}
	consumer, err := m.Client.Consume(key.name, core.ConsumerOptions{
		Encoder:   &eventEncoder{service: s, peer: m.Peer, view: eventView{s, key.name}, since: core.Now()},
		Guarantee: core.AtLeastOnce, AckAll: true, Prefetch: o.Prefetch, Selector: o.Selector,
	})
	if err != nil {
		return err
	}
	if m.queues == nil {
		m.queues = map[queueKey]*worker{}
	}
	m.stopConsumingLocked(key)
	m.queues[key] = &worker{o, consumer}
	return nil
}

func (m *member) stopConsumingLocked(key queueKey) bool {
	w := m.queues[key]
	if w != nil {
		w.stopLocked()
		delete(m.queues, key)
	}
	return w != nil
}

// subscribesToLocked reports whether m gets the events of a node.
func (m *member) subscribesToLocked(node core.Address) bool {
	if node.Queue {
		return m.queues[queueKey{node.Name, false}] != nil || m.queues[queueKey{node.Name, true}] != nil
	}
	matches := func(s core.Subscription) bool { return isNode(s) && core.MatchFilter(s.Filter, node.Name) }
	return m.live != nil && slices.ContainsFunc(m.live.Subscriptions(), matches) ||
		m.backlog != nil && slices.ContainsFunc(m.backlog.Subscriptions(), matches)
}

// deleteIfUnusedLocked deletes a backlog that has no subscription left.
func (s *Service) deleteIfUnusedLocked(backlog *core.Queue) {
	for range backlog.Table().All() {
		return
	}
	if len(backlog.Subscriptions()) > 0 {
		return
	}
	for _, m := range s.presentForLocked(backlog) {
		m.detachLocked() // else Delete would evict its peer
		m.follower.listLocked()
	}
	backlog.Delete()
}

// ownerOf reverses backlogName.
func ownerOf(backlog *core.Queue) stanza.JID {
	local, domain, named := strings.Cut(strings.TrimPrefix(backlog.Name(), backlogPrefix), "@")
	if !named {
		return stanza.JID{Domain: local}
	}
	return stanza.JID{Local: local, Domain: domain}
}

func (s *Service) presentForLocked(backlog *core.Queue) []*member {
	if f := s.followers[ownerOf(backlog)]; f != nil {
		return f.present
	}
	return nil
}

func init() {
	core.RegisterBacklogKind(core.BacklogKind{Prefix: backlogPrefix, InPrimary: true})
}
