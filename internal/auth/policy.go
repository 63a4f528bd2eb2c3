// Package auth says who a client is and what it may do, alike for every
// protocol and for the admin listener. It also keeps the broker's certificate.
//
// A Policy is what the configuration says. The process has one Authenticator, which
// follows the current Policy and paces logins. Each partition has a Directory,
// which adds the users and roles in its store and answers the adapters and the core.
package auth

import (
	"fmt"
	"strings"

	"golang.org/x/text/unicode/norm"
	"mellium.im/xmpp/jid"
)

// A User is an account. Its JSON is part of the store's format.
type User struct {
	Name         string    `json:"name"`
	Password     string    `json:"-"`
	PasswordHash string    `json:"password_hash,omitempty"`
	JIDs         []string  `json:"jids,omitempty"`
	Roles        []string  `json:"roles,omitempty"`
	Listeners    Listeners `json:"listeners,omitzero"` // where it may log in
	Rights
}

// Unlisted says where a kind of login works, and which roles it gives to a name that no User has.
type Unlisted struct {
	Roles     []string
	Listeners Listeners
	Only      bool // of certificates: at Listeners, nothing but the common name logs a client in
}

// Settings are what a Policy is made of.
type Settings struct {
	Users     []User
	Roles     map[string]*Rights
	Everyone  Rights // of each user who has logged in
	Anonymous *User  // nil lets in no client without a login
	AnyLogin  bool   // a name that nobody has counts as no login

	// Each of these is nil unless it is switched on.
	Certificates *Unlisted
	AnyPassword  *Unlisted
	Tokens       *TokenSettings
	Hook         *HookSettings
}

// A Policy is one version of the configuration's users and permissions.
// The nil Policy is open: any login works and may do everything.
type Policy struct {
	Settings
	accounts accounts
	tokens   *tokenVerifier
	hook     *hook
}

// NewPolicy returns the policy of some settings.
func NewPolicy(s Settings) (*Policy, error) {
	p := &Policy{Settings: s, accounts: newAccounts()}
	for _, u := range s.Users {
		a, err := newAccount(u)
		if err != nil {
			return nil, err
		}
		p.accounts.add(a)
	}
	if s.Tokens != nil {
		p.tokens = newTokenVerifier(*s.Tokens)
	}
	if s.Hook != nil {
		p.hook = newHook(*s.Hook)
	}
	return p, nil
}

// inherit keeps the logins that were proved under old and would be proved again, and the keys that it has fetched.
func (p *Policy) inherit(old *Policy) {
	if p == nil || old == nil {
		return
	}
	for name, a := range p.accounts.byName {
		a.inherit(old.accounts.byName[name])
	}
	if p.tokens != nil && old.tokens != nil && *p.Tokens == *old.Tokens && IsURL(p.Tokens.JWKS) {
		p.tokens = old.tokens
	}
}

// FoldName returns what is left of a user's name in a JID. No two users may share it.
func FoldName(name string) string { return norm.NFKC.String(strings.ToLower(name)) }

// FoldJID returns a bare JID or a domain as it is on the wire.
func FoldJID(text string) (string, error) {
	j, err := jid.Parse(text)
	if err != nil || j.Resourcepart() != "" || strings.ContainsAny(text, " *") {
		return "", fmt.Errorf("%.80q is neither a bare JID, such as dev1@example.org, nor a domain", text)
	}
	return j.String(), nil
}
