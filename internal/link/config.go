package link

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math"
	"net"
	"net/url"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

const defaultKeepAlive = 30 * time.Second

// A Config declares one link.
type Config struct {
	Name     string
	URL      string
	Version  string // of MQTT: "5" or "3.1.1"; empty takes the newest that the remote speaks
	Username string
	Password string
	ClientID string // empty makes one up and keeps it in the store

	CA        string // file of the authorities that may vouch for the remote; empty takes the system's
	Cert, Key string // files of our own certificate
	KeepAlive time.Duration

	Out, In []Mapping
}

// A Mapping pairs a topic filter or a queue here with one on the remote.
// A side that is left empty is the same as the other.
type Mapping struct{ Local, Remote string }

// A KeyError says which key of a Config is wrong.
type KeyError struct {
	Key string // such as url or out[0].remote
	Err error
}

func (e *KeyError) Error() string { return e.Key + ": " + e.Err.Error() }
func (e *KeyError) Unwrap() error { return e.Err }

// Check returns all that is wrong with c, as errors.Join of *KeyError.
// It reads the certificate files, but does not ask the remote.
func (c Config) Check() error {
	_, err := c.plan()
	return err
}

// Session names what c occupies at its remote, which no other link may. It is "" unless c is right and has a client id of its own choice.
func (c Config) Session() string {
	p, err := c.plan()
	if err != nil || c.ClientID == "" {
		return ""
	}
	return p.hostPort() + "/" + c.ClientID
}

type scheme struct {
	port                     string
	stomp, secure, websocket bool
}

var (
	schemes = map[string]scheme{
		"mqtt":   {port: "1883"},
		"mqtts":  {port: "8883", secure: true},
		"ws":     {port: "80", websocket: true},
		"wss":    {port: "443", websocket: true, secure: true},
		"stomp":  {port: "61613", stomp: true},
		"stomps": {port: "61614", stomp: true, secure: true},
	}
	linkName = regexp.MustCompile(`^[\pL\pN_.-]+$`) // a counted repeat would take megabytes to compile
)

// A plan is a Config that has been checked, with its defaults filled in and its files read.
type plan struct {
	Config
	scheme
	url     url.URL // without the login
	tls     *tls.Config
	pem     []string // the files behind tls, to tell whether a reload changed them
	out, in routes
}

func (c Config) plan() (*plan, error) {
	p := &plan{Config: c}
	var errs []error
	refuse := func(key string, err error) {
		if err != nil {
			errs = append(errs, &KeyError{key, err})
		}
	}
	if !linkName.MatchString(c.Name) || utf8.RuneCountInString(c.Name) > 64 {
		refuse("name", fmt.Errorf("%.80q is not a name: use up to 64 letters, digits, dots, dashes and underscores", c.Name))
	}
	if err := p.parseURL(); err != nil {
		refuse("url", err)
	} else {
		refuse("version", p.checkVersion())
		p.loadTLS(refuse)
	}
	refuse("username", p.checkText(p.Username))
	refuse("password", p.checkText(p.Password))
	refuse("client_id", p.checkText(p.ClientID))
	if p.KeepAlive = cmp.Or(c.KeepAlive, defaultKeepAlive); p.KeepAlive < time.Second || p.KeepAlive > math.MaxUint16*time.Second {
		refuse("keepalive", fmt.Errorf("%v is not between 1s and 65535s", c.KeepAlive))
	}
	p.parseRoutes(refuse)
	return p, errors.Join(errs...)
}

// parseURL never quotes the URL in an error, because it may hold a password.
func (p *plan) parseURL() error {
	u, err := url.Parse(p.URL)
	if err != nil || u.Hostname() == "" {
		return errors.New("write the remote as SCHEME://HOST:PORT, such as mqtt://broker.example.org:1883")
	}
	var known bool
	if p.scheme, known = schemes[u.Scheme]; !known {
		return fmt.Errorf("the scheme %.20q is not one of mqtt, mqtts, ws, wss, stomp and stomps", u.Scheme)
	}
	if !p.websocket && (u.RawQuery != "" || !p.stomp && strings.Trim(u.Path, "/") != "") {
		return fmt.Errorf("nothing may follow the port with %s://; for MQTT over WebSocket write ws:// or wss://", u.Scheme)
	}
	if u.User != nil {
		if p.Username != "" || p.Password != "" {
			return errors.New("give the login in the URL or as username and password, not both")
		}
		p.Username = u.User.Username()
		p.Password, _ = u.User.Password()
	}
	p.url = *u
	p.url.User = nil
	return nil
}

func (p *plan) checkVersion() error {
	switch {
	case p.stomp && p.Version != "":
		return errors.New("only an MQTT link takes a version; STOMP agrees on 1.1 or 1.2 by itself")
	case !slices.Contains([]string{"", "5", "5.0", "3.1.1"}, p.Version):
		return fmt.Errorf("%.20q is not a version of MQTT that a link speaks: write 5 or 3.1.1", p.Version)
	}
	return nil
}

// checkText reports why text, which may be secret, cannot stand in a CONNECT.
func (p *plan) checkText(text string) error {
	switch {
	case len(text) > 60_000:
		return errors.New("it is longer than 60000 bytes")
	case strings.ContainsAny(text, "\x00\r\n"):
		return errors.New("it holds a NUL or a line break")
	}
	return nil
}

func (p *plan) loadTLS(refuse func(key string, err error)) {
	read := func(key, file string) []byte {
		if file == "" {
			return nil
		}
		if !p.secure {
			refuse(key, errors.New("it has no effect without TLS: use mqtts://, wss:// or stomps://"))
			return nil
		}
		text, err := os.ReadFile(file)
		refuse(key, err)
		p.pem = append(p.pem, string(text))
		return text
	}
	ca, cert, key := read("ca", p.CA), read("cert", p.Cert), read("key", p.Key)
	if !p.secure {
		return
	}
	p.tls = &tls.Config{MinVersion: tls.VersionTLS12}
	if ca != nil {
		if p.tls.RootCAs = x509.NewCertPool(); !p.tls.RootCAs.AppendCertsFromPEM(ca) {
			refuse("ca", fmt.Errorf("%s holds no certificate in PEM form", p.CA))
		}
	}
	if (p.Cert == "") != (p.Key == "") {
		refuse("cert", errors.New("cert and key must be given together"))
	} else if cert != nil && key != nil {
		pair, err := tls.X509KeyPair(cert, key)
		refuse("cert", err)
		p.tls.Certificates = []tls.Certificate{pair}
	}
}

func (p *plan) parseRoutes(refuse func(key string, err error)) {
	if len(p.Out)+len(p.In) == 0 {
		refuse("out", errors.New("the link carries nothing: give out, in or both"))
	}
	parse := func(direction string, mappings []Mapping) (rs routes) {
		for i, m := range mappings {
			key := fmt.Sprintf("%s[%d]", direction, i)
			local, localErr := parseSide(m.Local, false)
			remote, remoteErr := parseSide(m.Remote, p.stomp)
			if localErr != nil || remoteErr != nil {
				refuse(key+".local", localErr)
				refuse(key+".remote", remoteErr)
				continue
			}
			r := route{From: cmp.Or(local, remote), To: cmp.Or(remote, local)}
			if direction == "in" {
				r.From, r.To = r.To, r.From
				refuse(key, p.out.checkReturn(r))
			}
			refuse(key, rs.checkNext(r))
			rs = append(rs, r)
		}
		return rs
	}
	p.out = parse("out", p.Out)
	p.in = parse("in", p.In)
}

func (p *plan) equal(other *plan) bool {
	return reflect.DeepEqual(p.Config, other.Config) && slices.Equal(p.pem, other.pem)
}

func (p *plan) hostPort() string {
	return net.JoinHostPort(p.url.Hostname(), cmp.Or(p.url.Port(), p.port))
}

// publicURL leaves out the query too, where a WebSocket's token would be.
func (p *plan) publicURL() string {
	return (&url.URL{Scheme: p.url.Scheme, Host: p.url.Host, Path: p.url.Path}).String()
}
