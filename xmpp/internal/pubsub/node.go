package pubsub

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/mapping"
	"bridge/purge"
	"bridge/xmpp/internal/stanza"
)

const (
	historyField = "pubsub#max_items"
	expiryField  = "pubsub#item_expire"
	accessField  = "pubsub#access_model"

	longestHistory = 10_000 // what "max" stands for
	maxCreated     = 100_000
	maxCreatedName = 1024
)

// create lists a node for discovery and configures it. Nodes need no creating to be used.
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
	name := mapping.Path(node)
	switch _, exists := s.created.Get(name); {
	case exists:
		return stanza.Errorf(stanza.Conflict, "the node %.200q exists already", name)
	case len(name) > maxCreatedName:
		return stanza.Errorf(stanza.NotAcceptable, "the name is longer than %d bytes", maxCreatedName)
	case s.createdCount >= maxCreated:
		return fmt.Errorf("%w: %d nodes have been created", core.ErrFull, maxCreated)
	}
	if err := s.declare(r, node, stanza.Submitted(r.pubsub.Child("configure"))); err != nil {
		return err
	}
	s.created.Put(name, []byte{1})
	s.createdCount++
	r.peer.Done(r.Stanza, wrap(space, xmlstream.Format("<create node='%s'/>", name)))
	return nil
}

func (s *Service) showConfiguration(r request) error {
	node, err := r.filter()
	if err == nil {
		err = s.broker.Authorize(r.peer.User, core.ActionManage, node)
	}
	if err != nil {
		return err
	}
	form := configurationForm(s.broker.Explain(node).Policy, node.Queue)
	return r.reply(xmlstream.Format("<configure node='%s'>%s</configure>", mapping.Path(node), form))
}

func configurationForm(p core.Policy, queue bool) xmlstream.XML {
	return stanza.Form("form", space+"#node_config", configurationFields(p, queue)...)
}

func configurationFields(p core.Policy, queue bool) []stanza.Field {
	items, expiry := strconv.FormatInt(p.History, 10), "max"
	if queue {
		items = "max"
		if p.MaxMessages > 0 {
			items = strconv.FormatInt(p.MaxMessages, 10)
		}
	}
	if p.TTL > 0 {
		expiry = strconv.FormatFloat(p.TTL.Seconds(), 'f', -1, 64)
	}
	return []stanza.Field{
		{Name: historyField, Type: "text-single", Label: "Items to keep", Value: items},
		{Name: expiryField, Type: "text-single", Label: "Seconds until an item expires, or max", Value: expiry},
	}
}

func (s *Service) configure(r request) error {
	node, err := r.filter()
	if err == nil {
		err = s.broker.Authorize(r.peer.User, core.ActionManage, node)
	}
	if err == nil {
		err = s.declare(r, node, stanza.Submitted(r.verb))
	}
	if err == nil {
		r.peer.Done(r.Stanza, "")
	}
	return err
}

// declare adds what a node's form sets to the rule that is declared for it.
func (s *Service) declare(r request, node core.Address, form map[string]string) error {
	if model := form[accessField]; model != "" && model != "open" {
		return refusal(stanza.NotAcceptable, "unsupported-access-model", "access is set by the broker's permissions, not by the node")
	}
	items, expiry := form[historyField], form[expiryField]
	if items == "" && expiry == "" {
		return nil
	}
	if err := s.broker.Authorize(r.peer.User, core.ActionManage, node); err != nil {
		return err
	}
	rule, _ := s.broker.Declared(node)
	var err error
	switch {
	case items == "":
	case node.Queue:
		rule.MaxMessages, err = parseItems(items, 1, 0) // to the core 0 is no limit
	default:
		rule.History, err = parseItems(items, 0, longestHistory)
	}
	if expiry != "" && err == nil {
		rule.TTL, err = parseExpiry(expiry)
	}
	if err != nil {
		return err
	}
	return s.broker.Operator().Declare(context.Background(), node, rule)
}

func parseItems(text string, least, forMax int64) (*int64, error) {
	if text == "max" {
		return &forMax, nil
	}
	if n, err := strconv.ParseInt(text, 10, 64); err == nil && n >= least {
		return &n, nil
	}
	return nil, stanza.Errorf(stanza.NotAcceptable, "%s must be max or a whole number from %d up, not %.40q", historyField, least, text)
}

func parseExpiry(text string) (*time.Duration, error) {
	if text == "max" {
		return new(time.Duration), nil
	}
	if seconds, err := strconv.ParseFloat(text, 64); err == nil && seconds >= 0.001 && seconds < 1<<32 {
		return new(time.Duration(seconds * float64(time.Second))), nil
	}
	return nil, stanza.Errorf(stanza.NotAcceptable, "%s must be max or a number of seconds above 0, not %.40q", expiryField, text)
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
		_, err = purge.Topic(context.Background(), s.broker, node.Name, user)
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
