package pep

import (
	"cmp"
	"crypto/rand"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/stanza"
)

// This file has the requests that only a node's owner may make.

func (s *service) publishLocked(r request) error {
	published, err := readItem(r.verb)
	if err != nil {
		return err
	}
	if r.name == legacyBookmarks {
		return s.publishLegacyLocked(r, published)
	}
	n, err := s.loadLocked(r.peer, r.address())
	if err != nil {
		return err
	}
	wanted, err := n.Config.with(r.First().Child("publish-options"))
	switch {
	case err != nil:
		return stanza.PubSubError(stanza.Conflict, "precondition-not-met", err.Error())
	case (n.stored || len(n.Items) > 0) && !wanted.equal(n.Config):
		return stanza.PubSubError(stanza.Conflict, "precondition-not-met", "the node is configured otherwise")
	}
	n.Config = wanted
	n.remove(published.ID)
	if len(n.Items) >= maxItems { // its owner has asked to keep all
		return errNodeFull
	}
	n.Items = append(n.Items, published)
	n.trim()
	if err := s.saveLocked(n); err != nil {
		return err
	}
	r.peer.Done(r.Stanza, publishedAnswer(r.name, published.ID))
	s.notifyLocked(r.peer, n, n.itemEvent(published))
	return nil
}

var errNodeFull = stanza.PubSubError(stanza.Conflict, "node-full", "the node has as many items as it can; remove some")

func publishedAnswer(node, id string) xmlstream.XML {
	return stanza.PubSub(stanza.PubSubSpace, xmlstream.Format("<publish node='%s'><item id='%s'/></publish>", node, id))
}

func readItem(publish *xmlstream.Element) (item, error) {
	e := publish.Child("item")
	switch {
	case e == nil:
		return item{}, stanza.PubSubError(stanza.BadRequest, "item-required", "publish an item")
	case len(publish.Children) > 1:
		return item{}, stanza.Errorf(stanza.BadRequest, "publish one item at a time")
	case len(e.Children) == 0:
		return item{}, stanza.PubSubError(stanza.BadRequest, "payload-required", "an item holds one element")
	case len(e.Children) > 1:
		return item{}, stanza.PubSubError(stanza.BadRequest, "invalid-payload", "an item holds one element")
	case len(e.Attr("id")) > maxName:
		return item{}, stanza.Errorf(stanza.NotAcceptable, "the item's id is longer than %d bytes", maxName)
	}
	payload := e.First().XML()
	if len(payload) > maxNodeBytes/2 {
		return item{}, stanza.PubSubError(stanza.NotAcceptable, "payload-too-big", "an item may have 1 MB")
	}
	return item{ID: cmp.Or(e.Attr("id"), rand.Text()), Payload: payload, Time: int64(core.Now())}, nil
}

func (s *service) retractLocked(r request) error {
	n, err := s.existingLocked(r)
	if err != nil {
		return err
	}
	var events []xmlstream.XML
	for e := range r.verb.All("item") {
		id := e.Attr("id")
		if n.index(id) < 0 {
			return stanza.Errorf(stanza.ItemNotFound, "the node has no item %.200q", id)
		}
		n.remove(id)
		events = append(events, n.retractEvent(id))
	}
	if events == nil {
		return stanza.PubSubError(stanza.BadRequest, "item-required", "name an item")
	}
	if err := s.saveRemovalLocked(r.peer, n); err != nil {
		return err
	}
	r.peer.Done(r.Stanza, "")
	if notify, _ := stanza.ParseFlag(r.verb.Attr("notify")); !notify && n.Config.QuietRetract {
		events = nil
	}
	s.notifyLocked(r.peer, n, events...)
	return nil
}

func (s *service) createLocked(r request) error {
	r.name = cmp.Or(r.name, rand.Text())
	n, err := s.loadLocked(r.peer, r.address())
	switch {
	case err != nil:
		return err
	case n.stored:
		return stanza.Errorf(stanza.Conflict, "the node %.200q exists already", r.name)
	}
	if err := s.reconfigureLocked(n, r.First().Child("configure")); err != nil {
		return err
	}
	r.peer.Done(r.Stanza, stanza.PubSub(stanza.PubSubSpace, xmlstream.Format("<create node='%s'/>", r.name)))
	return nil
}

func (s *service) showDefaultLocked(r request) error {
	return r.reply("<default>" + defaultConfig.form(s.host.Groups(r.owner)) + "</default>")
}

func (s *service) showConfigurationLocked(r request) error {
	n, err := s.existingLocked(r)
	if err != nil {
		return err
	}
	return r.reply(xmlstream.Format("<configure node='%s'>%s</configure>", r.name, n.Config.form(s.host.Groups(r.owner))))
}

func (s *service) configureLocked(r request) error {
	n, err := s.existingLocked(r)
	if err == nil {
		err = s.reconfigureLocked(n, r.verb)
	}
	if err == nil {
		r.peer.Done(r.Stanza, "")
	}
	return err
}

func (s *service) reconfigureLocked(n *node, parent *xmlstream.Element) (err error) {
	if stanza.Submitted(parent)[accessField] == "authorize" {
		return stanza.PubSubError(stanza.NotAcceptable, "unsupported-access-model", "the access model may be open, presence, roster or whitelist")
	}
	n.Config, err = n.Config.with(parent)
	if err != nil {
		return stanza.Errorf(stanza.NotAcceptable, "%v", err)
	}
	n.trim()
	return s.saveLocked(n)
}

func (s *service) purgeLocked(r request) error {
	return s.emptyLocked(r, func(n *node) (xmlstream.XML, error) {
		return xmlstream.Format("<purge node='%s'/>", r.name), s.saveRemovalLocked(r.peer, n)
	})
}

func (s *service) deleteLocked(r request) error {
	return s.emptyLocked(r, func(n *node) (event xmlstream.XML, err error) {
		if !n.Config.QuietDelete {
			event = xmlstream.Format("<delete node='%s'/>", r.name)
		}
		if isBookmarks(r.name) { // a record must stay, or those from private storage would come back
			n.Config = bookmarksConfig
			return event, s.saveRemovalLocked(r.peer, n)
		}
		s.nodes.Delete(r.owner, r.name)
		return event, nil
	})
}

// emptyLocked takes all items out of the node that r names, and lets store keep that and name the event.
func (s *service) emptyLocked(r request, store func(*node) (event xmlstream.XML, err error)) error {
	n, err := s.existingLocked(r)
	if err != nil {
		return err
	}
	n.Items = nil
	event, err := store(n)
	if err != nil {
		return err
	}
	r.peer.Done(r.Stanza, "")
	s.notifyLocked(r.peer, n, event)
	return nil
}
