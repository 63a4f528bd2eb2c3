package config

import (
	"strings"
	"time"

	"bridge/core"
	"bridge/internal/link"
	"bridge/mapping"
	"bridge/xmpp"
)

// Settings returns the core's share of c, without the permissions.
// In a cluster they are each partition's, with its share of the room.
func (c *Config) Settings() core.Settings {
	s := c.coreSettings(c.source)
	l := &s.Limits
	l.Memory, l.Store, l.Temp = c.share(l.Memory), c.share(l.Store), c.share(l.Temp)
	return s
}

// XMPPSettings returns the XMPP server's share of what can be reloaded.
func (c *Config) XMPPSettings() xmpp.Settings {
	return xmpp.Settings{
		Rooms: c.roomRules(c.source), StanzaSize: c.Limits.StanzaSize, XMLDepth: c.Limits.XMLDepth, MaxRooms: c.Limits.Rooms,
	}
}

// RoomsShowing returns the addresses of the rooms that mirror a topic.
func (c *Config) RoomsShowing(topic string) []string {
	addresses := c.rooms.Showing(topic)
	for i, room := range addresses {
		if !strings.Contains(room, "@") {
			addresses[i] += "@" + c.XMPP.RoomsDomain
		}
	}
	return addresses
}

// LinkConfigs returns the links.
func (c *Config) LinkConfigs() []link.Config {
	configs := make([]link.Config, len(c.Links))
	for i, l := range c.Links {
		configs[i] = l.config()
	}
	return configs
}

func (l Link) config() link.Config {
	c := link.Config{
		Name: l.Name, URLs: l.URL, Version: l.Version, Username: l.Username, Password: l.Password, ClientID: l.ClientID,
		CA: l.CA, Cert: l.Cert, Key: l.Key, ALPN: l.ALPN, StateTopic: l.StateTopic, Headers: l.Headers,
	}
	if l.Batch != nil {
		c.Batch = *l.Batch
	}
	if l.MaxRate.Lines > 0 {
		c.SendInterval = l.MaxRate.Per / time.Duration(l.MaxRate.Lines)
	}
	if l.AckTimeout != nil {
		c.AckTimeout = *l.AckTimeout
	}
	if l.KeepAlive != nil {
		c.KeepAlive = *l.KeepAlive
	}
	for _, m := range l.Out {
		c.Out = append(c.Out, link.Mapping(m))
	}
	for _, m := range l.In {
		c.In = append(c.In, link.Mapping(m))
	}
	return c
}

// source returns where an entry of a list was written.
func (c *Config) source(list string, i int) string {
	if at, ok := c.places[indexed(list, i)]; ok {
		return at.String()
	}
	return "default"
}

func (c *Config) coreSettings(source func(list string, i int) string) core.Settings {
	s := core.Settings{Limits: core.Limits(c.Limits.coreLimits)}
	for i, r := range c.Queues {
		s.Queues = append(s.Queues, TopicRule{Match: r.Match, QueueKeys: r.QueueKeys}.rule(source("queues", i)))
	}
	for i, r := range c.Topics {
		s.Topics = append(s.Topics, r.rule(source("topics", i)))
	}
	for i, r := range c.Routes {
		s.Routes = append(s.Routes, core.Route{
			From: r.From, To: r.To, Selector: r.Selector, Format: r.Format,
			Move: r.Keep != nil && !*r.Keep, Source: source("routes", i),
		})
	}
	return s
}

func (r TopicRule) rule(source string) core.Rule {
	rule := core.Rule{
		Match: r.Match, Source: source,
		TTL: r.TTL, MaxMessages: r.MaxMessages, MaxBytes: r.MaxBytes, WhenFull: r.WhenFull,
		DeadStore: r.DeadStore, MaxDeliveries: r.MaxDeliveries, Router: r.Router,
		History: r.History, DeadIfNoConsumers: r.DeadIfNoConsumers, ExpectEvery: r.ExpectEvery,
	}
	if r.Retry != nil {
		rule.Retry = &core.Retry{Delay: r.Retry.Delay, Factor: 1, Max: r.Retry.Max}
		if r.Retry.Factor != nil {
			rule.Retry.Factor = *r.Retry.Factor
		}
	}
	return rule
}

func (c *Config) roomRules(source func(list string, i int) string) []mapping.RoomRule {
	rules := make([]mapping.RoomRule, len(c.Rooms))
	for i, r := range c.Rooms {
		rules[i] = mapping.RoomRule{
			Room: r.Room, Topic: r.Topic, PostTo: r.PostTo, Format: r.Format, History: r.History, Source: source("rooms", i),
			RoomOptions: mapping.RoomOptions{
				Selector: r.Selector, MaxRate: r.MaxRate, Cooldown: r.Cooldown, OnChange: r.OnChange, AutoJoin: r.AutoJoin,
			},
		}
		for _, command := range r.Commands {
			rules[i].Commands = append(rules[i].Commands, mapping.Command(command))
		}
	}
	return rules
}
