package pubsub

import (
	"bridge/core"
	"bridge/internal/format"
	"bridge/internal/xmlstream"
	"bridge/mapping"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

const (
	// cachedFormats bounds the compiled formats that one reader keeps.
	cachedFormats = 64

	// A longer line is recalled from the archive as a notice, so that it fits on a page.
	archivedLineBytes = 1 << 20
)

// A chatView shows messages as chat from the feeds contact. Each resource gets
// its own copy from here, so its server is asked to make none.
type chatView struct {
	service *Service
	format  *format.Format // nil for the topic and the text
	quiet   bool           // a format that fails is not counted, since it was when the line was first sent
}

// Show returns no notice if the format makes no line of m.
func (v chatView) Show(m *core.Message) peer.Notice {
	text := v.text(m)
	if text == "" {
		return ""
	}
	return peer.Notice(xmlstream.Format(" from='%s' type='chat' id='%d'><body>%s</body>%s"+
		"<private xmlns='"+stanza.CarbonsSpace+"'/><no-copy xmlns='urn:xmpp:hints'/>",
		v.service.feeds, m.ID, xmlstream.Text(text), stanza.Headers(m)))
}

// text shows a message unformatted if it does not fit the format, or only stands in for a larger one.
func (v chatView) text(m *core.Message) string {
	if _, isNotice := m.Header(shortenedHeader); v.format != nil && !isNotice {
		text, err := v.format.ApplyText(m, mapping.Text)
		if err == nil {
			return string(text)
		}
		if !v.quiet {
			v.service.broker.Reporter().FormatFailed("a feed", m, err)
		}
	}
	return line(m, mapping.Text(m))
}

func line(m *core.Message, text string) string { return m.To.Name + ": " + text }

// feedFormats are the compiled formats of one reader's feeds, by their text.
type feedFormats map[string]*format.Format

// of returns the format of the first feed among the subscriptions that has one and covers m's topic, or nil.
func (f *feedFormats) of(m *core.Message, subscriptions []core.Subscription) *format.Format {
	for _, s := range subscriptions {
		if !isFeed(s) || s.Data == "" || !core.MatchFilter(s.Filter, m.To.Name) {
			continue
		}
		if (*f)[s.Data] == nil {
			if *f == nil || len(*f) >= cachedFormats {
				*f = feedFormats{}
			}
			(*f)[s.Data], _ = format.Parse(s.Data) // it was valid when it was stored
		}
		return (*f)[s.Data]
	}
	return nil
}

// ArchivedLines implements archive.Feeds. A line has the format that its feed has now.
func (s *Service) ArchivedLines(p *peer.Peer, in *core.Log) func(*core.Message) xmlstream.XML {
	var formats feedFormats
	return func(m *core.Message) xmlstream.XML {
		if !s.may(p, core.ActionSubscribe, m.To) {
			return ""
		}
		view := chatView{service: s, format: formats.of(m, in.Matching(m)), quiet: true}
		n := view.Show(m)
		switch {
		case n == "":
			return ""
		case len(n) > archivedLineBytes:
			n = view.Show(shortened(p, m))
		}
		return xmlstream.Format("<message to='%s'%s</message>", p.JID.Bare(), xmlstream.XML(n))
	}
}

// marks returns what follows a notice: the delay and, for a feed's line, its id in the archive of p's account.
func (s *Service) marks(p *peer.Peer, view peer.View, m *core.Message, delay xmlstream.XML) xmlstream.XML {
	if _, isLine := view.(chatView); !isLine || p.Relayed {
		return delay
	}
	return delay + s.archive.Mark(p.JID, s.archive.Feeds(p.JID), m)
}

// recordFeedsLocked makes the archive of p's account keep what the account follows, and any feed that it is about to.
// Behind a component, the account's own server keeps its archive.
func (s *Service) recordFeedsLocked(p *peer.Peer, coming ...core.Subscription) error {
	if p.Relayed || p.Guest {
		return nil
	}
	feeds := coming
	for _, feed := range feedsOf(s.backlogOf(p)) {
		if len(coming) == 0 || feed.Key != coming[0].Key {
			feeds = append(feeds, feed)
		}
	}
	if len(feeds) == 0 && s.archive.Feeds(p.JID) == nil {
		return nil
	}
	log, err := s.archive.OpenFeeds(p.JID)
	if err != nil {
		return err
	}
	return log.Record(p.Client, feeds)
}
