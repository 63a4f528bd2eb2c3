package mosquitto

import (
	"regexp"
	"slices"
	"strings"

	"bridge/core"
	"bridge/internal/auth"
	"bridge/mapping"
)

// eventsFilter has what Bridge tells of its clients. Mosquitto has no such topics, so no line was meant to grant them.
const eventsFilter = "$SYS/events/#"

var (
	actions = map[access][]core.Action{
		read:      {core.ActionSubscribe},
		write:     {core.ActionPublish},
		readWrite: {core.ActionPublish, core.ActionSubscribe},
		deny:      {core.ActionPublish, core.ActionSubscribe},
	}

	// bracedLevel matches a level with what the configuration would take for a placeholder.
	bracedLevel   = regexp.MustCompile(`[^/]*\{\w+\}[^/]*`)
	reachesEvents = regexp.MustCompile(`^\$(#|SYS/(#|(\+|events)/.*))$`)
)

// A granter turns the rules of one ACL file into entries of allow and deny.
type granter struct {
	im       *Import
	at       addresses // nil is every listener
	nameIsID bool
	override bool // a pattern denies something, so a client's own lines must say that they come first
}

// addTopics adds a client's own lines, in which nothing is filled in.
func (g granter) addTopics(to *rights, rules []rule) {
	for _, r := range rules {
		entry := grant{Override: g.override && r.access != deny}
		if strings.ContainsAny(r.filter, "{%") {
			entry.Placeholders = auth.NoPlaceholders
		}
		g.add(to, r, entry)
	}
}

func (g granter) addPatterns(to *rights, rules []rule) {
	client := auth.ClientPlaceholder
	if g.nameIsID {
		client = auth.UserPlaceholder
	}
	placeholders := strings.NewReplacer("%u", auth.UserPlaceholder, "%c", client)
	for _, r := range rules {
		if bracedLevel.MatchString(r.filter) {
			if r.access != deny {
				g.im.note(r.place, "the pattern is left out: a word in braces would be taken for a placeholder")
				continue
			}
			r.filter = bracedLevel.ReplaceAllString(r.filter, "+")
			g.im.note(r.place, "the pattern denies %q, which is more: a word in braces would be taken for a placeholder", r.filter)
		}
		r.filter = placeholders.Replace(r.filter)
		g.add(to, r, grant{Placeholders: auth.Verbatim})
	}
}

func (g granter) add(to *rights, r rule, entry grant) {
	entry.Actions, entry.Listeners = actions[r.access], g.at
	switch {
	case !sendable(r.filter):
		g.im.note(r.place, "the line is left out: its topic holds a tab or another control character, or is not UTF-8, so it matched nothing")
	case mapping.ParsePath(r.filter).Queue:
		g.im.note(r.place, "the line is left out: in Bridge $queue/ names a queue, and not a topic")
	case r.access == deny:
		to.Deny = merge(to.Deny, entry, r.filter)
	default:
		to.Allow = merge(to.Allow, entry, r.filter)
		if r.access != write && reachesEvents.MatchString(r.filter) {
			to.Deny = merge(to.Deny, grant{Actions: actions[read], Listeners: g.at}, eventsFilter)
		}
	}
}

// merge adds a filter to the entry that is like the given one in all else, or appends that.
func merge(entries []*grant, like grant, filter string) []*grant {
	i := slices.IndexFunc(entries, func(e *grant) bool {
		return slices.Equal(e.Actions, like.Actions) && slices.Equal(e.Listeners, like.Listeners) &&
			e.Placeholders == like.Placeholders && e.Override == like.Override
	})
	if i < 0 {
		i, entries = len(entries), append(entries, &like)
	}
	if topics := entries[i].Topic; len(topics) == 0 || topics[len(topics)-1] != filter {
		entries[i].Topic = append(entries[i].Topic, filter)
	}
	return entries
}
