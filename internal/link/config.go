package link

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"bridge/core"
)

const (
	defaultKeepAlive  = 30 * time.Second
	defaultAckTimeout = 30 * time.Second
)

// A Config declares one link.
type Config struct {
	Name     string
	URLs     []string // tried in turn
	Version  string   // of MQTT: "5" or "3.1.1"; empty takes the newest that the remote speaks
	Username string
	Password string
	ClientID string // empty makes one up and keeps it in the store

	CA        string // file of the authorities that may vouch for the remote; empty takes the system's
	Cert, Key string // files of our own certificate
	ALPN      string

	KeepAlive    time.Duration
	AckTimeout   time.Duration // zero takes the longer of 30 seconds and KeepAlive
	SendInterval time.Duration // the least time between two messages that go out
	StateTopic   string

	Headers map[string]string // of a webhook's requests
	Batch   int64             // the most messages in a webhook's request; zero is 1

	Out, In []Mapping
}

// A Mapping pairs a topic filter or a queue here with one on the remote.
// A side that is left empty is the same as the other.
type Mapping struct {
	Local, Remote string
	QoS           string // on the connection: "0" or "1"; empty is 1
	Retain        *bool  // whether the retain flag is passed on; nil is true
	Selector      string
	Format        string
}

// A KeyError says which key of a Config is wrong.
type KeyError struct {
	Key string // such as url or out[0].remote
	Err error
}

func (e *KeyError) Error() string { return e.Key + ": " + e.Err.Error() }
func (e *KeyError) Unwrap() error { return e.Err }

// keyErrors collects all that is wrong with a Config.
type keyErrors []error

func (errs *keyErrors) add(key string, err error) {
	if err != nil {
		*errs = append(*errs, &KeyError{key, err})
	}
}

// Check returns all that is wrong with c, as errors.Join of *KeyError.
// It reads the certificate files, but does not ask the remote.
func (c Config) Check() error {
	_, err := c.compile()
	return err
}

// Sessions names what c occupies at each of its addresses, which no other link may.
// There are none unless c is right and has a client id of its own choice.
func (c Config) Sessions() (names []string) {
	s, err := c.compile()
	if err != nil || c.ClientID == "" {
		return nil
	}
	for _, e := range s.endpoints {
		names = append(names, e.hostPort()+"/"+c.ClientID)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// settings are a Config that has been checked, with its defaults filled in and its files read.
type settings struct {
	Config
	endpoints []endpoint
	queueing  bool // the remote speaks STOMP or AMQP, which have none of MQTT's sessions, wills and QoS
	webhook   bool
	header    http.Header // a webhook's
	batch     int         // likewise
	tls       *tls.Config
	pem       []string // the files behind tls, to tell whether a reload changed them
	out, in   routes
}

// A counted repeat in this expression would take megabytes to compile.
var linkName = regexp.MustCompile(`^[\pL\pN_.-]+$`)

func (c Config) compile() (*settings, error) {
	s := &settings{Config: c}
	var errs keyErrors
	if !linkName.MatchString(c.Name) || utf8.RuneCountInString(c.Name) > 64 {
		errs.add("name", fmt.Errorf("%.80q is not a name: use up to 64 letters, digits, dots, dashes and underscores", c.Name))
	}
	if err := s.parseURLs(); err != nil {
		errs.add("url", err)
	} else {
		errs.add("version", s.checkVersion())
		s.loadTLS(&errs)
		s.checkWebhook(&errs)
	}
	errs.add("username", checkLoginText(s.Username))
	errs.add("password", checkLoginText(s.Password))
	errs.add("client_id", checkLoginText(s.ClientID))
	errs.add("state_topic", s.checkStateTopic())
	s.KeepAlive = cmp.Or(c.KeepAlive, defaultKeepAlive)
	if s.KeepAlive < time.Second || s.KeepAlive > math.MaxUint16*time.Second {
		errs.add("keepalive", fmt.Errorf("%v is not between 1s and 65535s", c.KeepAlive))
	}
	s.AckTimeout = cmp.Or(c.AckTimeout, max(defaultAckTimeout, s.KeepAlive))
	if s.AckTimeout < 100*time.Millisecond || s.AckTimeout > 24*time.Hour {
		errs.add("ack_timeout", fmt.Errorf("%v is not between 100ms and 24h", c.AckTimeout))
	}
	s.parseRoutes(&errs)
	return s, errors.Join(errs...)
}

func (s *settings) parseURLs() error {
	if len(s.URLs) == 0 {
		return errNoHost
	}
	for i, text := range s.URLs {
		e, err := parseEndpoint(text)
		if err != nil {
			return err
		}
		if i > 0 && (e.stomp != s.endpoints[0].stomp || e.amqp != s.endpoints[0].amqp || e.webhook != s.webhook) {
			return errors.New("the addresses of one link must all be for MQTT, all for STOMP, all for AMQP, or all for HTTP")
		}
		if e.url.User != nil && (s.Username != "" || s.Password != "") {
			return errors.New("give the login in the URL or as username and password, not both")
		}
		if e.url.User == nil {
			e.username, e.password = s.Username, s.Password
		} else {
			e.username = e.url.User.Username()
			e.password, _ = e.url.User.Password()
			e.url.User = nil
			if err := cmp.Or(checkLoginText(e.username), checkLoginText(e.password)); err != nil {
				return fmt.Errorf("its login cannot be sent: %w", err)
			}
		}
		s.endpoints, s.queueing, s.webhook = append(s.endpoints, e), e.stomp || e.amqp, e.webhook
	}
	return nil
}

func (s *settings) checkVersion() error {
	switch {
	case s.queueing && s.Version != "":
		return errors.New("only an MQTT link takes a version; STOMP agrees on 1.1 or 1.2 by itself")
	case !slices.Contains([]string{"", "5", "5.0", "3.1.1"}, s.Version):
		return fmt.Errorf("%.20q is not a version of MQTT that a link speaks: write 5 or 3.1.1", s.Version)
	}
	return nil
}

// checkLoginText reports why text, which may be secret, cannot stand in a CONNECT.
func checkLoginText(text string) error {
	switch {
	case len(text) > 60_000:
		return errors.New("it is longer than 60000 bytes")
	case strings.ContainsAny(text, "\x00\r\n"):
		return errors.New("it holds a NUL or a line break")
	}
	return nil
}

func (s *settings) checkStateTopic() error {
	switch {
	case s.StateTopic == "":
		return nil
	case s.queueing:
		return errors.New("only MQTT has a will, so the remote could not tell that the link is down; use the events under $SYS/events/link/")
	case strings.HasPrefix(s.StateTopic, "$") && !core.MatchFilter(mosquittoStates, s.StateTopic):
		return fmt.Errorf("brokers reserve the topics that start with $, except %s", mosquittoStates)
	}
	topic := core.TopicAddress(s.StateTopic)
	_, err := mqttTopic(topic)
	return cmp.Or(topic.Check(), err)
}

func (s *settings) parseRoutes(errs *keyErrors) {
	if len(s.Out)+len(s.In) == 0 {
		errs.add("out", errors.New("the link carries nothing: give out, in or both"))
	}
	for i, m := range s.Out {
		key := fmt.Sprintf("out[%d]", i)
		r, ok := s.parseMapping(m, key, errs)
		if !ok {
			continue
		}
		if r.group != "" {
			errs.add(key+".remote", errNotShareable)
		}
		errs.add(key, s.out.checkNext(r))
		s.out = append(s.out, r)
	}
	for i, m := range s.In {
		key := fmt.Sprintf("in[%d]", i)
		r, ok := s.parseMapping(m, key, errs)
		if !ok {
			continue
		}
		r.From, r.To = r.To, r.From
		if r.From.Queue && r.selects != nil {
			errs.add(key+".selector", errSelectsFromQueue)
		}
		errs.add(key, s.out.checkReturn(r))
		errs.add(key, s.in.checkNext(r))
		s.in = append(s.in, r)
	}
}

var errNotShareable = errors.New("a shared subscription can only be the remote side of an in mapping, on an MQTT link")

// parseMapping returns the route from the local side to the remote one.
func (s *settings) parseMapping(m Mapping, key string, errs *keyErrors) (r route, ok bool) {
	before := len(*errs)
	group, filter, err := cutShareGroup(m.Remote)
	errs.add(key+".remote", err)
	if group != "" && s.queueing {
		errs.add(key+".remote", errNotShareable)
	}
	if strings.HasPrefix(m.Local, sharePrefix) {
		errs.add(key+".local", errNotShareable)
	}
	local, err := parseSide(m.Local, false)
	errs.add(key+".local", err)
	remote, err := parseSide(filter, s.queueing)
	errs.add(key+".remote", err)
	if group != "" && remote.Queue {
		errs.add(key+".remote", errors.New("a queue is shared among its consumers already: leave out $share/GROUP/"))
	}

	r = route{From: cmp.Or(local, remote), To: cmp.Or(remote, local), group: group, qos: 1, retain: m.Retain == nil || *m.Retain}
	r.content = parseContent(m, key, errs)
	switch {
	case m.QoS == "":
	case s.queueing:
		errs.add(key+".qos", errors.New("only an MQTT link takes a qos"))
	case m.QoS == "0":
		r.qos = 0
	case m.QoS != "1":
		errs.add(key+".qos", errors.New("write 0 or 1; a link delivers at least once, and does not use QoS 2"))
	}
	return r, len(*errs) == before
}

func (s *settings) equal(other *settings) bool {
	return reflect.DeepEqual(s.Config, other.Config) && slices.Equal(s.pem, other.pem)
}
