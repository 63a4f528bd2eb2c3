package config

import (
	"crypto/tls"
	"os"
	"regexp"
	"strings"
	"unicode"

	"bridge/core"
	"bridge/internal/auth"
)

// Policy returns the users and their permissions.
func (c *Config) Policy() (*auth.Policy, error) {
	if c.Open() {
		return nil, nil //nolint:nilnil // the nil Policy is the open one
	}
	var users []auth.User
	for _, u := range c.Users {
		users = append(users, auth.User{
			Name: u.Name, Password: u.Password, PasswordHash: u.PasswordHash, Admin: u.Admin, JIDs: u.JIDs,
			Allow: convertGrants(u.Allow), Deny: convertGrants(u.Deny),
		})
	}
	if c.Anonymous != nil {
		users = append(users, auth.User{Allow: convertGrants(c.Anonymous.Allow), Deny: convertGrants(c.Anonymous.Deny)})
	}
	return auth.NewPolicy(users)
}

func convertGrants(grants []Grant) []auth.Grant {
	converted := make([]auth.Grant, len(grants))
	for i, g := range grants {
		converted[i] = auth.Grant(g)
	}
	return converted
}

func (d *decoder) checkAccess(c *Config) {
	names, jids := map[string]string{}, map[string]string{}
	for i, u := range c.Users {
		path := indexed("users", i)
		if strings.ContainsFunc(u.Name, unicode.IsControl) {
			d.refuse(path+".name", "holds a control character")
		}
		d.unique(names, auth.FoldName(u.Name), path+".name", "; names must differ in more than letter case")
		for j, text := range u.JIDs {
			bare, err := auth.FoldJID(text)
			d.refuseIf(indexed(path+".jids", j), err)
			d.unique(jids, bare, indexed(path+".jids", j), "")
		}
		d.checkLogin(path, u, c.TLS.ClientCA != "")
		d.checkGrants(path, u.Grants, u.Name)
		if !u.Admin && len(u.Allow) == 0 {
			d.warn(d.placeOf(path), path, "%q may do nothing; give allow, or admin: true", u.Name)
		}
	}
	if c.Anonymous != nil {
		d.checkGrants("anonymous", *c.Anonymous, "")
	}
	if !c.Open() && len(c.Users) == 0 && (c.Anonymous == nil || len(c.Anonymous.Allow) == 0) {
		d.warn(d.placeOf(""), "", "nobody can connect; list users, or remove users and anonymous for an open broker")
	}
}

// unique refuses a value that seen already holds.
func (d *decoder) unique(seen map[string]string, value, path, advice string) {
	if first, taken := seen[value]; taken {
		d.refuse(path, "is the same as %s%s", first, advice)
	} else if value != "" {
		seen[value] = path
	}
}

func (d *decoder) checkLogin(path string, u User, certificates bool) {
	switch {
	case u.Password != "" && u.PasswordHash != "":
		d.refuse(path+".password", "cannot stand beside password_hash; remove one of them")
	case u.PasswordHash != "":
		d.refuseIf(path+".password_hash", auth.CheckHash(u.PasswordHash))
	case auth.CheckHash(u.Password) == nil:
		d.refuse(path+".password", "holds a hash; rename the key to password_hash")
	case u.Password == "" && len(u.JIDs) == 0 && !certificates:
		d.warn(d.placeOf(path), path, "%q has no password, so can be reached only through xmpp.component", u.Name)
	}
}

func (d *decoder) checkGrants(path string, grants Grants, user string) {
	for i, g := range grants.Allow {
		d.checkGrant(indexed(path+".allow", i), auth.Grant(g), user)
	}
	for i, g := range grants.Deny {
		d.checkGrant(indexed(path+".deny", i), auth.Grant(g), user)
	}
}

func (d *decoder) checkGrant(path string, g auth.Grant, user string) {
	switch {
	case g.Topic == "" && g.Queue == "":
		if !d.refusedWithin(path) {
			d.refuse(path, "names nothing; give a topic or a queue")
		}
		return
	case strings.HasPrefix(path, "anonymous") && strings.Contains(g.Topic+g.Queue, auth.UserVariable):
		d.refuse(path, "%s stands for nobody here, because an anonymous client has no name", auth.UserVariable)
	}
	own := g.For(user)
	if g.Topic != "" {
		d.checkPattern(path+".topic", core.TopicAddress(own.Topic))
		d.checkVariables(path+".topic", g.Topic)
	}
	d.checkPattern(path+".queue", core.QueueAddress(own.Queue))
	d.checkVariables(path+".queue", g.Queue)
}

var variable = regexp.MustCompile(`\{\w+\}`)

// checkVariables refuses {username} and the like, which would be taken as they stand.
func (d *decoder) checkVariables(path, pattern string) {
	for _, name := range variable.FindAllString(pattern, -1) {
		if name != auth.UserVariable {
			d.refuse(path, "%.40s is no variable; the only one is %s", name, auth.UserVariable)
		}
	}
}

// loadTLS reads the files, so that a reload takes them or is refused like any other mistake.
func (d *decoder) loadTLS(t *TLS) {
	if t.ClientCA != "" {
		var err error
		t.Authorities, err = auth.LoadAuthorities(t.ClientCA)
		d.refuseIf("tls.client_ca", err)
		t.authorities, _ = os.ReadFile(t.ClientCA) // its failure has just been reported
	}
	if !d.given("tls.cert") && !d.given("tls.key") {
		return
	}
	read := func(path, file string) []byte {
		if file == "" {
			d.refuse(path, "is missing; give both cert and key, or neither for a self-signed certificate")
		}
		text, err := os.ReadFile(file)
		d.refuseIf(path, err)
		return text
	}
	cert, key := read("tls.cert", t.Cert), read("tls.key", t.Key)
	if cert != nil && key != nil {
		pair, err := tls.X509KeyPair(cert, key)
		d.refuseIf("tls.cert", err)
		t.Certificate = &pair
	}
}
