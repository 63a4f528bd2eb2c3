package pep

import (
	"strings"

	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/stanza"
)

// A subscription that was asked for is stored with the subscriber's account, so that it counts against that
// account's bound and goes with it. Its key is OWNER/NODE. Its value is the node's id, a slash, and the resource if any.

func (a address) key() string { return a.owner.Local + "/" + a.name }

// subscribedAddresses returns the nodes that an account has subscribed to. Some may have been deleted.
func (s *service) subscribedAddresses(account stanza.JID) (all []address) {
	for _, key := range s.subscriptions.Keys(account) {
		owner, name, _ := strings.Cut(key, "/")
		all = append(all, address{stanza.JID{Local: owner, Domain: account.Domain}, name})
	}
	return all
}

// subscriberOf returns the JID with which an account has subscribed to a node, if it has.
func (s *service) subscriberOf(account stanza.JID, n *node) (stanza.JID, bool) {
	record, _ := s.subscriptions.Get(account, n.address.key())
	resource, ok := strings.CutPrefix(string(record), n.ID+"/")
	return account.With(resource), ok
}

func (s *service) noteSubscriberLocked(account stanza.JID, a address) {
	if s.subscribers[a] == nil {
		s.subscribers[a] = map[stanza.JID]bool{}
	}
	s.subscribers[a][account] = true
}

func (s *service) forgetSubscriberLocked(account stanza.JID, a address) {
	delete(s.subscribers[a], account)
	if len(s.subscribers[a]) == 0 {
		delete(s.subscribers, a)
	}
}

func (s *service) removed(account stanza.JID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for a := range s.subscribers {
		s.forgetSubscriberLocked(account, a)
	}
}

// subscriber returns the JID that r names: the sender's own, full or bare.
func (r request) subscriber() (stanza.JID, error) {
	jid, err := stanza.ParseJID(r.verb.Attr("jid"))
	if err != nil || jid != r.peer.JID && jid != r.peer.JID.Bare() {
		return jid, stanza.PubSubError(stanza.BadRequest, "invalid-jid", "the jid must be your own, bare or full")
	}
	return jid, nil
}

func (s *service) subscribeLocked(r request) error {
	jid, err := r.subscriber()
	if err != nil {
		return err
	}
	if len(stanza.Submitted(r.First().Child("options"))) > 0 {
		return stanza.PubSubUnsupported(r.Type, r.First().Child("options"))
	}
	n, err := s.existingLocked(r)
	if err != nil {
		return err
	}
	if err := s.subscriptions.Put(jid.Bare(), n.address.key(), []byte(n.ID+"/"+jid.Resource)); err != nil {
		return err
	}
	s.noteSubscriberLocked(jid.Bare(), n.address)
	r.peer.Done(r.Stanza, stanza.PubSub(stanza.PubSubSpace, subscription(r.name, jid)))
	if n.Config.SendLast != sendNever {
		send(r.peer, r.owner, n.lastEvent())
	}
	return nil
}

func (s *service) unsubscribeLocked(r request) error {
	jid, err := r.subscriber()
	if err != nil {
		return err
	}
	if _, ok := s.subscriptions.Get(jid.Bare(), r.address().key()); !ok {
		return stanza.PubSubError(stanza.UnexpectedRequest, "not-subscribed", jid.String()+" has no such subscription")
	}
	s.subscriptions.Delete(jid.Bare(), r.address().key())
	s.forgetSubscriberLocked(jid.Bare(), r.address())
	r.peer.Done(r.Stanza, "")
	return nil
}

func (s *service) listSubscriptionsLocked(r request) error {
	account := r.peer.JID.Bare()
	var list []xmlstream.XML
	for _, a := range s.subscribedAddresses(account) {
		if a.owner != r.owner || r.name != "" && a.name != r.name {
			continue
		}
		n, err := s.loadLocked(r.peer, a)
		if err != nil {
			return err
		}
		if jid, ok := s.subscriberOf(account, n); ok {
			list = append(list, subscription(a.name, jid))
		}
	}
	return r.reply(xmlstream.Format("<subscriptions%s>%s</subscriptions>", xmlstream.Attr("node", r.name), xmlstream.Join(list)))
}

func subscription(node string, jid stanza.JID) xmlstream.XML {
	return xmlstream.Format("<subscription node='%s' jid='%s' subscription='subscribed'/>", node, jid)
}
