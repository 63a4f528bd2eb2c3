package auth

import (
	"crypto/hmac"
	"fmt"
	"sync/atomic"
)

// An account is a User that is ready for logins.
type account struct {
	User
	jids   []string // folded
	hash   verifier // nil without a PasswordHash
	serial uint32   // changes with the password, so that the logins by an older one can be told

	derived  atomic.Pointer[scramHash]   // of Password, made at the first SCRAM login
	verified atomic.Pointer[fingerprint] // of the password that last matched
}

// openSerial marks the connections to an open broker. No account has it.
const openSerial = 1

var lastSerial atomic.Uint32

func newAccount(u User) (*account, error) {
	a := &account{User: u, serial: openSerial + lastSerial.Add(1)}
	if u.PasswordHash != "" {
		var err error
		if a.hash, err = parseHash(u.PasswordHash); err != nil {
			return nil, fmt.Errorf("the password_hash of user %q %w", u.Name, err)
		}
	}
	for _, text := range u.JIDs {
		bare, err := FoldJID(text)
		if err != nil {
			return nil, fmt.Errorf("user %q: %w", u.Name, err)
		}
		a.jids = append(a.jids, bare)
	}
	return a, nil
}

func (a *account) hasPassword() bool { return a.Password != "" || a.hash != nil }

func (a *account) servesSCRAM() bool {
	_, scram := a.hash.(*scramHash)
	return scram || a.Password != ""
}

// recognizes reports whether offered is known to be right without hashing.
func (a *account) recognizes(offered fingerprint) bool {
	known := a.verified.Load()
	if known == nil && a.Password != "" {
		known = new(a.fingerprint(a.Password))
	}
	return known != nil && hmac.Equal(known[:], offered[:])
}

// fingerprint is alike for the passwords that the account cannot tell apart.
func (a *account) fingerprint(password string) fingerprint {
	if a.servesSCRAM() {
		password = normalize(password)
	}
	return fingerprintOf(password)
}

// inherit keeps the logins to old, which may be nil, unless the password has changed.
func (a *account) inherit(old *account) {
	switch {
	case old == nil:
	case old.Password == a.Password && old.PasswordHash == a.PasswordHash:
		a.serial = old.serial
		a.verified.Store(old.verified.Load())
	case old.Password != "" && a.hash != nil && a.hash.matches(old.Password),
		old.hash != nil && a.Password != "" && old.hash.matches(a.Password):
		a.serial = old.serial
	case !old.hasPassword(): // its clients proved themselves in another way
		a.serial = old.serial
	}
}

// accounts find an account by each of its names.
type accounts struct {
	byName, byFoldedName, byJID map[string]*account
	scram                       int // how many of them serve SCRAM
}

func newAccounts() accounts {
	return accounts{byName: map[string]*account{}, byFoldedName: map[string]*account{}, byJID: map[string]*account{}}
}

func (as *accounts) add(a *account) {
	as.byName[a.Name], as.byFoldedName[FoldName(a.Name)] = a, a
	for _, jid := range a.jids {
		as.byJID[jid] = a
	}
	if a.servesSCRAM() {
		as.scram++
	}
}

func (as *accounts) remove(a *account) {
	delete(as.byName, a.Name)
	delete(as.byFoldedName, FoldName(a.Name))
	for _, jid := range a.jids {
		delete(as.byJID, jid)
	}
	if a.servesSCRAM() {
		as.scram--
	}
}
