package pubsub

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/mapping"
	"bridge/xmpp/internal/adhoc"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

const help = `I send you what is published on the topics that you follow, and keep it for you while you are away.
follow FILTER – such as sensors/kitchen/temp, sensors/+/temp or sensors/#
follow FILTER where SELECTOR – only what matches, such as: follow sensors/# where $.temp > 30
follow FILTER format TEMPLATE – your own line, such as: follow sensors/# format {{.Topic}} is at {{.JSON.temp}}
unfollow FILTER – or: unfollow all
list – what you follow
last [COUNT] [FILTER] – the latest messages that a topic keeps
topics [FILTER] – what there is to follow
help – this text`

const (
	usualLast   = 5
	longestList = 50
)

func (s *Service) handleFeeds(p *peer.Peer, st *stanza.Stanza) error {
	switch {
	case st.Asks(stanza.InfoSpace, "query"):
		return p.Reply(st, stanza.Info{Node: st.First().Attr("node"), Category: "client", Type: "bot", Name: "Feeds", Features: []string{adhoc.Space}}.XML())
	case st.Asks("vcard-temp", "vCard") && st.Type == "get":
		return p.Reply(st, "<vCard xmlns='vcard-temp'><NICKNAME>Feeds</NICKNAME></vCard>")
	case st.Name != stanza.Message:
		return stanza.ErrUnhandled
	}
	body := strings.TrimSpace(st.Body())
	if body == "" || st.Type == "groupchat" || st.Type == "headline" {
		return nil // a typing notice, or not meant for us
	}
	command, argument, _ := strings.Cut(body, " ")
	p.Client.HoldDeliveries(func() {
		answer, err := s.runCommand(p, strings.ToLower(command), strings.TrimSpace(argument))
		if err != nil {
			answer = "Sorry, " + err.Error()
		}
		content := xmlstream.Text(answer)
		if !p.Fits(content) {
			content = xmlstream.Text(p.Shortened(answer, len(answer)))
		}
		p.Answer(stanza.Envelope{Name: stanza.Message, Type: "chat", ID: rand.Text(), From: s.feeds, To: p.JID}.Wrap("<body>"+content+"</body>"), core.OnceStored)
	})
	return nil
}

func (s *Service) runCommand(p *peer.Peer, command, argument string) (answer string, err error) {
	switch command {
	case "follow":
		return s.followFeed(p, argument)
	case "unfollow":
		return s.unfollowFeed(p, argument)
	case "list":
		return s.listFeeds(p), nil
	case "last":
		return s.last(p, argument)
	case "topics":
		return s.topics(p, cmp.Or(argument, "#"))
	case "help", "?":
		return help, nil
	}
	return fmt.Sprintf("I do not know %.40q. %s", command, help), nil
}

func (s *Service) last(p *peer.Peer, argument string) (string, error) {
	count := usualLast
	first, rest, _ := strings.Cut(argument, " ")
	if n, err := strconv.Atoi(first); err == nil && n > 0 {
		count, argument = min(n, longestList), strings.TrimSpace(rest)
	}
	filters := []string{argument}
	if argument == "" {
		filters = s.followed(p)
		if len(filters) == 0 {
			return "", errors.New("you follow nothing, so name a filter, such as: last sensors/#")
		}
	}
	var all []*core.Message
	for _, filter := range filters {
		if err := core.CheckFilter(filter); err != nil {
			return "", err
		}
		items, err := s.items(p, core.TopicAddress(filter), choice{newest: count})
		if err != nil {
			return "", err
		}
		all, _ = newest(count).cut(append(all, items...))
	}
	if len(all) == 0 {
		return "Nothing is kept there. A topic keeps its retained message, and a history if a rule gives it one.", nil
	}
	var lines []string
	for _, m := range all {
		lines = append(lines, m.Time.Time().UTC().Format("Jan 2 15:04 MST ")+line(m, mapping.Headline(mapping.Text(m))))
	}
	return strings.Join(lines, "\n"), nil
}

func (s *Service) topics(p *peer.Peer, filter string) (string, error) {
	if err := core.CheckFilter(filter); err != nil {
		return "", err
	}
	topics := slices.DeleteFunc(s.broker.Operator().Topics(filter), func(topic string) bool {
		return !s.may(p, core.ActionSubscribe, core.TopicAddress(topic))
	})
	switch more := len(topics) - longestList; {
	case len(topics) == 0:
		return "Nothing has been published there lately. You can follow a topic before it is used.", nil
	case more > 0:
		topics = append(topics[:longestList], fmt.Sprintf("and %d more. Narrow it down, such as: topics sensors/#", more))
	}
	return strings.Join(topics, "\n"), nil
}

// Forget deletes the backlog of an account whose user has been removed, with all that it follows.
func (s *Service) Forget(account stanza.JID) {
	if backlog := s.broker.Queue(backlogName(account)); backlog != nil {
		backlog.Delete()
	}
}

// ForgetRemoved is Forget for each backlog whose owner has been removed. It also reaches
// the followers behind a component, who have no account on the built-in server.
func (s *Service) ForgetRemoved(removed func(owner core.Identity) bool) {
	for _, backlog := range s.backlogs() {
		if removed(backlog.Owner()) {
			backlog.Delete()
		}
	}
}
