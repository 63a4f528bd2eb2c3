package mosquitto

import (
	"slices"
	"strings"

	"bridge/internal/auth"
)

// maxNameBytes is the longest user name that the configuration takes.
const maxNameBytes = 1023

// patternsRole gives anonymous clients the patterns. In a role, their own topic lines can override them.
const patternsRole = "anonymous-patterns"

// translateAccess fills in the users, their permissions and the ways to log in.
func (im *Import) translateAccess() error {
	im.users = map[string]*userEntry{}
	d := &im.document
	if at := endpoints(im.listeners, func(l *listener) bool { return l.anonymous }); len(at) > 0 {
		d.Anonymous.Listeners = at
	}
	if at := endpoints(im.listeners, func(l *listener) bool { return l.login == unchecked }); len(at) > 0 {
		d.Auth.AnyPassword = &loginEntry{Listeners: at}
	}
	if d.TLS.ClientCA != "" {
		// Even with no such listener, or a certificate would stand in for a listed user's password.
		d.Auth.Certificates = &loginEntry{Listeners: endpoints(im.listeners, func(l *listener) bool { return l.login == byCertificate }), Only: true}
	}
	for _, group := range groupBy(im.listeners, im.passwordFile) {
		if err := im.addPasswords(group); err != nil {
			return err
		}
	}
	type aclKey struct {
		file     string
		nameIsID bool
	}
	for _, group := range groupBy(im.listeners, func(l *listener) aclKey { return aclKey{im.aclFile(l), l.nameIsID} }) {
		if err := im.addACL(group); err != nil {
			return err
		}
	}
	for _, u := range d.Users {
		if u.PasswordHash != "" {
			u.Listeners = im.unlessAll(im.listenersOf(u))
		}
	}
	return nil
}

// groupBy returns the listeners with the same key together, in their order.
func groupBy[K comparable](listeners []*listener, key func(*listener) K) (groups [][]*listener) {
	index := map[K]int{}
	for _, l := range listeners {
		k := key(l)
		if _, seen := index[k]; !seen {
			index[k] = len(groups)
			groups = append(groups, nil)
		}
		groups[index[k]] = append(groups[index[k]], l)
	}
	return groups
}

// unlessAll returns the addresses for a listeners key, which is left out if it would name all.
func (im *Import) unlessAll(listeners []*listener) addresses {
	if len(listeners) == len(im.listeners) {
		return nil
	}
	return endpoints(listeners, func(*listener) bool { return true })
}

func (im *Import) passwordFile(l *listener) string {
	if l.login != byPassword {
		return ""
	}
	return im.conf.path(l.security.take("password_file"))
}

func (im *Import) aclFile(l *listener) string { return im.conf.path(l.security.take("acl_file")) }

// listenersOf returns the listeners that let a user in. u is nil for a name that is not listed.
func (im *Import) listenersOf(u *userEntry) []*listener {
	return slices.DeleteFunc(slices.Clone(im.listeners), func(l *listener) bool {
		return l.login == byPassword && (u == nil || !slices.Contains(u.passwordAt, l))
	})
}

// addPasswords reads the password file that some listeners share, if they have one.
func (im *Import) addPasswords(listeners []*listener) error {
	if listeners[0].login != byPassword {
		return nil
	}
	s := listeners[0].security.peek("password_file")
	file := im.conf.locate(s.value)
	content, err := readText(file)
	if err != nil {
		return s.errorf("%v", err)
	}
	passwords, notes := parsePasswords(file, content)
	im.notes = append(im.notes, notes...)
	for _, p := range passwords {
		switch u := im.user(p.place, p.user); {
		case u == nil:
		case u.PasswordHash != "" && u.PasswordHash != p.hash:
			im.note(p.place, "user %q cannot log in at this file's listeners: a user has one password, and an earlier file has another hash", p.user)
		default:
			u.PasswordHash, u.passwordAt = p.hash, append(u.passwordAt, listeners...)
		}
	}
	if open := im.document.Auth.AnyPassword; open != nil && len(passwords) > 0 {
		im.note(s.place, "these users need their passwords at %s too, where Mosquitto took any", strings.Join(open.Listeners, " and "))
	}
	return nil
}

// user returns the entry for a name, and makes it if there is none. It returns nil if the configuration cannot hold the name.
func (im *Import) user(at place, name string) *userEntry {
	folded := auth.FoldName(name)
	switch u := im.users[folded]; {
	case name == "" || len(name) > maxNameBytes || !sendable(name):
		im.note(at, "user %.80q is left out: a name is UTF-8 with no control character, of 1 to %d bytes", name, maxNameBytes)
		return nil
	case u == nil:
		im.users[folded] = &userEntry{Name: name}
		im.document.Users = append(im.document.Users, im.users[folded])
	case u.Name != name:
		im.note(at, "user %q is left out: names must differ in more than letter case, and %q came first", name, u.Name)
		return nil
	}
	return im.users[folded]
}

// listed returns the entry of exactly that name, or nil.
func (im *Import) listed(name string) *userEntry {
	if u := im.users[auth.FoldName(name)]; u != nil && u.Name == name {
		return u
	}
	return nil
}

// addACL reads the ACL file that some listeners share. With none, their clients may do everything.
func (im *Import) addACL(listeners []*listener) error {
	d, g := &im.document, granter{im: im, at: im.unlessAll(listeners), nameIsID: listeners[0].nameIsID}
	anonymous := slices.ContainsFunc(listeners, func(l *listener) bool { return l.anonymous })
	s := listeners[0].security.peek("acl_file")
	if s == nil {
		everything := []rule{{access: readWrite, filter: "#"}, {access: readWrite, filter: auth.DollarTopics}}
		g.addTopics(&d.Everyone, everything)
		if anonymous {
			g.addTopics(&d.Anonymous.rights, everything)
		}
		return nil
	}
	file := im.conf.locate(s.value)
	content, err := readText(file)
	if err != nil {
		return s.errorf("%v", err)
	}
	a, err := parseACL(file, content)
	if err != nil {
		return err
	}
	g.override = slices.ContainsFunc(a.patterns, func(r rule) bool { return r.access == deny })
	g.addPatterns(&d.Everyone, a.patterns)
	if anonymous {
		im.addAnonymous(g, a)
	} else if len(a.anonymous) > 0 && d.Anonymous.Listeners == nil {
		for _, r := range a.anonymous {
			im.note(r.place, "the line is left out: before the first user line it is for anonymous clients, and none is let in")
		}
	}
	for _, u := range a.users {
		if len(im.listenersOf(im.listed(u.name))) == 0 {
			im.note(u.place, "the lines of user %.80q are left out: it has no password to log in with", u.name)
		} else if entry := im.user(u.place, u.name); entry != nil {
			g.addTopics(&entry.rights, u.rules)
		}
	}
	return nil
}

func (im *Import) addAnonymous(g granter, a *acl) {
	d := &im.document
	g.addTopics(&d.Anonymous.rights, a.anonymous)
	nameless := slices.DeleteFunc(slices.Clone(a.patterns), func(r rule) bool { return strings.Contains(r.filter, "%u") })
	if len(nameless) == 0 {
		return
	}
	if d.Roles == nil {
		d.Roles, d.Anonymous.Roles = []roleEntry{{Name: patternsRole}}, []string{patternsRole}
	}
	g.addPatterns(&d.Roles[0].rights, nameless)
}
