package auth

import (
	"net/netip"
	"strings"
	"sync"

	"bridge/core"
)

// A Directory is all the users and roles that one partition knows: those of the current
// Policy, and behind them those in its store. It is the partition's
// core.Authenticator and its core.Permissions.
type Directory struct {
	auth *Authenticator

	mu          sync.RWMutex
	stored      accounts
	storedRoles map[string]*Rights // each is replaced, never changed
}

// NewDirectory returns a directory that has no stored users yet.
func (a *Authenticator) NewDirectory() *Directory {
	return &Directory{auth: a, stored: newAccounts(), storedRoles: map[string]*Rights{}}
}

// Permissions returns d as the core takes it, which is nil while the broker is open.
func (d *Directory) Permissions() core.Permissions {
	if d.Open() {
		return nil
	}
	return d
}

func (d *Directory) policy() *Policy { return d.auth.policy.Load() }

// account returns the listed user with a name, or nil.
func (d *Directory) account(p *Policy, name string) *account {
	if a := p.accounts.byName[name]; a != nil {
		return a
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.stored.byName[name]
}

// roomForRights is how many a client can have before a check allocates.
const roomForRights = 8

var noRights Rights

// rightsOf appends the user's rights to room. It returns nil for a user whom p does not let in.
func (d *Directory) rightsOf(room rightsList, p *Policy, user *core.Identity) rightsList {
	if user.Name == "" {
		if !p.admitsAnonymous() || !p.Anonymous.Listeners.mayHave(user.Listener) {
			return nil
		}
		return d.withRoles(p, append(room, &p.Anonymous.Rights), p.Anonymous.Roles)
	}
	a, unlisted := d.account(p, user.Name), p.unlisted(user.Method)
	listed := user.Method == core.LoginListed || user.Method == core.LoginOpen
	switch {
	case listed && a == nil, !listed && (unlisted == nil || !unlisted.Listeners.mayHave(user.Listener)):
		return nil
	case a == nil:
		room = append(room, &noRights)
	case !a.Listeners.mayHave(user.Listener), user.Method != core.LoginCertificate && !listed && !d.mayBeClaimed(p, a):
		return nil
	default:
		room = d.withRoles(p, append(room, &a.Rights), a.Roles)
	}
	if !listed {
		room = d.withRoles(p, room, unlisted.Roles)
	}
	for name := range strings.FieldsSeq(user.Roles) {
		room = d.withRoles(p, room, []string{name})
	}
	return append(room, &p.Everyone)
}

// withRoles passes over a role that no longer exists, as a stored user's may be.
func (d *Directory) withRoles(p *Policy, list rightsList, names []string) rightsList {
	for _, name := range names {
		if role := d.role(p, name); role != nil {
			list = append(list, role)
		}
	}
	return list
}

// mayBeClaimed reports whether a login that the account itself does not check may use its name.
// Otherwise whoever could pick a name at the identity provider would become that user.
func (d *Directory) mayBeClaimed(p *Policy, a *account) bool {
	var room [roomForRights]*Rights
	return !a.hasPassword() && !a.Admin && !d.withRoles(p, room[:0], a.Roles).admin()
}

// anywhere is for the logins that work at every listener, and bring their own roles.
var anywhere Unlisted

// unlisted returns the terms of a login method that needs no account, or nil if it is switched off.
func (p *Policy) unlisted(method core.LoginMethod) *Unlisted {
	switch {
	case method == core.LoginCertificate:
		return p.Certificates
	case method == core.LoginUnchecked:
		return p.AnyPassword
	case method == core.LoginToken && p.tokens != nil, method == core.LoginHook && p.hook != nil:
		return &anywhere
	}
	return nil
}

func (p *Policy) admitsAnonymous() bool {
	a := p.Anonymous
	return a != nil && (len(a.Allow) > 0 || len(a.Roles) > 0 || len(a.Listeners) > 0 || p.AnyLogin)
}

// Admits reports whether user may stay connected: not after a new password, nor if it gave its name to an open broker.
func (d *Directory) Admits(user core.Identity) bool {
	p := d.policy()
	if p == nil {
		return true
	}
	if user.Name != "" && user.Serial != 0 {
		if a := d.account(p, user.Name); a == nil || a.serial != user.Serial {
			return false
		}
	}
	var room [roomForRights]*Rights
	return d.rightsOf(room[:0], p, &user) != nil
}

// Allows reports whether user may act on an address.
func (d *Directory) Allows(user core.Identity, action core.Action, on core.Address) bool {
	return d.Decide(user, action, on).Allowed
}

// Decide is Allows with the reason.
func (d *Directory) Decide(user core.Identity, action core.Action, on core.Address) Verdict {
	p := d.policy()
	if p == nil {
		return Verdict{Allowed: true}
	}
	var room [roomForRights]*Rights
	return d.rightsOf(room[:0], p, &user).decide(&user, action, on)
}

// Limits returns what bounds all of user's connections together.
func (d *Directory) Limits(user core.Identity) core.UserLimits {
	p := d.policy()
	if p == nil {
		return core.UserLimits{}
	}
	var room [roomForRights]*Rights
	return d.rightsOf(room[:0], p, &user).limits()
}

// Gone reports whether a backlog's owner was removed, or only gave its name to an open broker.
func (d *Directory) Gone(owner core.Identity) bool {
	switch p := d.policy(); {
	case p == nil, owner.Method == core.LoginOpen:
		return true
	case owner.Name == "":
		return !p.admitsAnonymous()
	default:
		return d.account(p, owner.Name) == nil && p.unlisted(owner.Method) == nil
	}
}

// IsAdmin reports whether user may act on the broker as a whole.
func (d *Directory) IsAdmin(user core.Identity) bool {
	p := d.policy()
	return p == nil || user.Name != "" && d.rightsOf(nil, p, &user).admin()
}

// Open reports whether any login works.
func (d *Directory) Open() bool { return d.policy() == nil }

// Anonymous reports whether a client with no login is let in at a listener.
func (d *Directory) Anonymous(listener netip.AddrPort) bool {
	p := d.policy()
	return p == nil || p.admitsAnonymous() && p.Anonymous.Listeners.Has(listener)
}

// HasUsers reports whether there is anybody to log in as.
func (d *Directory) HasUsers() bool {
	p := d.policy()
	if p == nil {
		return false
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	return len(p.Users)+len(d.stored.byName) > 0 || p.Certificates != nil || p.tokens != nil || p.hook != nil
}

// OffersSCRAM reports whether some user's password can answer SCRAM.
func (d *Directory) OffersSCRAM() bool {
	p := d.policy()
	d.mu.RLock()
	defer d.mu.RUnlock()
	return p != nil && p.accounts.scram+d.stored.scram > 0
}

// Named returns the listed user with that name in any letter case.
func (d *Directory) Named(name string) (user string, ok bool) {
	p, folded := d.policy(), FoldName(name)
	if p == nil {
		return "", false
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	return firstName(p.accounts.byFoldedName[folded], d.stored.byFoldedName[folded])
}

// Listing returns the user whose jids hold a bare JID or, failing that, its domain.
func (d *Directory) Listing(bareJID string) (user string, ok bool) {
	p, domain := d.policy(), bareJID[strings.IndexByte(bareJID, '@')+1:]
	if p == nil {
		return "", false
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	return firstName(p.accounts.byJID[bareJID], d.stored.byJID[bareJID], p.accounts.byJID[domain], d.stored.byJID[domain])
}

func firstName(found ...*account) (user string, ok bool) {
	for _, a := range found {
		if a != nil {
			return a.Name, true
		}
	}
	return "", false
}
