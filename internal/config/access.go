package config

import (
	"maps"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"bridge/core"
	"bridge/internal/auth"
)

// maxNameBytes is the most that a JID's local part takes.
const maxNameBytes = 1023

// ParseUser reads the keys of one user from YAML or JSON. It does not read the environment,
// and leaves it to the caller whether the roles exist.
func ParseUser(name string, text []byte) (user auth.User, warnings []string, err error) {
	d, u := newDecoder(nil), User{Name: name}
	d.decodeEntry(text, &u.Name, fieldsOf(reflect.ValueOf(&u.UserKeys).Elem()))
	d.checkUser("", u, accessScope{})
	return u.convert(nil, ""), d.warnings, d.err()
}

// ParseRole is ParseUser for a role.
func ParseRole(name string, text []byte) (rights auth.Rights, warnings []string, err error) {
	d, r := newDecoder(nil), Role{Name: name}
	admin := field{key: "admin", value: reflect.ValueOf(&r.Admin).Elem()}
	d.decodeEntry(text, &r.Name, append(fieldsOf(reflect.ValueOf(&r.Rights).Elem()), admin))
	d.checkRole("", r, accessScope{})
	return r.convert(r.Admin, nil, ""), d.warnings, d.err()
}

// decodeEntry reads the fields of a user or a role whose name is known already. The text may repeat the name.
func (d *decoder) decodeEntry(text []byte, name *string, fields []field) {
	known := *name
	if root := d.parse("", text); root != nil {
		d.decodeSection(root, "", append(fields, field{key: "name", value: reflect.ValueOf(name).Elem()}))
	}
	if *name != known {
		d.refuse("name", "differs from the name in the path; leave it out")
	}
	if len(known) > maxNameBytes || !utf8.ValidString(known) {
		d.refuse("name", "must be UTF-8 of at most %d bytes", maxNameBytes)
	}
}

// An accessScope is what users and grants may refer to. What is nil is not checked.
type accessScope struct {
	roles     map[string]string // the path of each
	listeners auth.Listeners
}

func (d *decoder) checkAccess(c *Config) {
	scope := c.accessScope()
	for i, r := range c.Roles {
		path := indexed("roles", i)
		d.unique(scope.roles, r.Name, path+".name", "")
		d.checkRole(path, r, scope)
	}
	if c.Everyone != nil {
		d.checkRights("everyone", *c.Everyone, scope, false)
	}
	d.checkUsers(c, scope)
	if a := c.Anonymous; a != nil {
		d.checkRights("anonymous", a.Rights, scope, true)
		d.checkRoleNames("anonymous.roles", a.Roles, scope)
		d.checkListenerNames("anonymous.listeners", a.Listeners, scope)
		d.refuseAdminRoles("anonymous.roles", a.Roles, c)
	}
	d.checkAuth(c, scope)
	if !c.Open() && len(c.Users) == 0 && c.Auth == (Auth{}) && (c.Anonymous == nil || len(c.Anonymous.Allow)+len(c.Anonymous.Roles) == 0) {
		d.warn(d.placeOf(""), "", "nobody can connect; list users, or remove users and anonymous for an open broker")
	}
}

func (c *Config) accessScope() accessScope {
	scope := accessScope{roles: map[string]string{}}
	if c.Clustered() {
		return scope // the other nodes have addresses of their own
	}
	known := auth.Listeners{}
	for _, l := range c.Listeners() {
		for _, e := range *l.Endpoints {
			if len(e.addresses()) == 0 {
				return scope // a host name may stand for any address
			}
			known = append(known, e.addresses()...)
		}
	}
	scope.listeners = known
	return scope
}

func (d *decoder) checkUsers(c *Config, scope accessScope) {
	names, jids := map[string]string{}, map[string]string{}
	otherLogins := c.TLS.ClientCA != "" || c.Auth != Auth{}
	for i, u := range c.Users {
		path := indexed("users", i)
		d.unique(names, auth.FoldName(u.Name), path+".name", "; names must differ in more than letter case")
		d.checkUser(path, u, scope)
		for j, text := range u.JIDs {
			bare, _ := auth.FoldJID(text) // checkUser has reported it
			d.unique(jids, bare, indexed(path+".jids", j), "")
		}
		if u.Password+u.PasswordHash == "" && len(u.JIDs) == 0 && !otherLogins {
			d.warn(d.placeOf(path), path, "%q has no password, so can be reached only through xmpp.component", u.Name)
		}
		if !u.Admin && len(u.Allow)+len(u.Roles) == 0 && c.Everyone == nil {
			d.warn(d.placeOf(path), path, "%q may do nothing; give allow, roles, or admin: true", u.Name)
		}
	}
}

func (d *decoder) checkUser(path string, u User, scope accessScope) {
	if strings.ContainsFunc(u.Name, unicode.IsControl) {
		d.refuse(join(path, "name"), "holds a control character")
	}
	for i, text := range u.JIDs {
		_, err := auth.FoldJID(text)
		d.refuseIf(indexed(join(path, "jids"), i), err)
	}
	switch {
	case u.Password != "" && u.PasswordHash != "":
		d.refuse(join(path, "password"), "cannot stand beside password_hash; remove one of them")
	case u.PasswordHash != "":
		d.refuseIf(join(path, "password_hash"), auth.CheckHash(u.PasswordHash))
	case auth.CheckHash(u.Password) == nil:
		d.refuse(join(path, "password"), "holds a hash; rename the key to password_hash")
	}
	d.checkRights(path, u.Rights, scope, true)
	d.checkRoleNames(join(path, "roles"), u.Roles, scope)
	d.checkListenerNames(join(path, "listeners"), u.Listeners, scope)
}

func (d *decoder) checkRole(path string, r Role, scope accessScope) {
	if strings.ContainsFunc(r.Name, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }) {
		d.refuse(join(path, "name"), "holds a space or a control character")
	}
	d.checkRights(path, r.Rights, scope, false)
}

// checkRoleNames knows no stored role: the file must mean the same with any store, and on a node that has none.
func (d *decoder) checkRoleNames(path string, names []string, scope accessScope) {
	for _, name := range names {
		switch {
		case scope.roles == nil || scope.roles[name] != "":
		case len(scope.roles) == 0:
			d.refuse(path, "there is no role %.60q; list it under roles (a stored role cannot be named here)", name)
		default:
			d.refuse(path, "there is no role %.60q; %.200s (a stored role cannot be named here)", name, suggest(name, slices.Sorted(maps.Keys(scope.roles))))
		}
	}
}

func (d *decoder) refuseAdminRoles(path string, names []string, c *Config) {
	for _, r := range c.Roles {
		if r.Admin && slices.Contains(names, r.Name) {
			d.refuse(path, "role %q has admin: true, which is not for clients who prove nothing", r.Name)
		}
	}
}

// checkListenerNames refuses an address that no connection would be found to have come in by.
func (d *decoder) checkListenerNames(path string, endpoints []Endpoint, scope accessScope) {
	for _, e := range endpoints {
		switch addresses := e.addresses(); {
		case e.Address == "":
		case len(addresses) == 0 || addresses[0].Port() == 0:
			d.refuse(path, "%s does not tell a listener; write its IP address and its port", e)
		case scope.listeners != nil && !slices.ContainsFunc(scope.listeners, auth.Listeners(addresses).Has):
			d.refuse(path, "no listener has the address %s; write it as its listen key does", e)
		}
	}
}

func (d *decoder) checkAuth(c *Config, scope accessScope) {
	sections := map[string]*Unlisted{"auth.any_password": c.Auth.AnyPassword}
	if c.Auth.Certificates != nil {
		sections["auth.certificates"] = &c.Auth.Certificates.Unlisted
	}
	for path, u := range sections {
		if u != nil {
			d.checkRoleNames(path+".roles", u.Roles, scope)
			d.checkListenerNames(path+".listeners", u.Listeners, scope)
		}
	}
	if c.Auth.Certificates != nil && c.TLS.ClientCA == "" {
		d.refuse("auth.certificates", "needs tls.client_ca, the authority whose certificates count")
	}
	if u := c.Auth.AnyPassword; u != nil {
		d.refuseAdminRoles("auth.any_password.roles", u.Roles, c)
		if u.Listeners == nil {
			d.refuse("auth.any_password.listeners", "is missing; name the listeners that are to take any password")
		}
	}
	if j := c.Auth.JWT; j != nil && j.JWKS != "" {
		d.checkJWT(j)
	}
	if h := c.Auth.HTTP; h != nil {
		d.checkServiceURL("auth.http.url", h.URL)
		if h.Timeout != nil && *h.Timeout == 0 {
			d.refuse("auth.http.timeout", "cannot be none; write a duration such as 5s")
		}
		if c.Anonymous != nil && c.Anonymous.AnyLogin {
			d.warn(d.placeOf("anonymous.any_login"), "anonymous.any_login", "has no effect, because auth.http decides on each unknown name")
		}
	}
}

func (d *decoder) checkJWT(j *JWT) {
	if auth.IsURL(j.JWKS) {
		j.location = j.JWKS
		d.checkServiceURL("auth.jwt.jwks", j.JWKS)
	} else {
		j.location = d.locate(d.placeOf("auth.jwt.jwks"), j.JWKS)
		d.refuseIf("auth.jwt.jwks", auth.CheckKeys(j.location))
	}
	if j.Audience == "" {
		d.warn(d.placeOf("auth.jwt"), "auth.jwt", "has no audience, so a token that names one in aud is refused")
	}
}

// checkServiceURL does not quote the URL back, since it may hold a password.
func (d *decoder) checkServiceURL(path, text string) {
	switch u, err := url.Parse(text); {
	case err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https":
		d.refuse(path, "write a URL that starts with http:// or https://")
	case u.Scheme == "http" && !isLoopback(u.Hostname()):
		d.warn(d.placeOf(path), path, "is not encrypted, so whoever is on the network can read or forge its answers; use https://")
	}
}

// unique refuses a value that seen already holds.
func (d *decoder) unique(seen map[string]string, value, path, advice string) {
	if first, taken := seen[value]; taken {
		d.refuse(path, "is the same as %s%s%s", first, d.elsewhere(first, path), advice)
	} else if value != "" {
		seen[value] = path
	}
}

// elsewhere names the place of first if it is in another file than path.
func (d *decoder) elsewhere(first, path string) string {
	if at := d.placeOf(first); at.Name != d.placeOf(path).Name {
		return " at " + at.String()
	}
	return ""
}

// checkRights takes own for the rights that are not shared with others.
func (d *decoder) checkRights(path string, r Rights, scope accessScope, own bool) {
	for i, g := range r.Allow {
		d.checkGrant(indexed(join(path, "allow"), i), g, scope, own)
	}
	for i, g := range r.Deny {
		d.checkGrant(indexed(join(path, "deny"), i), g, scope, false)
	}
}

func (d *decoder) checkGrant(path string, g Grant, scope accessScope, mayOverride bool) {
	if strings.Join(g.Topic, "")+strings.Join(g.Queue, "") == "" {
		if !d.refusedWithin(path) {
			d.refuse(path, "names nothing; give a topic or a queue")
		}
		return
	}
	if g.Override && !mayOverride {
		d.refuse(path+".override", "is only for the allow of a user or of anonymous")
	}
	d.checkListenerNames(path+".listeners", g.Listeners, scope)
	for key, patterns := range map[string][]string{"topic": g.Topic, "queue": g.Queue} {
		for _, pattern := range patterns {
			if g.Placeholders != auth.NoPlaceholders {
				d.checkPlaceholders(path, key, pattern)
			}
			if pattern != "" && (key == "queue" || pattern != auth.DollarTopics) {
				d.checkPattern(join(path, key), core.Address{Queue: key == "queue", Name: pattern})
			}
		}
	}
}

var braced = regexp.MustCompile(`\{\w+\}`)

// checkPlaceholders refuses {username} and the like, which would be taken as they stand.
func (d *decoder) checkPlaceholders(grant, key, pattern string) {
	path := join(grant, key)
	for _, name := range braced.FindAllString(pattern, -1) {
		switch {
		case name == auth.UserPlaceholder && strings.HasPrefix(grant, "anonymous"):
			d.refuse(grant, "%s stands for nobody here, because an anonymous client has no name", name)
		case name != auth.UserPlaceholder && name != auth.ClientPlaceholder:
			d.refuse(path, "%.40s is no variable; there are %s and %s", name, auth.UserPlaceholder, auth.ClientPlaceholder)
		}
	}
	for _, foreign := range foreignPlaceholder.FindAllString(pattern, -1) {
		d.warn(d.placeOf(path), path, "%s is taken as text; write %s, or set placeholders: none if text is meant", foreign, ownPlaceholder(foreign))
	}
}
