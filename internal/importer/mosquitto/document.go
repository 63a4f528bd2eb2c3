package mosquitto

import (
	"bytes"
	"fmt"
	"reflect"

	"go.yaml.in/yaml/v3"

	"bridge/core"
	"bridge/internal/auth"
)

// A document is the part of bridge.yaml that an import writes.
type document struct {
	DataDir string
	MQTT    struct {
		Listen        addresses `yaml:"listen,flow"`
		MaxInflight   int64     `yaml:"max_inflight,omitempty"`
		MaxKeepAlive  string    `yaml:"max_keepalive,omitempty"`
		SessionExpiry string    `yaml:"session_expiry,omitempty"`
		SysInterval   string    `yaml:"sys_interval,omitempty"`
	}
	HTTP listenEntry
	TLS  struct {
		Cert              string    `yaml:"cert"`
		Key               string    `yaml:"key"`
		ClientCA          string    `yaml:"client_ca,omitempty"`
		RequireClientCert bool      `yaml:"require_client_cert,omitempty"`
		RequireAt         addresses `yaml:"require_client_cert_at,flow,omitempty"`
	}
	Limits struct {
		MessageSize int64 `yaml:"message_size,omitempty"`
		Connections int64 `yaml:"connections,omitempty"`
	}
	Queues []queueEntry
	Links  []*linkEntry
	Auth   struct {
		Certificates *loginEntry `yaml:"certificates,omitempty"`
		AnyPassword  *loginEntry `yaml:"any_password,omitempty"`
	}
	Anonymous struct {
		Listeners addresses `yaml:"listeners,flow"`
		Roles     []string  `yaml:"roles,flow,omitempty"`
		rights    `yaml:",inline"`
	}
	Roles    []roleEntry
	Everyone rights
	Users    []*userEntry
}

// addresses are listeners, as a listen key writes them.
type addresses []string

// MarshalYAML writes off for none.
func (a addresses) MarshalYAML() (any, error) {
	if len(a) == 0 {
		return &yaml.Node{Kind: yaml.ScalarNode, Value: "off"}, nil
	}
	return []string(a), nil
}

type listenEntry struct {
	Listen         addresses `yaml:"listen,flow"`
	AllowedOrigins string    `yaml:"allowed_origins,omitempty"`
}

type queueEntry struct {
	Match       string `yaml:"match"`
	MaxMessages int64  `yaml:"max_messages,omitempty"`
	MaxBytes    int64  `yaml:"max_bytes,omitempty"`
}

type loginEntry struct {
	Listeners addresses `yaml:"listeners,flow"`
	Only      bool      `yaml:"only,omitempty"`
}

type rights struct {
	Allow []*grant `yaml:"allow,omitempty"`
	Deny  []*grant `yaml:"deny,omitempty"`
}

type grant struct {
	Actions      []core.Action     `yaml:"actions,flow"`
	Topic        []string          `yaml:"topic"`
	Listeners    addresses         `yaml:"listeners,flow,omitempty"`
	Placeholders auth.Placeholders `yaml:"placeholders,omitempty"`
	Override     bool              `yaml:"override,omitempty"`
}

type roleEntry struct {
	Name   string `yaml:"name"`
	rights `yaml:",inline"`
}

type userEntry struct {
	Name         string    `yaml:"name"`
	PasswordHash string    `yaml:"password_hash,omitempty"`
	Listeners    addresses `yaml:"listeners,flow,omitempty"`
	rights       `yaml:",inline"`

	passwordAt []*listener // those whose password file has this hash
}

type linkEntry struct {
	Name       string         `yaml:"name"`
	URL        []string       `yaml:"url,flow"`
	Version    string         `yaml:"version,omitempty"`
	ClientID   string         `yaml:"client_id"`
	Username   string         `yaml:"username,omitempty"`
	Password   string         `yaml:"password,omitempty"`
	CA         string         `yaml:"ca,omitempty"`
	Cert       string         `yaml:"cert,omitempty"`
	Key        string         `yaml:"key,omitempty"`
	ALPN       string         `yaml:"alpn,omitempty"`
	KeepAlive  string         `yaml:"keepalive"`
	StateTopic string         `yaml:"state_topic,omitempty"`
	Out        []mappingEntry `yaml:"out,omitempty"`
	In         []mappingEntry `yaml:"in,omitempty"`

	ownsSession func(client string) bool // whether the bridge's waiting messages are stored under that id
}

type mappingEntry struct {
	Local  string `yaml:"local"`
	Remote string `yaml:"remote,omitempty"`
	QoS    *int   `yaml:"qos,omitempty"`
	Retain *bool  `yaml:"retain,omitempty"`
}

// YAML returns the configuration. It holds the password hashes, and the bridges' passwords.
func (im *Import) YAML() []byte {
	d, out := &im.document, new(bytes.Buffer)
	fmt.Fprintf(out, "# Imported from %+q.\n", absolute(im.conf.file))
	optional := func(comment, key string, value any) {
		if !reflect.ValueOf(value).IsZero() {
			writeSection(out, "\n"+comment, key, value)
		}
	}
	optional("", "data_dir", d.DataDir)
	writeSection(out, "\n", "mqtt", d.MQTT)
	writeSection(out, "\n# MQTT over WebSocket comes in here.\n", "http", d.HTTP)
	out.WriteString("\n# Mosquitto had none of these. For the console and the commands, add a user with admin: true and remove the last line.\n" +
		"stomp: {listen: off}\nxmpp: {listen: off}\nadmin: {listen: off}\n")
	optional("", "tls", d.TLS)
	optional("", "limits", d.Limits)
	optional("", "queues", d.Queues)
	optional("", "links", d.Links)
	optional("# Where a client has a user name without a password being checked.\n", "auth", d.Auth)
	optional("# Clients with no user name.\n", "anonymous", d.Anonymous)
	optional("", "roles", d.Roles)
	optional("# Clients with a user name: the pattern lines, or everything where there was no ACL file.\n", "everyone", d.Everyone)
	writeSection(out, "\n", "users", d.Users)
	// The broker would read ${NAME} from the environment.
	return bytes.ReplaceAll(out.Bytes(), []byte("${"), []byte("$${"))
}

func writeSection(out *bytes.Buffer, before, key string, value any) {
	// Neither step can fail on these types, or on a buffer.
	var tree yaml.Node
	_ = tree.Encode(map[string]any{key: value})
	compactEntries(&tree)
	out.WriteString(before)
	encoder := yaml.NewEncoder(out)
	encoder.SetIndent(2)
	_ = encoder.Encode(&tree)
	_ = encoder.Close()
}

// compactEntries puts each short entry of a list on one line, so that a fleet's users take a line each.
func compactEntries(n *yaml.Node) {
	const mostNodes = 16
	for _, child := range n.Content {
		if n.Kind == yaml.SequenceNode && child.Kind == yaml.MappingNode && size(child) <= mostNodes && depth(child) <= 2 {
			child.Style = yaml.FlowStyle
		}
		compactEntries(child)
	}
}

func size(n *yaml.Node) int {
	total := len(n.Content)
	for _, child := range n.Content {
		total += size(child)
	}
	return total
}

func depth(n *yaml.Node) (deepest int) {
	for _, child := range n.Content {
		deepest = max(deepest, 1+depth(child))
	}
	return deepest
}
