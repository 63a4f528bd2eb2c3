package rabbitmq

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"bridge/core"
	"bridge/internal/auth"
)

type userEntry struct {
	Name           string  `yaml:"name"`
	Password       string  `yaml:"password,omitempty"`
	PasswordHash   string  `yaml:"password_hash,omitempty"`
	Admin          bool    `yaml:"admin,omitempty"`
	MaxConnections int64   `yaml:"max_connections,omitempty"`
	Allow          []grant `yaml:"allow,omitempty"`
	Deny           []grant `yaml:"deny,omitempty"`
}

type grant struct {
	Actions []core.Action `yaml:"actions,flow"`
	Queue   []string      `yaml:"queue,flow,omitempty"`
	Topic   []string      `yaml:"topic,flow,omitempty"`
}

// defaultExchange is the name by which RabbitMQ's permissions know it.
const defaultExchange = "amq.default"

var builtInExchanges = []string{"amq.direct", "amq.fanout", "amq.headers", "amq.match"}

func (im *Import) translateUsers() {
	permissions := make(map[string][]permission)
	for _, p := range im.Permissions {
		permissions[p.User] = append(permissions[p.User], p)
	}
	for _, u := range im.Users {
		if u.Name == "guest" {
			im.note(`user "guest" can log in to RabbitMQ only from its own machine; remove it before you listen on other addresses`)
		}
		entry := userEntry{Name: u.Name, Password: u.Password, PasswordHash: im.hashOf(u), Admin: slices.Contains(u.Tags, "administrator")}
		if limit, _ := u.Limits["max-connections"].(int64); limit > 0 {
			entry.MaxConnections = limit
		}
		if _, limited := u.Limits["max-channels"]; limited {
			im.note("the max-channels of user %q is left out", u.Name)
		}
		if !entry.Admin {
			for _, p := range permissions[u.Name] {
				im.grant(&entry, p)
			}
			if len(u.Tags) > 0 {
				im.note("the tags of user %q are left out: %s", u.Name, strings.Join(u.Tags, ", "))
			}
		}
		im.document.Users = append(im.document.Users, entry)
	}
}

func (im *Import) hashOf(u user) string {
	if u.Password != "" {
		return ""
	}
	algorithm := strings.TrimPrefix(cmp.Or(u.Algorithm, "sha256"), "rabbit_password_hashing_")
	hash := auth.RabbitMQPrefix + algorithm + "$" + u.PasswordHash
	if auth.CheckHash(hash) != nil {
		im.note("user %q has no password that carries over; give it one, or a client certificate", u.Name)
		return ""
	}
	return hash
}

// grant adds what one virtual host lets a user do.
func (im *Import) grant(u *userEntry, p permission) {
	for _, right := range []struct {
		name, expression string
		actions          []core.Action
	}{
		{"configure", p.Configure, []core.Action{core.ActionManage}},
		{"write", p.Write, []core.Action{core.ActionPublish}},
		{"read", p.Read, []core.Action{core.ActionSubscribe, core.ActionPurge}},
	} {
		what := fmt.Sprintf("the %s permission %q of user %q in %q", right.name, right.expression, u.Name, p.VHost)
		matcher := parsePattern(right.expression)
		queues := im.queueGlobs(matcher, p.VHost, what)
		if right.name == "write" && matcher.matches(defaultExchange) {
			queues = []string{namespaceOf(p.VHost).Name("*")}
		} else if right.name == "write" && len(queues) > 0 {
			im.note("%s does not cover %s, so the user gets no publish on queues, which Bridge also asks for a binding", what, defaultExchange)
			queues = nil
		}
		if len(queues) > 0 {
			u.Allow = append(u.Allow, grant{Actions: right.actions, Queue: queues})
		}
		allowed, denied := im.topicsOf(matcher, p, what, right.name != "configure")
		if len(allowed) > 0 {
			u.Allow = append(u.Allow, grant{Actions: right.actions[:1], Topic: allowed})
		}
		if len(denied) > 0 {
			u.Deny = append(u.Deny, grant{Actions: right.actions[:1], Topic: denied})
		}
	}
}

// topicsOf returns the filters that stand for the exchanges which a pattern matches. Those of amq.topic
// cover the other exchanges' too, so the ones that the pattern does not match must then be denied.
func (im *Import) topicsOf(matcher pattern, p permission, what string, carriesMessages bool) (allowed, denied []string) {
	namespace := namespaceOf(p.VHost)
	permits := func(exchange string) bool {
		return matcher.matches(exchange) && (!carriesMessages || !im.hasTopicPermission(p, exchange, what))
	}
	names := slices.Clone(builtInExchanges)
	for _, e := range im.Exchanges {
		if namespaceOf(e.VHost) == namespace {
			names = append(names, e.Name)
		}
	}
	for _, name := range names {
		filter := core.ExchangeTopic(namespace.Name(name)).Name + "/#"
		if !permits(name) {
			denied = append(denied, filter)
		} else if !strings.Contains(name, "{") {
			allowed = append(allowed, filter)
		}
	}
	topicSpace := carriesMessages && permits(core.TopicSpace)
	switch {
	case topicSpace && !matcher.matchesAll():
		im.note("%s covers %s, and so also the exchanges that are declared later", what, core.TopicSpace)
		fallthrough
	case topicSpace:
		return []string{namespace.Name("#")}, denied
	case matcher.matchesAll():
		return []string{namespace.Name("exchange/#")}, denied
	case len(allowed) > 0 && (!matcher.exact || strings.ContainsAny(strings.Join(matcher.globs, ""), "*?")):
		im.note("%s holds only for the exchanges that it matches now", what)
	}
	return allowed, nil
}

func (im *Import) hasTopicPermission(p permission, exchange, what string) bool {
	for _, t := range im.TopicPermissions {
		if t.User == p.User && t.VHost == p.VHost && t.Exchange == exchange {
			im.note("%s is left out for exchange %q, because its topic permission has no equal; grant the topics that it means", what, exchange)
			return true
		}
	}
	return false
}
