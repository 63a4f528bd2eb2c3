package muc

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/mapping"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

const (
	nickHeader       = "nick"
	jidHeader        = "jid"
	extensionsHeader = "extensions" // XML, if it is the first header of a typed line

	ownNick = "bridge" // the room's own; Gajim cannot show a line that has none

	maxIDBytes   = 200
	maxNickBytes = 200
)

// A view is one room under one rule. It shows messages as lines, and a new rule makes a new view.
//
// Unlike its headers, a message's Origin cannot be forged, so that says what the message is to the room:
//
//	xmpp:ROOM        published from the room, whose occupants get the typed line in its place
//	xmpp:ROOM/ID     typed in the room, in a stanza with that id
//	xmpp:ROOM#COUNT  made by the room's lineFilter, which has held back so many before it
//	anything else    a message of one of the room's topics, as it was published
type view struct {
	mapping.Room
	service *Service
	jid     stanza.JID
	origin  string
	selects core.Selector // nil selects all

	lastAuthor atomic.Pointer[author] // saves a hash for each line of one who goes on speaking

	// Busy topics do not push what people have said out of the history. Both logs are nil if the room keeps none.
	topicLines, typedLines *core.Log
}

func (s *Service) newView(rule mapping.Room, jid stanza.JID) (*view, error) {
	selects, err := s.broker.Selector(rule.Selector)
	return &view{Room: rule, service: s, jid: jid, origin: "xmpp:" + jid.String(), selects: selects}, err
}

// subscription returns what the room wants of its topics.
func (v *view) subscription() core.Subscription {
	return core.Subscription{Key: "topic", Filter: v.Filter, Selector: v.Selector, SkipOrigin: v.origin}
}

// typedHere reports whether m is a line that was typed in this room.
func (v *view) typedHere(m *core.Message) (id string, ok bool) { return v.cutOrigin(m, "/") }

// filteredHere reports whether m is a line that the room's lineFilter has made.
func (v *view) filteredHere(m *core.Message) (heldBack string, ok bool) { return v.cutOrigin(m, "#") }

func (v *view) cutOrigin(m *core.Message, separator string) (string, bool) {
	rest, ok := strings.CutPrefix(m.Origin, v.origin)
	if !ok {
		return "", false
	}
	return strings.CutPrefix(rest, separator)
}

// permits reports whether user may see the lines on a topic. Only post_to can lie outside the filter, and all see that.
func (v *view) permits(user core.Identity, topic core.Address) bool {
	return v.service.broker.Authorize(user, core.ActionSubscribe, topic) == nil || !core.MatchFilter(v.Filter, topic.Name)
}

// typedTopic returns the topic whose permissions, TTL and purge apply to the typed lines.
func (v *view) typedTopic() core.Address { return core.TopicAddress(cmp.Or(v.PostTo, v.Filter)) }

// text returns what a message of one of the room's topics says. It reports false if the format gives no line.
func (v *view) text(m *core.Message) (string, bool) {
	text, shown := mapping.Line(v.Format, m, func(err error) { v.service.broker.Reporter().FormatFailed("room "+v.Name, m, err) })
	if nick, ok := m.Header(nickHeader); ok && !v.Formatted() {
		text = nick + ": " + text
	}
	return text, shown
}

// Show implements peer.View. The notice is empty if m makes no line.
func (v *view) Show(m *core.Message) peer.Notice { return v.show(m, nil) }

// show is Show, shortened for a peer unless that is nil.
func (v *view) show(m *core.Message, shortenFor *peer.Peer) peer.Notice {
	var nick string
	var content xmlstream.XML
	id, typed := v.typedHere(m)
	if typed {
		nick, _ = m.Header(nickHeader)
		content = v.typedContent(m, shortenFor)
	} else {
		id, nick, content = "", nickFor(m.To.Name), v.topicContent(m, shortenFor)
	}
	if content == "" {
		return ""
	}
	room, stableID := xmlstream.Value(v.jid.String()), stanza.MessageID(m)
	return peer.Notice(" from='" + room + "/" + xmlstream.Value(nick) + "' type='groupchat' id='" + cmp.Or(xmlstream.Value(id), stableID) + "'>" +
		content + "<stanza-id xmlns='" + idSpace + "' by='" + room + "' id='" + stableID + "'/>")
}

func (v *view) topicContent(m *core.Message, shortenFor *peer.Peer) xmlstream.XML {
	var text string
	if heldBack, ok := v.filteredHere(m); ok {
		count, _ := strconv.Atoi(heldBack) // the lineFilter has written it
		text = withHeldBack(string(m.Body), count)
	} else if v.selects != nil && !v.selects(m) {
		return "" // it is in the history from before the selector
	} else if text, ok = v.text(m); !ok {
		return ""
	}
	if shortenFor != nil {
		return body(shortenFor.Shortened(text, len(m.Body)))
	}
	return body(text) + stanza.Headers(m)
}

func withHeldBack(text string, count int) string {
	if count == 0 {
		return text
	}
	return fmt.Sprintf("%s (%d held back)", text, count)
}

func (v *view) typedContent(m *core.Message, shortenFor *peer.Peer) (content xmlstream.XML) {
	if len(m.Headers) > 0 && m.Headers[0].Name == extensionsHeader {
		content = xmlstream.XML(m.Headers[0].Value)
	}
	text := mapping.Text(m)
	if shortenFor != nil && len(content) > shortenFor.Budget()/2 {
		content = ""
	}
	switch {
	case text == "" && content != "": // such as a reaction
	case shortenFor != nil:
		content = body(shortenFor.Shortened(text, len(m.Body))) + content
	default:
		content = body(text) + content
	}
	if jid, ok := m.Header(jidHeader); ok {
		content += v.occupantID(jid)
	}
	return content
}

func body(text string) xmlstream.XML { return "<body>" + xmlstream.Text(text) + "</body>" }

type author struct {
	jid        string
	occupantID xmlstream.XML
}

// occupantID returns the element of XEP-0421 for a bare JID. It stays the same under any nick.
func (v *view) occupantID(jid string) xmlstream.XML {
	if last := v.lastAuthor.Load(); last != nil && last.jid == jid {
		return last.occupantID
	}
	mac := hmac.New(sha256.New, v.service.occupantKey)
	mac.Write([]byte(v.Name + " " + jid))
	element := xmlstream.XML("<occupant-id xmlns='" + occupantIDSpace + "' id='" + base64.RawURLEncoding.EncodeToString(mac.Sum(nil)[:18]) + "'/>")
	v.lastAuthor.Store(&author{jid, element})
	return element
}

// notice returns m as a line, shortened if it could not reach p otherwise.
func (v *view) notice(p *peer.Peer, m *core.Message) peer.Notice {
	if n := v.service.notices.Show(v, m); p.Fits(xmlstream.XML(n)) {
		return n
	}
	return v.show(m, p)
}
