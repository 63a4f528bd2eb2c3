// Package config reads the configuration file and the environment. It is
// strict: it reports every mistake at once, each with its file, line and key.
//
// The keys are the tagged fields of Config; see field for the tags.
package config

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"bridge/core"
	"bridge/internal/cluster"
	"bridge/mapping"
	"bridge/store"
	"bridge/xmpp"
)

// A Config is a checked configuration with its defaults filled in. A limit of zero is none.
type Config struct {
	Include      []string `key:"include,path"`
	DataDir      string   `key:"data_dir,path"`
	PurgeOnStart bool     `key:"purge_on_start"`
	Log          Log      `key:"log"`
	TLS          TLS      `key:"tls"`
	MQTT         MQTT     `key:"mqtt"`
	STOMP        STOMP    `key:"stomp"`
	AMQP         AMQP     `key:"amqp"`
	XMPP         XMPP     `key:"xmpp"`
	HTTP         Web      `key:"http"`
	Admin        Web      `key:"admin"`
	Limits       Limits   `key:"limits"`
	Cluster      Cluster  `key:"cluster"`

	Queues []QueueRule `key:"queues"`
	Topics []TopicRule `key:"topics"`
	Routes []Route     `key:"routes"`
	Rooms  []Room      `key:"rooms"`
	Links  []Link      `key:"links"`

	TrustedProxies []Network `key:"trusted_proxies"`

	Roles     []Role     `key:"roles"`
	Everyone  *Rights    `key:"everyone"`
	Users     []User     `key:"users"`
	Anonymous *Anonymous `key:"anonymous"`
	Auth      Auth       `key:"auth"`

	// Warnings tell of settings that work, but hardly as they were meant to.
	Warnings []string

	places      map[string]place
	rooms       mapping.Rooms
	fingerprint func() string
}

// Log is the section log.
type Log struct {
	Level  string `key:"level" oneof:"debug info warn error"`
	Format string `key:"format" oneof:"text json"`
}

// TLS is the section tls.
type TLS struct {
	Cert     string `key:"cert,path"`
	Key      string `key:"key,path"`
	ClientCA string `key:"client_ca,path"`

	RequireClientCert bool       `key:"require_client_cert,omitzero"`
	RequireAt         []Endpoint `key:"require_client_cert_at"`
	RecordSize        int64      `key:"record_size,size,omitzero"`

	// What the files held; nil for those not given.
	Certificate *tls.Certificate
	Authorities *x509.CertPool

	authorities []byte // as text, since a pool cannot be summed up
}

// MQTT is the section mqtt.
type MQTT struct {
	Listen         []Endpoint    `key:"listen"`
	MaxKeepAlive   time.Duration `key:"max_keepalive"`
	ReceiveMaximum int64         `key:"receive_maximum"`
	MaxInflight    int64         `key:"max_inflight"`
	SessionExpiry  time.Duration `key:"session_expiry"`
	SysInterval    time.Duration `key:"sys_interval"`
}

// STOMP is the section stomp.
type STOMP struct {
	Listen []Endpoint `key:"listen"`
	Nack   string     `key:"nack" oneof:"requeue dead"`
}

// XMPP is the section xmpp.
type XMPP struct {
	Listen       []Endpoint `key:"listen"`
	Domain       string     `key:"domain"`
	PubSubDomain string     `key:"pubsub_domain"`
	RoomsDomain  string     `key:"rooms_domain"`
	Component    Component  `key:"component"`
}

// Component is the section xmpp.component. It converts to xmpp.Component.
type Component struct {
	Server     string `key:"server"`
	Secret     string `key:"secret,secret"`
	StanzaSize int64  `key:"stanza_size,size"`
}

// Web is the section http or admin.
type Web struct {
	Listen         []Endpoint `key:"listen"`
	AllowedOrigins []string   `key:"allowed_origins"`
}

// Limits is the section limits.
type Limits struct {
	coreLimits

	StanzaSize int64 `key:"stanza_size,size"`
	XMLDepth   int64 `key:"xml_depth"`
	Rooms      int64 `key:"rooms"`
}

// coreLimits converts to core.Limits, so a limit that has no key does not compile.
type coreLimits struct {
	Memory       int64         `key:"memory,size"`
	Store        int64         `key:"store,size"`
	Temp         int64         `key:"temp,size"`
	WhenFull     core.Overflow `key:"when_full" oneof:"block reject"`
	BlockTimeout time.Duration `key:"block_timeout"`

	MessageSize     int64         `key:"message_size,size"`
	Headers         int64         `key:"headers"`
	HeaderSize      int64         `key:"header_size,size"`
	TopicDepth      int64         `key:"topic_depth"`
	SelectorSize    int64         `key:"selector_size,size"`
	Subscriptions   int64         `key:"subscriptions"`
	Transactions    int64         `key:"transactions"`
	TransactionSize int64         `key:"transaction_size,size"`
	Queues          int64         `key:"queues"`
	Connections     int64         `key:"connections"`
	LoginTimeout    time.Duration `key:"login_timeout"`
}

// A QueueRule is an entry of queues.
type QueueRule struct {
	Match string `key:"match,required"`
	QueueKeys
}

// A TopicRule is an entry of topics.
type TopicRule struct {
	Match string `key:"match,required"`
	QueueKeys
	TopicKeys
}

// QueueKeys are the keys of every rule. A nil key was not given.
type QueueKeys struct {
	TTL           *time.Duration `key:"ttl"`
	MaxMessages   *int64         `key:"max_messages"`
	MaxBytes      *int64         `key:"max_bytes,size"`
	WhenFull      *core.Overflow `key:"when_full" oneof:"block reject drop_oldest"`
	DeadStore     *core.Address  `key:"dead_store"`
	MaxDeliveries *int64         `key:"max_deliveries"`
	Retry         *Retry         `key:"retry"`
	Router        *core.Routing  `key:"router" oneof:"round_robin exclusive"`
}

// TopicKeys are the keys that only a rule for topics takes.
type TopicKeys struct {
	History           *int64         `key:"history"`
	DeadIfNoConsumers *bool          `key:"dead_if_no_consumers"`
	ExpectEvery       *time.Duration `key:"expect_every"`
}

// Retry is a rule's section retry.
type Retry struct {
	Delay  time.Duration `key:"delay"`
	Factor *float64      `key:"factor"`
	Max    time.Duration `key:"max"`
}

// A Route is an entry of routes.
type Route struct {
	From     core.Address   `key:"from,required"`
	To       []core.Address `key:"to,required"`
	Selector string         `key:"selector"`
	Format   string         `key:"format"`
	Keep     *bool          `key:"keep"`
}

// A Room is an entry of rooms.
type Room struct {
	Room     string        `key:"room,required"`
	Topic    string        `key:"topic,required"`
	PostTo   string        `key:"post_to"`
	Selector string        `key:"selector"`
	Format   string        `key:"format"`
	MaxRate  mapping.Rate  `key:"max_rate"`
	Cooldown time.Duration `key:"cooldown"`
	OnChange bool          `key:"on_change"`
	Commands []Command     `key:"commands"`
	History  *int64        `key:"history"`
	AutoJoin bool          `key:"autojoin"`
}

// A Command is an entry of a room's commands.
type Command struct {
	Say  string `key:"say,required"`
	To   string `key:"to,required"`
	Body string `key:"body"`
}

// A Link is an entry of links.
type Link struct {
	Name       string            `key:"name,required"`
	URL        []string          `key:"url,required,webhook"`
	Version    string            `key:"version"`
	Username   string            `key:"username"`
	Password   string            `key:"password,secret"`
	ClientID   string            `key:"client_id"`
	CA         string            `key:"ca,path"`
	Cert       string            `key:"cert,path"`
	Key        string            `key:"key,path"`
	ALPN       string            `key:"alpn"`
	KeepAlive  *time.Duration    `key:"keepalive"`
	AckTimeout *time.Duration    `key:"ack_timeout"`
	MaxRate    mapping.Rate      `key:"max_rate"`
	StateTopic string            `key:"state_topic"`
	Headers    map[string]string `key:"headers,secret"`
	Batch      *int64            `key:"batch"`
	Out        []Mapping         `key:"out"`
	In         []Mapping         `key:"in"`
}

// A Mapping is an entry of a link's out or in.
type Mapping struct {
	Local    string `key:"local"`
	Remote   string `key:"remote"`
	QoS      string `key:"qos"`
	Retain   *bool  `key:"retain"`
	Selector string `key:"selector"`
	Format   string `key:"format"`
}

func defaults() *Config {
	local := func(port string) []Endpoint { return []Endpoint{{Address: localhost + ":" + port}} }
	chat := xmpp.DefaultSettings()
	c := &Config{
		DataDir: "data",
		Log:     Log{Level: "info", Format: "text"},
		MQTT:    MQTT{Listen: local("1883"), ReceiveMaximum: 1024, MaxInflight: 1024, SysInterval: 10 * time.Second},
		STOMP:   STOMP{Listen: local("61613"), Nack: "requeue"},
		XMPP:    XMPP{Listen: local("5222"), Domain: "localhost", Component: Component{StanzaSize: 256 << 10}},
		HTTP:    Web{Listen: local("8080")},
		Admin:   Web{Listen: local("8161")},
		Limits:  Limits{coreLimits(core.DefaultLimits()), chat.StanzaSize, chat.XMLDepth, chat.MaxRooms},
	}
	if most, mostTemp := store.LargestLimits(); most > 0 {
		c.Limits.Store, c.Limits.Temp = most, mostTemp
	}
	for _, rule := range chat.Rooms {
		c.Rooms = append(c.Rooms, Room{Room: rule.Room, Topic: rule.Topic, PostTo: rule.PostTo})
	}
	return c
}

// complete fills in the defaults that depend on other keys.
func (d *decoder) complete(c *Config) {
	c.places, c.fingerprint = d.places, sync.OnceValue(c.sumUp)
	for _, l := range c.Listeners() {
		if slices.Equal(*l.Endpoints, []Endpoint{{}}) {
			*l.Endpoints = []Endpoint{}
		}
	}
	c.XMPP.PubSubDomain = cmp.Or(c.XMPP.PubSubDomain, "pubsub."+c.XMPP.Domain)
	c.XMPP.RoomsDomain = cmp.Or(c.XMPP.RoomsDomain, "rooms."+c.XMPP.Domain)

	if c.Clustered() && !d.given("cluster.partitions") {
		c.Cluster.Partitions = cluster.DefaultPartitions
	}
	l := &c.Limits
	if !d.given("limits.message_size") {
		for _, share := range []int64{c.share(l.Memory) / 4, c.share(l.Store) / 8, c.share(l.Temp) / 8} {
			if share > 0 {
				l.MessageSize = min(l.MessageSize, share)
			}
		}
	}
	if base64 := l.MessageSize / 2 * 3; !d.given("limits.stanza_size") && (base64 > l.StanzaSize || l.MessageSize == 0) {
		l.StanzaSize = base64
	}
}

// StoreDir returns the folder of the store in a data folder.
func StoreDir(dataDir string) string { return filepath.Join(dataDir, "store") }

// Open reports whether any login works and may do everything. An empty list of
// users does not count: taking out the last user must not open the broker.
func (c *Config) Open() bool {
	return c.Users == nil && c.Anonymous == nil && c.Roles == nil && c.Everyone == nil && c.Auth == Auth{}
}
