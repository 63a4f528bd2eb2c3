package pubsub

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"bridge/core"
	"bridge/internal/format"
	"bridge/mapping"
	"bridge/xmpp/internal/peer"
)

const maxFormatBytes = 2 << 10

// followPattern parts FILTER [where SELECTOR] [format FORMAT]. In a selector, a word in quotes is no keyword.
var followPattern = regexp.MustCompile(`(?is)^(.*?)(?:\s+(where)(\s+(?:'[^']*'|"[^"]*"|.)+?)?)?(?:\s+(format)(\s.*)?)?$`)

// parseFeed reads the argument of follow. The subscription's Data is its format.
func parseFeed(argument string) (core.Subscription, error) {
	parts := followPattern.FindStringSubmatch(argument)
	filter, selector, template := parts[1], strings.TrimSpace(parts[3]), strings.TrimSpace(parts[5])
	feed := core.Subscription{Key: feedKey + filter, Filter: filter, Selector: selector, Data: template, Guarantee: core.AtLeastOnce}
	switch {
	case filter == "":
		return feed, errors.New("follow needs a filter, such as: follow sensors/#")
	case mapping.ParsePath(filter).Queue:
		return feed, errors.New("only topics can be followed: reading a queue would take its messages from its consumers")
	case parts[2] != "" && selector == "":
		return feed, errors.New("where needs a selector, such as: where $.temp > 30")
	case parts[4] == "":
		return feed, nil
	case template == "":
		return feed, errors.New("format needs a template, such as: format {{.Topic}} is at {{.JSON.temp}}")
	case len(template) > maxFormatBytes:
		return feed, fmt.Errorf("a feed's format may have %d bytes", maxFormatBytes)
	}
	if _, err := format.Parse(template); err != nil {
		return feed, fmt.Errorf("that is not a format: %w", err)
	}
	return feed, nil
}

// describeFeed reverses parseFeed.
func describeFeed(feed core.Subscription) string {
	text := feed.Filter
	if feed.Selector != "" {
		text += " where " + feed.Selector
	}
	if feed.Data != "" {
		text += " format " + feed.Data
	}
	return text
}

// feedsOf returns the subscriptions of a backlog, which may be nil, that are followed by chat, in order of filter.
func feedsOf(backlog *core.Queue) []core.Subscription {
	if backlog == nil {
		return nil
	}
	return slices.DeleteFunc(backlog.Subscriptions(), isNode)
}

// followFeed replaces the selector and the format of a filter that is followed already.
func (s *Service) followFeed(p *peer.Peer, argument string) (string, error) {
	feed, err := parseFeed(argument)
	if err != nil {
		return "", err
	}
	if _, err := s.broker.Selector(feed.Selector); err != nil {
		return "", err
	}
	if err := errors.Join(core.CheckFilter(feed.Filter), s.broker.Authorize(p.User, core.ActionSubscribe, core.TopicAddress(feed.Filter))); err != nil {
		return "", err
	}
	if err := p.Client.Reach(core.TopicAddress(feed.Filter)); err != nil {
		return "", err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.memberLocked(p)
	answer := "You are now following " + describeFeed(feed)
	if slices.Contains(feedsOf(s.backlogOf(p)), feed) {
		answer = "You are following " + describeFeed(feed) + " already."
	}
	_ = s.recordFeedsLocked(p, feed) // first, so that no line is missing there; the call below reports a failure
	if _, err := s.followLocked(m, feed, core.ReplayIfNew); err != nil {
		_ = s.recordFeedsLocked(p) // it only removes
		return "", err
	}
	if err := s.recordFeedsLocked(p); err != nil {
		answer += "\nYour other devices may miss some lines, because the archive cannot keep them: " + err.Error()
	}
	s.watchLocked(p, s.feeds)
	if p.Relayed && !m.watched {
		answer += "\nAccept my contact request, or I cannot tell when you are back."
	}
	return answer, nil
}

func (s *Service) unfollowFeed(p *peer.Peer, filter string) (string, error) {
	filters := s.followed(p)
	if feed, err := parseFeed(filter); err == nil && !slices.Contains(filters, filter) {
		filter = feed.Filter // it may be a whole line from list
	}
	switch {
	case slices.Contains(filters, filter):
		filters = []string{filter}
	case len(filters) == 0:
		return "", errors.New("you follow nothing")
	case !strings.EqualFold(filter, "all") && (filter != "" || len(filters) > 1):
		return "", fmt.Errorf("say unfollow all, or unfollow and one of these:\n%s", strings.Join(filters, "\n"))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if backlog := s.backlogOf(p); backlog != nil {
		for _, filter := range filters {
			backlog.Unsubscribe(p.Client, feedKey+filter)
		}
		s.deleteIfUnusedLocked(backlog)
	}
	_ = s.recordFeedsLocked(p) // removing cannot fail
	return "You no longer follow " + strings.Join(filters, ", "), nil
}

// feedsFollowedBy is feedsOf for p's backlog.
func (s *Service) feedsFollowedBy(p *peer.Peer) []core.Subscription {
	s.mu.Lock()
	defer s.mu.Unlock()
	return feedsOf(s.backlogOf(p))
}

// followed returns the sorted filters that p follows by chat.
func (s *Service) followed(p *peer.Peer) (filters []string) {
	for _, feed := range s.feedsFollowedBy(p) {
		filters = append(filters, feed.Filter)
	}
	return filters
}

func (s *Service) listFeeds(p *peer.Peer) string {
	lines := []string{"You follow:"}
	for _, feed := range s.feedsFollowedBy(p) {
		lines = append(lines, describeFeed(feed))
	}
	if len(lines) == 1 {
		return "You follow nothing. Say topics to see what there is."
	}
	return strings.Join(lines, "\n")
}
