package pubsub

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"bridge/core"
	"bridge/core/operator"
	"bridge/internal/xmlstream"
	"bridge/mapping"
	"bridge/purge"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

const (
	maxCreated     = 100_000
	maxCreatedName = 1024
)

// create lists a node for discovery, and makes it keep items. Nodes need no creating to be used.
func (s *Service) create(r request) error {
	node, err := r.node()
	if r.verb.Attr("node") == "" {
		node, err = core.TopicAddress(strings.ToLower(rand.Text())), nil
	}
	if err != nil {
		return err
	}
	if !s.may(r.peer, core.ActionManage, node) {
		if err := s.broker.Authorize(r.peer.User, core.ActionPublish, node); err != nil {
			return err
		}
	}
	s.createdMu.Lock()
	defer s.createdMu.Unlock()
	if s.isCreated(node) {
		return stanza.Errorf(stanza.Conflict, "the node %.200q exists already", mapping.Path(node))
	}
	wanted, err := s.initialConfig(node).with(stanza.Submitted(r.pubsub.Child("configure")), node)
	if err == nil {
		err = s.createLocked(r.peer, node, wanted)
	}
	if err == nil {
		r.peer.Done(r.Stanza, stanza.PubSub(space, xmlstream.Format("<create node='%s'/>", mapping.Path(node))))
	}
	return err
}

func (s *Service) isCreated(node core.Address) bool {
	_, created := s.created.Get(mapping.Path(node))
	return created
}

// createLocked is for one who may publish to the node or manage it. It takes the latter
// to change a rule, except to give a short history to a topic that no rule gives or denies one.
func (s *Service) createLocked(p *peer.Peer, node core.Address, wanted config) error {
	now := s.configOf(node)
	if wanted.expiry != now.expiry || wanted.items != now.items && (wanted.items > defaultItems || !s.lacksHistoryRule(node)) {
		if err := s.broker.Authorize(p.User, core.ActionManage, node); err != nil {
			return err
		}
	}
	return s.storeLocked(node, wanted, true)
}

// storeLocked declares what differs from a node's rules. If the node is to be listed, it also records its labels.
func (s *Service) storeLocked(node core.Address, wanted config, listed bool) error {
	name, isNew := mapping.Path(node), listed && !s.isCreated(node)
	switch {
	case !isNew:
	case node.Check() != nil:
		return stanza.Errorf(stanza.NotAcceptable, "a filter has no title, description or type")
	case len(name) > maxCreatedName:
		return stanza.Errorf(stanza.NotAcceptable, "the name is longer than %d bytes", maxCreatedName)
	case s.createdCount >= maxCreated:
		return fmt.Errorf("%w: %d nodes have been created", core.ErrFull, maxCreated)
	}
	if err := s.declare(node, wanted); err != nil || !listed {
		return err
	}
	record, _ := json.Marshal(wanted.labels) // strings cannot fail
	s.created.Put(name, record)
	if isNew {
		s.createdCount++
	}
	return nil
}

func (s *Service) declare(node core.Address, wanted config) error {
	now := s.configOf(node)
	if wanted.items == now.items && wanted.expiry == now.expiry {
		return nil
	}
	rule, _ := s.broker.Declared(node)
	switch {
	case wanted.items == now.items:
	case node.Queue:
		rule.MaxMessages = &wanted.items
	default:
		rule.History = &wanted.items
	}
	if wanted.expiry != now.expiry {
		rule.TTL = &wanted.expiry
	}
	return s.broker.Operator().Declare(context.Background(), node, rule)
}

// managed returns the node that r names, if its sender may manage that.
func (s *Service) managed(r request) (core.Address, error) {
	node, err := r.filter()
	if err != nil {
		return node, err
	}
	return node, s.broker.Authorize(r.peer.User, core.ActionManage, node)
}

func (s *Service) showConfiguration(r request) error {
	node, err := s.managed(r)
	if err != nil {
		return err
	}
	return r.reply(xmlstream.Format("<configure node='%s'>%s</configure>", mapping.Path(node), s.configOf(node).form(node)))
}

func (s *Service) configure(r request) error {
	node, err := s.managed(r)
	if err != nil {
		return err
	}
	s.createdMu.Lock()
	defer s.createdMu.Unlock()
	now := s.configOf(node)
	wanted, err := now.with(stanza.Submitted(r.verb), node)
	if err == nil {
		err = s.storeLocked(node, wanted, wanted.labels != now.labels)
	}
	if err == nil {
		r.peer.Done(r.Stanza, "")
	}
	return err
}

// meetOptions sees to it that a node is as the options of a publish ask. If they ask
// a topic with no rule for that to keep items, they create it, as XEP-0060 has it.
func (s *Service) meetOptions(p *peer.Peer, node core.Address, options map[string]string) error {
	if err := s.broker.Authorize(p.User, core.ActionPublish, node); err != nil {
		return err
	}
	s.createdMu.Lock()
	defer s.createdMu.Unlock()
	now := s.configOf(node)
	wanted, err := now.with(options, node)
	text := "the node is configured otherwise"
	switch unmet, ok := errors.AsType[*stanza.Error](err); {
	case ok:
		text = unmet.Text
	case wanted == now:
		return nil
	case !s.isCreated(node) && s.lacksHistoryRule(node):
		return s.createLocked(p, node, wanted)
	}
	return stanza.PubSubError(stanza.Conflict, "precondition-not-met", text)
}

func (s *Service) purgeNode(r request) error {
	node, err := r.filter()
	if err == nil {
		err = s.purge(r.peer.User, node)
	}
	if err == nil {
		r.peer.Done(r.Stanza, "")
		s.announce(node, xmlstream.Format("<purge node='%s'/>", mapping.Path(node)))
	}
	return err
}

func (s *Service) purge(user core.Identity, node core.Address) (err error) {
	if node.Queue {
		_, err = purge.Queue(context.Background(), s.broker, node.Name, purge.Options{User: user})
	} else {
		_, err = purge.Topic(context.Background(), s.broker, node.Name, user, operator.Unbounded())
	}
	return err
}

// delete purges a node, forgets its configuration, and ends the XMPP subscriptions to exactly it.
func (s *Service) delete(r request) error {
	node, err := r.node()
	if err == nil {
		err = s.broker.Authorize(r.peer.User, core.ActionManage, node)
	}
	if err != nil {
		return err
	}
	s.createdMu.Lock()
	defer s.createdMu.Unlock()
	exists := true
	if node.Queue {
		_, err = s.broker.Operator().Describe(context.Background(), node.Name)
		exists = !errors.Is(err, core.ErrNotFound)
	}
	if exists {
		if err := s.purge(r.peer.User, node); err != nil {
			return err
		}
	}
	s.announce(node, xmlstream.Format("<delete node='%s'/>", mapping.Path(node)))
	if err := s.dropAllLocked(node); err != nil {
		return err
	}
	if _, declared := s.broker.Declared(node); declared && !node.Queue {
		if err := s.broker.Operator().Declare(context.Background(), node, core.Rule{}); err != nil {
			return err
		}
	}
	if node.Queue {
		if err := s.broker.Operator().Delete(context.Background(), node.Name); err != nil && !errors.Is(err, core.ErrNotFound) {
			return err
		}
	}
	if _, exists := s.created.Get(mapping.Path(node)); exists {
		s.created.Delete(mapping.Path(node))
		s.createdCount--
	}
	s.log.Info("node deleted", "node", node, "user", r.peer.User, "jid", r.peer.JID)
	r.peer.Done(r.Stanza, "")
	return nil
}

func (s *Service) dropAllLocked(node core.Address) error {
	own, err := s.broker.Connect(core.ClientInfo{Protocol: "xmpp", Trusted: true, Hidden: true}, io.Discard, func(error) {})
	if err != nil {
		return err
	}
	defer own.Close(nil)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range s.members {
		m.dropLocked(node)
	}
	for _, backlog := range s.backlogs() {
		s.dropLocked(own, backlog, node)
	}
	return nil
}
