package pubsub

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/mapping"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

func (s *Service) publish(r request) error {
	m, err := r.message()
	if err == nil {
		err = s.applyOptions(r, m)
	}
	if err == nil {
		err = s.checkReplacement(r.peer, m)
	}
	if err != nil {
		r.peer.Client.Refuse(nil, err)
		return err
	}
	envelope := r.Envelope()
	r.peer.Publish(m, func(err error) xmlstream.XML {
		switch {
		case errors.Is(err, core.ErrTooLarge):
			return envelope.Refusal(stanza.PubSubError(stanza.NotAcceptable, "payload-too-big", err.Error()))
		case err != nil:
			return envelope.Refusal(err)
		}
		node, id := xmlstream.Value(mapping.Path(m.To)), xmlstream.Value(mapping.ItemID(m))
		return envelope.Result(stanza.PubSub(space, "<publish node='"+node+"'><item id='"+id+"'/></publish>"))
	})
	return nil
}

// applyOptions takes item_expire as the item's own TTL, and the other options of a publish as conditions on its node.
func (s *Service) applyOptions(r request, m *core.Message) error {
	options := stanza.Submitted(r.pubsub.Child("publish-options"))
	if ttl := options[expiryField]; ttl != "" && ttl != "max" {
		if err := stanza.SetHeader(m, "TTL", ttl); err != nil {
			return err
		}
		delete(options, expiryField)
	}
	if len(options) == 0 {
		return nil
	}
	return s.meetOptions(r.peer, m.To, options)
}

// checkReplacement holds an item that replaces somebody else's to the permission that retracting that takes.
func (s *Service) checkReplacement(p *peer.Peer, m *core.Message) error {
	if m.Key == "" || m.To.Queue || !s.may(p, core.ActionPublish, m.To) {
		return nil // it replaces nothing
	}
	mayPurge := s.broker.Authorize(p.User, core.ActionPurge, m.To)
	if mayPurge == nil {
		return nil
	}
	old, err := s.broker.Replaced(m.To.Name, m.Key)
	if errors.Is(err, core.ErrNotFound) {
		return nil
	}
	if err != nil || old.Origin == m.Origin {
		return err
	}
	return fmt.Errorf("the item %.200q is somebody else's: %w", m.Key, mayPurge)
}

// message returns what a publish request carries.
func (r request) message() (*core.Message, error) {
	node, err := r.node()
	if err != nil {
		return nil, err
	}
	item := r.verb.Child("item")
	for other := range r.verb.All("item") {
		if other != item {
			return nil, stanza.Errorf(stanza.BadRequest, "publish one item at a time")
		}
	}
	m := &core.Message{To: node, Key: item.Attr("id"), Origin: origin(r.peer), Guarantee: core.AtLeastOnce}
	if m.Body, m.ContentType, err = payload(item); err != nil {
		return nil, err
	}
	// An iq has one child, so its headers must stand somewhere inside; clients differ on where.
	for _, parent := range []*xmlstream.Element{r.pubsub, r.verb, item} {
		if err := stanza.ReadHeaders(parent, m); err != nil {
			return nil, err
		}
	}
	return m, nil
}

func payload(item *xmlstream.Element) (body []byte, contentType string, err error) {
	if item == nil {
		return nil, "", nil
	}
	var element *xmlstream.Element
	for _, child := range item.Children {
		if child.Is(stanza.HeadersSpace, "headers") {
			continue
		}
		if element != nil {
			return nil, "", stanza.PubSubError(stanza.BadRequest, "invalid-payload", "an item holds one element")
		}
		element = child
	}
	if element == nil {
		if len(item.Children) > 0 {
			return nil, "", nil
		}
		return []byte(item.Text()), "", nil
	}
	if body, contentType, err = mapping.ParsePayload(element); err != nil {
		return nil, "", stanza.PubSubError(stanza.BadRequest, "invalid-payload", err.Error())
	}
	return body, contentType, nil
}

const originPrefix = "xmpp:"

func origin(p *peer.Peer) string { return originPrefix + p.JID.Bare().String() }

// retract removes items from a topic's history. One's own need the permission to publish, others' that to purge.
func (s *Service) retract(r request) error {
	node, err := r.node()
	if err != nil {
		return err
	}
	id := r.verb.Child("item").Attr("id")
	switch {
	case len(r.verb.Children) > 1:
		return stanza.Errorf(stanza.BadRequest, "retract one item at a time")
	case node.Queue:
		return stanza.Errorf(stanza.NotAllowed, "a queue's items leave it only by being consumed or purged")
	case id == "":
		return stanza.PubSubError(stanza.BadRequest, "item-required", "name an item")
	}
	mayPurge := s.broker.Authorize(r.peer.User, core.ActionPurge, node)
	if mayPurge != nil && !s.may(r.peer, core.ActionPublish, node) {
		return mayPurge
	}
	items, err := s.kept(node.Name, newest(longestHistory), func(m *core.Message) bool { return mapping.ItemID(m) == id })
	switch {
	case err != nil:
		return err
	case len(items) == 0:
		return stanza.Errorf(stanza.ItemNotFound, "%.200s keeps no item %.200q", node.Name, id)
	case mayPurge != nil && slices.ContainsFunc(items, func(m *core.Message) bool { return m.Origin != origin(r.peer) }):
		return mayPurge
	}
	for _, m := range items {
		if _, err := s.broker.Retract(context.Background(), node.Name, m.ID); err != nil {
			return err
		}
	}
	r.peer.Done(r.Stanza, "")
	s.announce(node, xmlstream.Format("<items node='%s'><retract id='%s'/></items>", node.Name, id))
	return nil
}
