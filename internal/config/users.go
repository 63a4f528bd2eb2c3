package config

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"bridge/core"
	"bridge/internal/auth"
	"bridge/mapping"
)

const (
	defaultHookTimeout = 5 * time.Second
	defaultHookCache   = 30 * time.Second
)

// A User is an entry of users.
type User struct {
	Name string `key:"name,required"`
	UserKeys
}

// UserKeys are a user's keys besides its name.
type UserKeys struct {
	Password     string     `key:"password,secret"`
	PasswordHash string     `key:"password_hash,secret"`
	Admin        bool       `key:"admin"`
	JIDs         []string   `key:"jids"`
	Roles        []string   `key:"roles"`
	Listeners    []Endpoint `key:"listeners"`
	Rights
}

// A Role is an entry of roles.
type Role struct {
	Name  string `key:"name,required"`
	Admin bool   `key:"admin,omitzero"`
	Rights
}

// Anonymous is the section anonymous.
type Anonymous struct {
	Listeners []Endpoint `key:"listeners"`
	AnyLogin  bool       `key:"any_login,omitzero"`
	Roles     []string   `key:"roles"`
	Rights
}

// Rights are the keys that a user, a role, everyone and anonymous all have. A nil limit was not given.
type Rights struct {
	Allow          []Grant       `key:"allow"`
	Deny           []Grant       `key:"deny"`
	MaxConnections *int64        `key:"max_connections"`
	MaxRate        *mapping.Rate `key:"max_rate"`
}

// A Grant is an entry of allow or deny.
type Grant struct {
	Actions      []core.Action     `key:"actions,required" oneof:"publish subscribe browse purge redrive manage"`
	Topic        []string          `key:"topic"`
	Queue        []string          `key:"queue"`
	Listeners    []Endpoint        `key:"listeners"`
	Placeholders auth.Placeholders `key:"placeholders" oneof:"escaped verbatim none"`
	Override     bool              `key:"override,omitzero"`
}

// Auth is the section auth. A nil section is switched off.
type Auth struct {
	Certificates *Certificates `key:"certificates"`
	AnyPassword  *Unlisted     `key:"any_password"`
	JWT          *JWT          `key:"jwt"`
	HTTP         *Hook         `key:"http"`
}

// Unlisted is the section auth.any_password, and what auth.certificates shares with it.
type Unlisted struct {
	Roles     []string   `key:"roles"`
	Listeners []Endpoint `key:"listeners"`
}

// Certificates is the section auth.certificates.
type Certificates struct {
	Unlisted
	Only bool `key:"only,omitzero"`
}

// JWT is the section auth.jwt.
type JWT struct {
	JWKS       string `key:"jwks,required"`
	Issuer     string `key:"issuer"`
	Audience   string `key:"audience"`
	UserClaim  string `key:"user_claim"`
	RolesClaim string `key:"roles_claim"`

	location string // JWKS, with a file's path resolved
}

// Hook is the section auth.http.
type Hook struct {
	URL     string         `key:"url,required"`
	Timeout *time.Duration `key:"timeout"`
	Cache   *time.Duration `key:"cache"`
}

// Policy returns the users and their permissions.
func (c *Config) Policy() (*auth.Policy, error) {
	if c.Open() {
		return nil, nil //nolint:nilnil // the nil Policy is the open one
	}
	s := auth.Settings{
		Roles:        map[string]*auth.Rights{},
		Certificates: c.Auth.Certificates.convert(), AnyPassword: c.Auth.AnyPassword.convert(),
		Tokens: c.Auth.JWT.convert(), Hook: c.Auth.HTTP.convert(),
	}
	for i, u := range c.Users {
		s.Users = append(s.Users, u.convert(c.places, indexed("users", i)))
	}
	for i, r := range c.Roles {
		s.Roles[r.Name] = new(r.convert(r.Admin, c.places, indexed("roles", i)))
	}
	if c.Everyone != nil {
		s.Everyone = c.Everyone.convert(false, c.places, "everyone")
	}
	if a := c.Anonymous; a != nil {
		s.AnyLogin = a.AnyLogin
		s.Anonymous = &auth.User{Roles: a.Roles, Listeners: ListenersAt(a.Listeners), Rights: a.convert(false, c.places, "anonymous")}
	}
	return auth.NewPolicy(s)
}

func (u User) convert(places map[string]place, path string) auth.User {
	return auth.User{
		Name: u.Name, Password: u.Password, PasswordHash: u.PasswordHash, JIDs: u.JIDs, Roles: u.Roles,
		Listeners: ListenersAt(u.Listeners), Rights: u.Rights.convert(u.Admin, places, path),
	}
}

func (r Rights) convert(admin bool, places map[string]place, path string) auth.Rights {
	grants := func(key string, written []Grant) (converted []auth.Grant) {
		for i, g := range written {
			converted = append(converted, auth.Grant{
				Actions: g.Actions, Topics: g.Topic, Queues: g.Queue, Listeners: ListenersAt(g.Listeners),
				Placeholders: g.Placeholders, Override: g.Override, Source: places[indexed(join(path, key), i)].String(),
			})
		}
		return converted
	}
	rights := auth.Rights{
		Admin: admin, Allow: grants("allow", r.Allow), Deny: grants("deny", r.Deny),
		MaxConnections: r.MaxConnections, Source: places[join(path, "admin")].String(),
	}
	if r.MaxRate != nil {
		rights.MaxRate, rights.RatePeriod = new(int64(r.MaxRate.Lines)), r.MaxRate.Per
	}
	return rights
}

func (u *Unlisted) convert() *auth.Unlisted {
	if u == nil {
		return nil
	}
	return &auth.Unlisted{Roles: u.Roles, Listeners: ListenersAt(u.Listeners)}
}

func (c *Certificates) convert() *auth.Unlisted {
	if c == nil {
		return nil
	}
	converted := c.Unlisted.convert()
	converted.Only = c.Only
	return converted
}

func (j *JWT) convert() *auth.TokenSettings {
	if j == nil {
		return nil
	}
	return &auth.TokenSettings{
		JWKS: j.location, Issuer: j.Issuer, Audience: j.Audience,
		UserClaim: cmp.Or(j.UserClaim, "sub"), RolesClaim: cmp.Or(j.RolesClaim, "roles"),
	}
}

func (h *Hook) convert() *auth.HookSettings {
	if h == nil {
		return nil
	}
	return &auth.HookSettings{
		URL: h.URL, Timeout: *cmp.Or(h.Timeout, new(defaultHookTimeout)), Cache: *cmp.Or(h.Cache, new(defaultHookCache)),
	}
}

// ListenersAt returns the addresses of some listeners. Nil, which stands for all, stays nil.
func ListenersAt(endpoints []Endpoint) auth.Listeners {
	if endpoints == nil {
		return nil
	}
	listeners := auth.Listeners{}
	for _, e := range endpoints {
		listeners = append(listeners, e.addresses()...)
	}
	return listeners
}

// addresses returns nothing for off, or for a host name that would have to be looked up.
func (e Endpoint) addresses() []netip.AddrPort {
	host, digits, _ := net.SplitHostPort(e.Address) // off has neither
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil {
		return nil
	}
	at := func(ip netip.Addr) netip.AddrPort { return netip.AddrPortFrom(ip.Unmap(), uint16(port)) }
	// The default listener has both loopbacks, and is known by the first.
	if strings.EqualFold(host, localhost) || host == "127.0.0.1" {
		return []netip.AddrPort{at(netip.AddrFrom4([4]byte{127, 0, 0, 1})), at(netip.IPv6Loopback())}
	}
	ip, err := netip.ParseAddr(cmp.Or(host, "0.0.0.0"))
	if err != nil {
		return nil
	}
	return []netip.AddrPort{at(ip)}
}

func (c *Config) hasAdmin() bool {
	adminRole := func(name string) bool {
		return slices.ContainsFunc(c.Roles, func(r Role) bool { return r.Admin && r.Name == name })
	}
	return slices.ContainsFunc(c.Users, func(u User) bool { return u.Admin || slices.ContainsFunc(u.Roles, adminRole) })
}
