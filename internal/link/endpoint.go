package link

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
)

// An endpoint is one of a link's addresses, with the login for it.
type endpoint struct {
	scheme
	url                url.URL
	username, password string
}

type scheme struct {
	port                                    string
	stomp, amqp, secure, websocket, webhook bool
}

var schemes = map[string]scheme{
	"mqtt":   {port: "1883"},
	"mqtts":  {port: "8883", secure: true},
	"ws":     {port: "80", websocket: true},
	"wss":    {port: "443", websocket: true, secure: true},
	"stomp":  {port: "61613", stomp: true},
	"stomps": {port: "61614", stomp: true, secure: true},
	"amqp":   {port: "5672", amqp: true},
	"amqps":  {port: "5671", amqp: true, secure: true},
	"http":   {port: "80", webhook: true},
	"https":  {port: "443", webhook: true, secure: true},
}

var errNoHost = errors.New("write the remote as SCHEME://HOST:PORT, such as mqtt://broker.example.org:1883")

// parseEndpoint never quotes the URL in an error, because it may hold a password.
func parseEndpoint(text string) (endpoint, error) {
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" {
		return endpoint{}, errNoHost
	}
	s, known := schemes[u.Scheme]
	if !known {
		return endpoint{}, fmt.Errorf("the scheme %.20q is not one of mqtt, mqtts, ws, wss, stomp, stomps, amqp, amqps, http and https", u.Scheme)
	}
	if !s.websocket && !s.webhook && (u.RawQuery != "" || !s.stomp && !s.amqp && strings.Trim(u.Path, "/") != "") {
		return endpoint{}, fmt.Errorf("nothing may follow the port with %s://; for MQTT over WebSocket write ws:// or wss://", u.Scheme)
	}
	return endpoint{scheme: s, url: *u}, nil
}

func (e endpoint) hostPort() string {
	return net.JoinHostPort(e.url.Hostname(), cmp.Or(e.url.Port(), e.port))
}

// virtualHost returns what the path names.
func (e endpoint) virtualHost() string { return cmp.Or(strings.TrimPrefix(e.url.Path, "/"), "/") }

func (e endpoint) hasLogin() bool { return e.username != "" || e.password != "" }

// publicURL leaves out the login, and the query, where a WebSocket's token would be. Many webhooks have theirs in the path.
func (e endpoint) publicURL() string {
	public := url.URL{Scheme: e.url.Scheme, Host: e.url.Host}
	if !e.webhook {
		public.Path = e.url.Path
	}
	return public.String()
}
