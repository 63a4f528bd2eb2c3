package config

import (
	"fmt"
	"net/netip"
	"strings"
)

// A Network is an entry of trusted_proxies.
type Network struct{ prefix netip.Prefix }

// UnmarshalText reads an IP address, or a network such as 10.0.0.0/24.
func (n *Network) UnmarshalText(text []byte) error {
	word := strings.TrimSpace(string(text))
	prefix, err := netip.ParsePrefix(word)
	if ip, notAnAddress := netip.ParseAddr(word); notAnAddress == nil {
		prefix, err = ip.Unmap().Prefix(ip.Unmap().BitLen())
	}
	if err != nil {
		return fmt.Errorf("%.60q is neither an IP address nor a network such as 10.0.0.0/24", word)
	}
	n.prefix = prefix.Masked()
	return nil
}

// String returns n as the configuration spells it.
func (n Network) String() string { return n.prefix.String() }

// Proxies returns the networks of the trusted proxies.
func (c *Config) Proxies() []netip.Prefix {
	prefixes := make([]netip.Prefix, len(c.TrustedProxies))
	for i, n := range c.TrustedProxies {
		prefixes[i] = n.prefix
	}
	return prefixes
}

func (d *decoder) checkProxies(c *Config) {
	const path = "trusted_proxies"
	for _, n := range c.TrustedProxies {
		if n.prefix.IsValid() && n.prefix.Bits() == 0 {
			d.warn(d.placeOf(path), path, "%s lets any client name its own address, and so guess passwords without being slowed", n)
		}
	}
	if len(c.TrustedProxies) > 0 && c.Open() {
		d.warn(d.placeOf(path), path, "the broker is open, so whoever reaches the proxy may do anything; add users")
	}
}
