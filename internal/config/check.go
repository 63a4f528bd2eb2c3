package config

import (
	"errors"
	"math"
	"strings"
	"time"

	"mellium.im/xmpp/jid"

	"bridge/internal/link"
	"bridge/internal/selector"
	"bridge/internal/transport"
	"bridge/mapping"
	"bridge/store"
)

// The smallest limits that work.
const (
	minMemory     = 256 << 10
	minDisk       = 1 << 20
	minStanzaSize = 10_000 // RFC 6120, section 13.12
	minXMLDepth   = 8      // a published Atom entry lies this deep
)

// check refuses the values that are well formed but cannot work.
func (d *decoder) check(c *Config) {
	d.checkListeners(c)
	d.checkLimits(c)
	d.checkMQTT(c.MQTT)
	d.checkDomains(c.XMPP)
	d.checkComponent("xmpp.component", c.XMPP.Component)
	d.checkOrigins("http.allowed_origins", c.HTTP.AllowedOrigins)
	d.checkOrigins("admin.allowed_origins", c.Admin.AllowedOrigins)
	d.checkRules(c)
	d.checkRooms(c)
	d.checkLinks(c)
	d.checkAccess(c)
	d.checkCluster(c)
	d.loadTLS(&c.TLS)
	d.checkTLS(c)
	d.checkProxies(c)
	d.warnOfIdleKeys(c)
	d.warnOfPlaceholders(c)
}

func (d *decoder) checkLimits(c *Config) {
	l, partitions := c.Limits, int64(c.Partitions())
	d.atLeast("limits.memory", l.Memory, partitions*minMemory, FormatSize)
	d.atLeast("limits.store", l.Store, partitions*minDisk, FormatSize)
	d.atLeast("limits.temp", l.Temp, partitions*minDisk, FormatSize)
	most, mostTemp := store.LargestLimits()
	d.fitsAddressSpace("limits.store", l.Store, most)
	d.fitsAddressSpace("limits.temp", l.Temp, mostTemp)
	d.atLeast("limits.stanza_size", l.StanzaSize, minStanzaSize, FormatSize)
	d.atLeast("limits.xml_depth", l.XMLDepth, minXMLDepth, FormatCount)
	fitsIn := func(key string, limit int64) {
		room := key
		if partitions > 1 {
			room = "a partition's share of " + key
		}
		if most := c.share(limit) / 2; limit > 0 && l.MessageSize > most && !d.refused(key) {
			d.refuse("limits.message_size", "%s does not fit twice into %s; the largest that works is %s",
				FormatSize(l.MessageSize), room, FormatSize(most))
		}
	}
	fitsIn("limits.memory", l.Memory)
	fitsIn("limits.store", l.Store)
	fitsIn("limits.temp", l.Temp)
}

func (d *decoder) atLeast(path string, limit, least int64, format func(int64) string) {
	if limit != 0 && limit < least {
		d.refuse(path, "%s is too small; the smallest that works is %s", format(limit), format(least))
	}
}

func (d *decoder) fitsAddressSpace(path string, limit, most int64) {
	if most > 0 && (limit == 0 || limit > most) {
		d.refuse(path, "%s is more than a 32-bit program can map; write %s or less, or run a 64-bit build", FormatSize(limit), FormatSize(most))
	}
}

func (d *decoder) checkMQTT(m MQTT) {
	if m.MaxKeepAlive%time.Second != 0 || m.MaxKeepAlive > math.MaxUint16*time.Second {
		d.refuse("mqtt.max_keepalive", "MQTT takes whole seconds from 1s to 65535s; write one of those, or none")
	}
	if m.SysInterval == 0 {
		d.refuse("mqtt.sys_interval", "cannot be none; write a duration such as 10s")
	}
	window := func(path string, n int64) {
		if n == 0 || n > math.MaxUint16 {
			d.refuse(path, "MQTT takes a number from 1 to 65535")
		}
	}
	window("mqtt.receive_maximum", m.ReceiveMaximum)
	window("mqtt.max_inflight", m.MaxInflight)
}

func (d *decoder) checkDomains(x XMPP) {
	taken := map[string]string{}
	domain := func(path, name string) {
		j, err := jid.New("", name, "")
		switch {
		case path != "xmpp.domain" && !d.given(path) && d.refused("xmpp.domain"):
		case err != nil || strings.ContainsAny(name, "@/ "):
			d.refuse(path, "%.60q is not a domain, such as example.org", name)
		case taken[j.String()] != "":
			d.refuse(path, "must differ from %s", taken[j.String()])
		default:
			taken[j.String()] = path
		}
	}
	domain("xmpp.domain", x.Domain)
	domain("xmpp.pubsub_domain", x.PubSubDomain)
	domain("xmpp.rooms_domain", x.RoomsDomain)
}

func (d *decoder) checkComponent(path string, c Component) {
	server, secret, size := path+".server", path+".secret", path+".stanza_size"
	switch {
	case d.given(server) && !d.given(secret):
		d.refuse(secret, "is missing; it is the one that the XMPP server has for its components")
	case d.given(server):
		d.refuseIf(server, checkHostPort(c.Server))
	case d.given(secret):
		d.refuse(server, "is missing; write the HOST:PORT where the XMPP server takes components")
	}
	if c.StanzaSize == 0 {
		d.refuse(size, "cannot be none; write the most that the XMPP server takes")
	}
	d.atLeast(size, c.StanzaSize, minStanzaSize, FormatSize)
}

func (d *decoder) checkOrigins(path string, origins []string) {
	for i, origin := range origins {
		d.refuseIf(indexed(path, i), transport.CheckOrigin(origin))
	}
}

func (d *decoder) checkRooms(c *Config) {
	var err error
	c.rooms, err = mapping.NewRooms(c.roomRules(indexed))
	d.refuseEach(err)
	for i, r := range c.Rooms {
		if limit := c.Limits.SelectorSize; limit > 0 && int64(len(r.Selector)) > limit {
			d.refuse(indexed("rooms", i)+".selector", "it is longer than limits.selector_size, %s", FormatSize(limit))
		} else if r.Selector != "" {
			_, err := selector.Parse(r.Selector)
			d.refuseIf(indexed("rooms", i)+".selector", err)
		}
		if strings.Contains(r.Room, "@") && c.XMPP.Component.Server == "" {
			d.refuse(indexed("rooms", i)+".room", "a room on another server is joined through xmpp.component, which is not set")
		}
	}
}

func (d *decoder) checkLinks(c *Config) {
	names, sessions, stateTopics := map[string]string{}, map[string]string{}, map[string]string{}
	for i, l := range c.Links {
		path := indexed("links", i)
		d.unique(names, l.Name, path+".name", "")
		for _, session := range l.config().Sessions() {
			d.unique(sessions, session, path+".client_id", " at the same remote, so each link would disconnect the other")
		}
		d.unique(stateTopics, l.StateTopic, path+".state_topic", "")
		if l.AckTimeout != nil && *l.AckTimeout == 0 {
			d.refuse(path+".ack_timeout", "cannot be none; write a duration such as 30s")
		}
		if l.Batch != nil && *l.Batch == 0 {
			d.refuse(path+".batch", "must be 1 or more")
		}
		if l.KeepAlive != nil && *l.KeepAlive == 0 {
			d.refuse(path+".keepalive", "cannot be none; write a duration such as 30s")
		}
		joined, ok := l.config().Check().(interface{ Unwrap() []error })
		if !ok {
			continue
		}
		for _, err := range joined.Unwrap() {
			if wrong, ok := errors.AsType[*link.KeyError](err); ok {
				d.refuseIf(join(path, wrong.Key), wrong.Err)
			}
		}
	}
}

// refuseEach reports joined errors that are each led by the path of an entry,
// unless the entry was already found wanting.
func (d *decoder) refuseEach(err error) {
	if err == nil {
		return
	}
	earlier := *d
	for line := range strings.SplitSeq(err.Error(), "\n") {
		entry, text, _ := strings.Cut(line, ": ")
		if !d.given(entry) {
			d.report(d.placeOf(""), "", "%s", line)
			continue
		}
		if earlier.refusedWithin(entry) {
			continue
		}
		if key, rest, _ := strings.Cut(text, ": "); within(key, entry) {
			entry, text = key, rest
		}
		d.report(d.placeOf(entry), entry, "%s", text)
	}
}
