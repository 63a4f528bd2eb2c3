package pubsub

import (
	"errors"
	"slices"
	"strings"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/mapping"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

// An eventView shows messages as pubsub events. They are headlines, which a
// server neither stores nor sends to a resource other than the one addressed.
type eventView struct {
	service *Service
	queue   string // the node's, if the messages come from a named queue
}

func (v eventView) Show(m *core.Message) peer.Notice {
	node := m.To
	if v.queue != "" {
		node = core.QueueAddress(v.queue)
	}
	return peer.Notice(" from='" + xmlstream.Value(v.service.domain.String()) + "' type='headline' id='" + stanza.MessageID(m) + "'>" +
		"<event xmlns='" + eventSpace + "'><items node='" + xmlstream.Value(mapping.Path(node)) + "'>" + item(m) + "</items></event>" +
		eventHeaders(node, m))
}

// eventHeaders leaves out the content type that Bridge has given to an XMPP client's text. The payload says as much.
func eventHeaders(node core.Address, m *core.Message) xmlstream.XML {
	contentType := m.ContentType
	if contentType == "text/plain" && strings.HasPrefix(m.Origin, originPrefix) {
		contentType = ""
	}
	return stanza.HeadersFrom(node, contentType, m)
}

var errLongName = errors.New("the topic's name alone is more than the XMPP server takes")

// notice returns m as v shows it, shortened if it could not reach p otherwise.
func (s *Service) notice(p *peer.Peer, v peer.View, m *core.Message) peer.Notice {
	if n := s.notices.Show(v, m); p.Fits(xmlstream.XML(n)) {
		return n
	}
	return v.Show(shortened(p, m))
}

// An eventEncoder writes the deliveries of a subscription with no backlog, or those of a named queue.
type eventEncoder struct {
	service *Service
	peer    *peer.Peer
	view    peer.View
	since   core.Instant // what is older has waited
}

func (e *eventEncoder) Encode(out *core.Buffer, d *core.Delivery) error {
	n := e.service.notice(e.peer, e.view, d.Message())
	if !e.peer.Fits(xmlstream.XML(n)) {
		return errLongName
	}
	e.peer.Append(out, d, n, e.service.delay(d, e.since))
	return nil
}

// delay returns the elements that tell of a delivery's past.
func (s *Service) delay(d *core.Delivery, since core.Instant) xmlstream.XML {
	switch m := d.Message(); {
	case d.Attempts() > 0:
		return stanza.Delay(s.domain, m.Time) + xmlstream.Format("<redelivered xmlns='urn:bridge:delivery' attempts='%d'/>", d.Attempts())
	case d.Redelivered():
		return stanza.Delay(s.domain, m.Time) + "<redelivered xmlns='urn:bridge:delivery'/>"
	case m.Time < since || d.Replayed() || d.FromHistory():
		return stanza.Delay(s.domain, m.Time)
	}
	return ""
}

// A backlogEncoder writes a follower's deliveries, as events, chat or both.
// One resource settles them. The others that are present get copies.
type backlogEncoder struct {
	service  *Service
	peer     *peer.Peer
	follower *follower
	consumer func() *core.Consumer
	backlog  *core.Queue
	since    core.Instant
	formats  feedFormats
}

func (e *backlogEncoder) Encode(out *core.Buffer, d *core.Delivery) error {
	if d.Redelivered() && e.peer.SkipIfReceived(out, d) {
		return nil
	}
	s, m := e.service, d.Message()
	subscriptions := e.consumer().Matching(m)
	if len(subscriptions) == 0 { // it came in under one that has ended since
		subscriptions = e.backlog.Subscriptions()
		subscriptions = subscriptions[:min(1, len(subscriptions))]
	}
	views := make([]peer.View, 0, 2)
	if slices.ContainsFunc(subscriptions, isFeed) {
		views = append(views, chatView{service: s, format: e.formats.of(m, subscriptions)})
	}
	if len(views) == 0 || slices.ContainsFunc(subscriptions, isNode) {
		views = append(views, eventView{service: s})
	}
	delay := s.delay(d, e.since)
	for i, view := range views {
		n := s.notice(e.peer, view, m)
		if !e.peer.Fits(xmlstream.XML(n)) {
			return errLongName
		}
		var settles *core.Delivery
		if i == len(views)-1 {
			settles = d
		}
		if n == "" { // the format makes no line of it
			e.peer.Skip(out, settles)
			continue
		}
		e.peer.Append(out, settles, n, s.marks(e.peer, view, m, delay))
		if !d.Redelivered() {
			e.copyToOthers(view, m, delay)
		}
	}
	return nil
}

func (e *backlogEncoder) copyToOthers(view peer.View, m *core.Message, delay xmlstream.XML) {
	for _, other := range *e.follower.attached.Load() {
		if other == e.peer || other.Congested() {
			continue
		}
		n := e.service.notice(other, view, m)
		if len(n) > other.Budget() { // no rule on slow consumers paces a copy
			n = view.Show(shortened(other, m))
		}
		other.SendCopy(m, other.Message(n, e.service.marks(other, view, m, delay)))
	}
}

// announce sends an event to the subscribers of a node that are here now.
func (s *Service) announce(node core.Address, event xmlstream.XML) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for p, m := range s.members {
		if m.subscribesToLocked(node) && s.may(p, core.ActionSubscribe, node) {
			s.notifyLocked(p, event)
		}
	}
}

func (s *Service) notifyLocked(p *peer.Peer, event xmlstream.XML) {
	envelope := stanza.Envelope{Name: stanza.Message, Type: "headline", From: s.domain, To: p.JID}
	p.Send(envelope.Wrap("<event xmlns='" + eventSpace + "'>" + event + "</event>"))
}
