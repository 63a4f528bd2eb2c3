package pubsub

import (
	"encoding/json"
	"slices"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/mapping"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

// subscriber returns the node that r names, and the JID: the sender's own, full or bare.
func (r request) subscriber() (core.Address, stanza.JID, error) {
	node, err := r.filter()
	if err != nil {
		return node, stanza.JID{}, err
	}
	jid, err := stanza.ParseJID(r.verb.Attr("jid"))
	if err != nil || jid != r.peer.JID && jid != r.peer.JID.Bare() {
		return node, jid, stanza.PubSubError(stanza.BadRequest, "invalid-jid", "the jid must be your own, bare or full")
	}
	return node, jid, nil
}

func (s *Service) subscribe(r request) error {
	node, jid, err := r.subscriber()
	if err != nil {
		return err
	}
	form := stanza.Submitted(r.pubsub.Child("options"))
	if err := checkSubscriptionOptions(form); err != nil {
		return err
	}
	o := options{Selector: form["bridge#selector"]}
	if o.Prefetch, err = stanza.ParseCount("bridge#prefetch", form["bridge#prefetch"], 0); err != nil {
		return err
	}
	since, err := readSince(form, node)
	if err != nil {
		return err
	}
	last, err := s.lastItem(r.peer, node, o)
	if err != nil {
		return err
	}
	if err := r.peer.Client.Reach(node); err != nil {
		return err
	}
	replay := core.ReplayIfNew
	if last != nil && !last.Retain { // else the core sends it by itself
		replay = core.NoReplay
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	m, bare, existed := s.memberLocked(r.peer), jid.Resource == "", false
	r.peer.Client.HoldDeliveries(func() {
		topic := core.Subscription{Key: nodeKey + node.Name, Filter: node.Name, Selector: o.Selector, Since: since}
		switch {
		case node.Queue && bare:
			err = s.followQueueLocked(m, node.Name, o)
		case node.Queue:
			err = s.consumeLocked(m, queueKey{name: node.Name}, o)
		case bare:
			existed, err = s.followLocked(m, topic, replay)
		default:
			existed, err = s.listenLocked(m, topic, replay)
		}
		if err != nil {
			return
		}
		r.peer.Done(r.Stanza, stanza.PubSub(space, subscription(node, jid, "subscribed")))
		s.watchLocked(r.peer, s.domain)
		// It is read again, because what was published before the subscription began will not come live.
		if latest, err := s.lastItem(r.peer, node, o); err == nil {
			last = latest
		}
		if last != nil && !existed && since == 0 && (replay == core.NoReplay || !last.Retain) {
			r.peer.Answer(r.peer.Message(s.notice(r.peer, eventView{service: s}, last), stanza.Delay(s.domain, last.Time)), 0)
		}
	})
	return err
}

var fixedSubscriptionOptions = stanza.FixedOptions{
	stanza.FixedFlag("pubsub#deliver", true),
	stanza.FixedFlag("pubsub#digest", false),
	stanza.FixedFlag("pubsub#include_body", false),
	stanza.FixedChoice("pubsub#subscription_type", "items"),
}

func checkSubscriptionOptions(form map[string]string) error {
	for name, value := range form {
		if name == "bridge#selector" || name == "bridge#prefetch" || name == "bridge#since" {
			continue
		}
		if err := fixedSubscriptionOptions.Check(name, value); err != nil {
			return stanza.PubSubError(stanza.BadRequest, "invalid-options", err.Error())
		}
	}
	return nil
}

// readSince returns where in a topic's history a subscription begins, or 0 for the present.
func readSince(form map[string]string, node core.Address) (core.Instant, error) {
	const field = "bridge#since"
	switch {
	case form[field] == "":
		return 0, nil
	case node.Queue:
		return 0, stanza.PubSubError(stanza.BadRequest, "invalid-options", field+" is for topics; a queue has no history")
	}
	since, err := mapping.ParseTime(field, form[field])
	if err != nil {
		return 0, stanza.PubSubError(stanza.BadRequest, "invalid-options", err.Error())
	}
	return since, nil
}

// lastItem returns the newest item of a topic for a new subscriber, if its selector takes that.
func (s *Service) lastItem(p *peer.Peer, node core.Address, o options) (*core.Message, error) {
	if err := s.broker.Authorize(p.User, core.ActionSubscribe, node); err != nil {
		return nil, err
	}
	selects, err := s.broker.Selector(o.Selector)
	if err != nil {
		return nil, err
	}
	var items []*core.Message
	if concrete := node.Check() == nil; concrete && !node.Queue {
		items, err = s.items(p, node, choice{newest: 1})
	}
	if len(items) > 0 && (selects == nil || selects(items[0])) {
		return items[0], nil
	}
	return nil, err
}

func (s *Service) listenLocked(m *member, topic core.Subscription, replay core.Replay) (existed bool, err error) {
	if m.live == nil {
		m.live, err = m.Client.Listen(core.ConsumerOptions{Encoder: &eventEncoder{service: s, peer: m.Peer, view: eventView{service: s}}})
		if err != nil {
			return false, err
		}
	}
	return m.live.Subscribe(topic, replay)
}

// followLocked subscribes m's bare JID to a topic.
func (s *Service) followLocked(m *member, topic core.Subscription, replay core.Replay) (existed bool, err error) {
	err = s.inBacklogLocked(m, func(backlog *core.Queue) (err error) {
		topic.Guarantee = core.AtLeastOnce
		existed, err = backlog.Subscribe(m.Client, topic, replay)
		return err
	})
	return existed, err
}

func (s *Service) followQueueLocked(m *member, name string, o options) error {
	return s.inBacklogLocked(m, func(backlog *core.Queue) error {
		record, err := json.Marshal(o)
		if err == nil {
			err = s.consumeLocked(m, queueKey{name, true}, o)
		}
		if err == nil {
			backlog.Table().Put(name, record)
		}
		return err
	})
}

// inBacklogLocked lets add put a subscription into the backlog of m, who has just shown that it is present.
func (s *Service) inBacklogLocked(m *member, add func(*core.Queue) error) error {
	backlog, _, err := m.Client.OpenBacklog(backlogName(m.JID), core.BacklogOptions{Durable: !m.Guest})
	if err != nil {
		return err
	}
	s.markPresentLocked(m)
	s.connectLocked(m.follower, backlog) // first, so that nothing new is taken for delayed
	if err := add(backlog); err != nil {
		s.deleteIfUnusedLocked(backlog)
		return err
	}
	s.connectLocked(m.follower, backlog)
	return nil
}

func (s *Service) unsubscribe(r request) error {
	node, jid, err := r.subscriber()
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var existed bool
	if jid.Resource != "" {
		existed = s.memberLocked(r.peer).dropLocked(node)
	} else if backlog := s.backlogOf(r.peer); backlog != nil {
		existed = s.dropLocked(r.peer.Client, backlog, node)
	}
	if !existed {
		return stanza.PubSubError(stanza.UnexpectedRequest, "not-subscribed", jid.String()+" has no such subscription")
	}
	r.peer.Done(r.Stanza, "")
	return nil
}

// dropLocked ends a subscription of m's full JID.
func (m *member) dropLocked(node core.Address) bool {
	if node.Queue {
		return m.stopConsumingLocked(queueKey{name: node.Name})
	}
	return m.live != nil && m.live.Unsubscribe(nodeKey+node.Name)
}

// dropLocked ends a subscription of a bare JID.
func (s *Service) dropLocked(by *core.Client, backlog *core.Queue, node core.Address) (existed bool) {
	if !node.Queue {
		existed = backlog.Unsubscribe(by, nodeKey+node.Name)
	} else if _, existed = backlog.Table().Get(node.Name); existed {
		backlog.Table().Delete(node.Name)
		for _, m := range s.presentForLocked(backlog) {
			m.stopConsumingLocked(queueKey{node.Name, true})
		}
	}
	if existed {
		s.deleteIfUnusedLocked(backlog)
	}
	return existed
}

func (s *Service) listSubscriptions(r request) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	only := r.verb.Attr("node")
	var list []xmlstream.XML
	add := func(jid stanza.JID, nodes []core.Address) {
		for _, node := range nodes {
			if only == "" || only == mapping.Path(node) {
				list = append(list, subscription(node, jid, "subscribed"))
			}
		}
	}
	if backlog := s.backlogOf(r.peer); backlog != nil {
		add(r.peer.JID.Bare(), durableNodes(backlog))
	}
	add(r.peer.JID, s.memberLocked(r.peer).ownNodesLocked())
	slices.Sort(list)
	return r.reply(xmlstream.Format("<subscriptions%s>%s</subscriptions>", xmlstream.Attr("node", only), xmlstream.Join(list)))
}

func subscription(node core.Address, jid stanza.JID, state string) xmlstream.XML {
	return xmlstream.Format("<subscription node='%s' jid='%s' subscription='%s'/>", mapping.Path(node), jid, state)
}

// ownNodesLocked returns the nodes of m's full JID.
func (m *member) ownNodesLocked() (nodes []core.Address) {
	if m.live != nil {
		for _, s := range m.live.Subscriptions() {
			nodes = append(nodes, core.TopicAddress(s.Filter))
		}
	}
	for key := range m.queues {
		if !key.bare {
			nodes = append(nodes, core.QueueAddress(key.name))
		}
	}
	return nodes
}

func durableNodes(backlog *core.Queue) (nodes []core.Address) {
	for _, s := range backlog.Subscriptions() {
		if isNode(s) {
			nodes = append(nodes, core.TopicAddress(s.Filter))
		}
	}
	for name := range backlog.Table().All() {
		nodes = append(nodes, core.QueueAddress(name))
	}
	return nodes
}
