package auth

import (
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"bridge/core"
)

// maxNameBytes bounds a name that the configuration has not seen. It is the most that a JID's local part takes.
const maxNameBytes = 1023

var errNotHere = fmt.Errorf("%w: this user may not log in at this listener", core.ErrDenied)

// Login returns who c proves to be. A change to the user while the login
// waited is found by Admits, which the core asks when the client connects.
func (d *Directory) Login(c core.Credentials) (core.Identity, error) {
	user, err := d.identify(d.policy(), c)
	return d.conclude(user, c, err)
}

func (d *Directory) conclude(user core.Identity, c core.Credentials, err error) (core.Identity, error) {
	user.Client, user.Listener = c.Client, c.Listener
	if err == nil && !d.Admits(user) {
		err = errWrongLogin
		if user.Serial != 0 && d.Admits(core.Identity{Name: user.Name, Serial: user.Serial}) {
			err = errNotHere
		}
	}
	if err != nil {
		d.auth.countFailure(c.Protocol, err)
		return core.Identity{}, err
	}
	return user, nil
}

func (d *Directory) identify(p *Policy, c core.Credentials) (core.Identity, error) {
	if p == nil {
		if c.User == "" && c.Certificate != nil {
			c.User = c.Certificate.Subject.CommonName
		}
		return core.Identity{Name: c.User, Method: core.LoginOpen, Serial: openSerial}, nil
	}
	if p.takesOnlyCertificates(c) {
		return d.byCommonName(p, c.Certificate)
	}
	holder, certified := d.holder(p, c)
	if certified && holder.Name == c.User {
		return holder, nil
	}
	user, err := d.byPassword(p, c, certified)
	// A device may go on sending the login that it left the factory with.
	if certified && errors.Is(err, core.ErrDenied) {
		return holder, nil
	}
	return user, err
}

// byPassword identifies a client by its name and its password or token.
// One that has a certificate to fall back on is not taken for an unknown or an anonymous one.
func (d *Directory) byPassword(p *Policy, c core.Credentials, certified bool) (core.Identity, error) {
	a := d.account(p, c.User)
	claimable := a == nil || d.mayBeClaimed(p, a)
	switch {
	case p.tokens != nil && looksLikeToken(c.Password):
		return d.byToken(p, c)
	case !claimable:
		return a.identity(), d.auth.checkPassword(a, c)
	case certified:
		return core.Identity{}, errWrongLogin
	case c.User != "" && p.AnyPassword != nil && p.AnyPassword.Listeners.Has(c.Listener):
		return d.unlisted(p, c.User, core.LoginUnchecked, nil)
	case p.hook != nil && c.User+c.Password != "":
		return d.byHook(p, c)
	case d.Anonymous(c.Listener) && (c.User == "" && !c.Bearer || a == nil && (p.AnyLogin || !d.HasUsers())):
		return core.Identity{}, nil
	case c.User == "" && !c.Bearer:
		return core.Identity{}, errNoLogin
	default:
		return core.Identity{}, d.auth.checkPassword(nil, c)
	}
}

func (a *account) identity() core.Identity { return core.Identity{Name: a.Name, Serial: a.serial} }

// holder returns the user that c's certificate stands for: a listed one
// among its names, first the one that c asks for, or else an unlisted one.
func (d *Directory) holder(p *Policy, c core.Credentials) (core.Identity, bool) {
	names := namesIn(c.Certificate)
	if len(names) == 0 || p.Certificates != nil && !p.Certificates.Listeners.Has(c.Listener) {
		return core.Identity{}, false
	}
	candidates := names
	if slices.Contains(names, c.User) {
		candidates = slices.Concat([]string{c.User}, names)
	}
	for _, name := range candidates {
		if a := d.account(p, name); a != nil {
			return a.identity(), true
		}
	}
	if p.Certificates == nil {
		return core.Identity{}, false
	}
	user, err := d.unlisted(p, names[0], core.LoginCertificate, nil)
	return user, err == nil
}

func (p *Policy) takesOnlyCertificates(c core.Credentials) bool {
	return p.Certificates != nil && p.Certificates.Only && p.Certificates.Listeners.Has(c.Listener)
}

func (d *Directory) byCommonName(p *Policy, certificate *x509.Certificate) (core.Identity, error) {
	if certificate == nil {
		return core.Identity{}, fmt.Errorf("%w: this listener needs a client certificate", core.ErrDenied)
	}
	name := certificate.Subject.CommonName
	if a := d.account(p, name); a != nil {
		return a.identity(), nil
	}
	return d.unlisted(p, name, core.LoginCertificate, nil)
}

// namesIn returns the names in a certificate, which may be nil, its common name first.
func namesIn(c *x509.Certificate) []string {
	if c == nil {
		return nil
	}
	names := slices.Concat([]string{c.Subject.CommonName}, c.DNSNames, c.EmailAddresses)
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

// unlisted returns the identity for a name that somebody else vouches for, with those of its roles that exist.
func (d *Directory) unlisted(p *Policy, name string, method core.LoginMethod, roles []string) (core.Identity, error) {
	if name == "" || len(name) > maxNameBytes || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return core.Identity{}, fmt.Errorf("%w: the login gives no usable user name", core.ErrDenied)
	}
	if listed, ok := d.Named(name); ok {
		if a := d.account(p, listed); listed != name || a != nil && !d.mayBeClaimed(p, a) {
			return core.Identity{}, fmt.Errorf("%w: the name %q belongs to one of the broker's own users", core.ErrDenied, name)
		}
	}
	var known []string
	for _, role := range roles {
		if d.role(p, role) != nil && !slices.Contains(known, role) {
			known = append(known, role)
		}
	}
	return core.Identity{Name: name, Method: method, Roles: strings.Join(known, " ")}, nil
}

// SCRAM returns the RFC 5802 credentials of c.User, or decoys for a name that has none.
// finish takes the outcome, and returns what the client may be told.
func (d *Directory) SCRAM(c core.Credentials, kind crypto.Hash) (
	salt []byte, iterations int, storedKey, serverKey []byte, finish func(proved bool) (core.Identity, error),
) {
	var a *account
	if p := d.policy(); p != nil && !p.takesOnlyCertificates(c) {
		a = d.account(p, c.User)
	}
	h, unheard := d.scramHashOf(a, c)
	finish = func(proved bool) (core.Identity, error) {
		switch {
		case unheard != nil:
			return d.conclude(core.Identity{}, c, unheard)
		case proved && a != nil:
			return d.conclude(a.identity(), c, d.auth.answer(newAttempt(c), nil))
		case a != nil && a.hash != nil && !a.servesSCRAM():
			d.auth.log.Warn("this user's password_hash cannot serve SCRAM; use PLAIN over TLS, or a hash from the passwd command", "user", a.Name)
		}
		return d.conclude(core.Identity{}, c, d.auth.answer(newAttempt(c), errWrongLogin))
	}
	return h.salt, h.iterations, h.keys(kind).stored, h.keys(kind).server, finish
}

// scramHashOf returns a decoy for an account that is nil or has no such hash, and with an error.
func (d *Directory) scramHashOf(a *account, c core.Credentials) (*scramHash, error) {
	stand := decoy(c.User)
	if a == nil || !a.servesSCRAM() {
		return stand, nil
	}
	if h, ok := a.hash.(*scramHash); ok {
		return h, nil
	}
	if a.derived.Load() == nil {
		err := d.auth.inTurn(d.auth.hashing, c, func() error {
			a.derived.Store(newSCRAMHash(a.Password, stand.salt))
			return nil
		})
		if err != nil {
			return stand, err
		}
	}
	return a.derived.Load(), nil
}
