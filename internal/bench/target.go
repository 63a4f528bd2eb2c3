package bench

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"strconv"
	"strings"
)

// The variables that a destination may hold.
const (
	runVariable    = "{run}" // differs in each run, so that nothing is left over from the last
	streamVariable = "{n}"
)

// A Target is a server, a login and a destination.
type Target struct {
	scheme         scheme
	host, port     string
	user, password string
	path           string // without the first slash
	fresh          bool   // path is new in each run, so the load may delete what it names
}

type scheme struct {
	port, tlsPort string
	path          string // the default destination
	newClient     func() protocolClient
}

var schemes = map[string]scheme{
	"mqtt":   {"1883", "8883", "bench/{run}/{n}", func() protocolClient { return new(mqttClient) }},
	"stomp":  {"61613", "61614", "topic/bench.{run}.{n}", func() protocolClient { return new(stompClient) }},
	"amqp":   {"5672", "5671", "topic/bench.{run}.{n}", func() protocolClient { return new(amqpClient) }},
	"pubsub": {"5222", "5222", "pubsub.localhost/bench-{run}-{n}", func() protocolClient { return new(xmppClient) }},
	"room":   {"5222", "5222", "rooms.localhost/bench-{run}-{n}", func() protocolClient { return &xmppClient{room: true} }},
}

// ParseTarget reads SCHEME://[USER:PASSWORD@]HOST[:PORT][/DESTINATION].
// Its errors do not quote text, which may hold a password.
func ParseTarget(text string) (Target, error) {
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || u.RawQuery != "" || strings.Contains(text, "#") {
		return Target{}, errors.New("write SCHEME://[USER:PASSWORD@]HOST[:PORT][/DESTINATION], with ? and # percent-encoded")
	}
	s, known := schemes[u.Scheme]
	if !known {
		return Target{}, errors.New("the scheme must be mqtt, stomp, amqp, pubsub or room")
	}
	t := Target{scheme: s, host: u.Hostname(), port: u.Port(), user: u.User.Username()}
	t.password, _ = u.User.Password()
	t.path = cmp.Or(strings.TrimPrefix(u.Path, "/"), s.path)
	t.fresh = strings.Contains(t.path, runVariable)
	if _, name, _ := strings.Cut(t.path, "/"); name == "" && (u.Scheme == "pubsub" || u.Scheme == "room") {
		return Target{}, errors.New("an XMPP destination is SERVICE/NAME, such as " + s.path)
	}
	if all := t.user + t.password + t.path; strings.ContainsAny(all, "\x00\r\n") || len(all) > 4096 {
		return Target{}, errors.New("the login and the destination must be one line of at most 4096 bytes")
	}
	return t, nil
}

func (t Target) address(secure bool) string {
	if secure {
		return net.JoinHostPort(t.host, cmp.Or(t.port, t.scheme.tlsPort))
	}
	return net.JoinHostPort(t.host, cmp.Or(t.port, t.scheme.port))
}

func (t Target) numbered() bool { return strings.Contains(t.path, streamVariable) }

// in returns t for one stream of one run.
func (t Target) in(run string, stream int) Target {
	t.path = strings.NewReplacer(runVariable, run, streamVariable, strconv.Itoa(stream)).Replace(t.path)
	return t
}
