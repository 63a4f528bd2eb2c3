package config

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

const (
	tlsScheme = "tls://"
	localhost = "localhost" // stands for both loopback addresses
)

// An Endpoint is an address to listen on. The zero Endpoint is off.
type Endpoint struct {
	Address string // HOST:PORT
	TLS     bool
}

// String returns e as the configuration spells it.
func (e Endpoint) String() string {
	if e.TLS {
		return tlsScheme + e.Address
	}
	return e.Address
}

// Bound returns e with the IPv4 loopback in place of localhost, which is the address that a listener must get.
func (e Endpoint) Bound() Endpoint {
	if host, port, _ := net.SplitHostPort(e.Address); strings.EqualFold(host, localhost) {
		e.Address = net.JoinHostPort("127.0.0.1", port)
	}
	return e
}

// UnmarshalText reads HOST:PORT, tls://HOST:PORT or off. A port alone is one on localhost.
func (e *Endpoint) UnmarshalText(text []byte) error {
	word := strings.TrimSpace(string(text))
	if on, err := parseBool(word); err == nil && !on && word != "0" || keyword(word) == none {
		*e = Endpoint{}
		return nil
	}
	scheme, address, hasScheme := strings.Cut(word, "://")
	if !hasScheme {
		address = word
	} else if scheme = keyword(scheme); scheme != "tls" && scheme != "tcp" {
		return fmt.Errorf("%.60q has an unknown scheme; write HOST:PORT, tls://HOST:PORT or off", word)
	}
	if countForm.MatchString(address) {
		address = net.JoinHostPort(localhost, address)
	}
	if err := checkHostPort(address); err != nil {
		return err
	}
	*e = Endpoint{Address: address, TLS: hasScheme && scheme == "tls"}
	return nil
}

func checkHostPort(address string) error {
	if countForm.MatchString(address) {
		return fmt.Errorf("%.20q needs a host, such as 127.0.0.1:%.20s", address, address)
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil || strings.ContainsAny(host, " /,@") {
		return fmt.Errorf("%.60q is not an address; write HOST:PORT, such as 127.0.0.1:1883 or [::1]:1883", address)
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return fmt.Errorf("%.60q needs a port from 0 to 65535", address)
	}
	return nil
}

// Loopback reports whether only this machine can reach e.
func (e Endpoint) Loopback() bool {
	host, _, _ := net.SplitHostPort(e.Address)
	return isLoopback(host)
}

func isLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, localhost) || err == nil && ip.IsLoopback()
}

// A Listener is one protocol's addresses.
type Listener struct {
	Name      string
	Endpoints *[]Endpoint
}

// Listeners returns the listeners in the order of the ready line.
func (c *Config) Listeners() []Listener {
	return []Listener{
		{"mqtt", &c.MQTT.Listen}, {"stomp", &c.STOMP.Listen}, {"amqp", &c.AMQP.Listen}, {"xmpp", &c.XMPP.Listen},
		{"http", &c.HTTP.Listen}, {"admin", &c.Admin.Listen},
	}
}

func (d *decoder) checkListeners(c *Config) {
	taken := map[string]string{}
	for _, l := range c.Listeners() {
		path := l.Name + ".listen"
		for _, e := range *l.Endpoints {
			switch {
			case e.Address == "":
				if !d.refusedWithin(path) {
					d.refuse(path, "off cannot stand in a list of addresses")
				}
			case taken[e.Bound().Address] != "" && !strings.HasSuffix(e.Address, ":0"):
				d.refuse(path, "%s is the address of %s too; choose another port", e.Address, taken[e.Bound().Address])
			case e.Loopback():
			case c.Open():
				d.refuse(path, "%s is not on loopback, and with neither users nor anonymous anyone may do anything; "+
					"add users, or listen on 127.0.0.1", e)
			case l.Name == "admin" && !c.hasAdmin():
				d.refuse(path, "%s is not on loopback; add a user with admin: true, or listen on 127.0.0.1", e)
			}
			taken[e.Bound().Address] = path
		}
	}
}
