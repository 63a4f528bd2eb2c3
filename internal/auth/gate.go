package auth

import (
	"cmp"
	"crypto"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"bridge/core"
)

var (
	errNoLogin    = fmt.Errorf("%w: a user name and password are needed", core.ErrDenied)
	errWrongLogin = fmt.Errorf("%w: wrong user name or password", core.ErrDenied)
	errThrottled  = fmt.Errorf("%w: too many failed logins from this address; try again in a few seconds", core.ErrDenied)
	errClosed     = fmt.Errorf("%w: %w", core.ErrDenied, core.ErrStopping)
)

// A Gate checks logins against the current Policy. It outlives reloads, and so
// does what it knows of failing addresses.
type Gate struct {
	policy   atomic.Pointer[Policy]
	hashing  chan struct{} // leaves half the cores to traffic, however many log in
	throttle throttle
	closed   chan struct{}
	close    func()
}

// NewGate returns a gate that follows p.
func NewGate(p *Policy) *Gate {
	g := &Gate{
		hashing:  make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2)),
		throttle: throttle{turns: map[netip.Addr]time.Time{}},
		closed:   make(chan struct{}),
	}
	g.close = sync.OnceFunc(func() { close(g.closed) })
	g.policy.Store(p)
	return g
}

// Policy returns the policy that g follows.
func (g *Gate) Policy() *Policy { return g.policy.Load() }

// Follow replaces the policy.
func (g *Gate) Follow(p *Policy) { g.policy.Store(p) }

// Watch returns a function that reports whether a login that was proved from now on has outlasted the reloads since.
func (g *Gate) Watch() (holds func(user string) bool) {
	then := g.Policy()
	return func(user string) bool {
		now := g.Policy()
		return now == then || now == nil || now.Replacing(then).Admits(user)
	}
}

// Close refuses the logins that are waiting.
func (g *Gate) Close() { g.close() }

// Login returns the name of the user that c proves, or "" for an anonymous one.
func (g *Gate) Login(c core.Credentials) (string, error) {
	for {
		p := g.Policy()
		// A login that waited through a reload may have proved a password that is gone.
		if user, err := g.login(p, c); err != nil || p == g.Policy() {
			return user, err
		}
	}
}

func (g *Gate) login(p *Policy, c core.Credentials) (string, error) {
	if p == nil {
		if c.User == "" && c.Certificate != nil {
			return c.Certificate.Subject.CommonName, nil
		}
		return c.User, nil
	}
	switch holders := p.holders(c.Certificate); {
	case slices.Contains(holders, c.User):
		return c.User, nil
	case len(holders) > 0 && c.User == "":
		return holders[0], nil
	case c.User != "" && p.hasUsers():
		if err := g.checkPassword(p.accounts[c.User], c.Password, sourceOf(c.Remote)); err != nil {
			return "", err
		}
		return c.User, nil
	case p.Admits(""):
		return "", nil
	default:
		return "", errNoLogin
	}
}

// checkPassword takes a nil account for a name that nobody has.
func (g *Gate) checkPassword(a *account, password string, source netip.Addr) error {
	if a == nil {
		a = new(account)
	}
	offered := fingerprintOf(password)
	right := a.recognizes(offered)
	// A user who has not failed is not slowed for a neighbour behind the same address.
	if last := a.lastRight.Load(); right && last != nil && *last == source {
		return nil
	}
	a.lastRight.Store(nil)
	if !right {
		// Every wrong password costs a hash, so that the time does not tell which
		// names exist. An address that is refused unheard costs none.
		refusal := errClosed
		g.inTurn(func() {
			if refusal = errThrottled; g.throttle.hears(source) {
				refusal, right = nil, a.recognizes(offered) || cmp.Or(a.hash, decoy("")).matches(password)
			}
		})
		if refusal != nil {
			return refusal
		}
	}
	if err := g.answer(source, right); err != nil {
		return err
	}
	a.verified.Store(offered)
	a.lastRight.Store(&source)
	return nil
}

// inTurn runs work that takes milliseconds, unless the gate closes first.
func (g *Gate) inTurn(work func()) {
	select {
	case g.hashing <- struct{}{}:
		defer func() { <-g.hashing }()
		work()
	case <-g.closed:
	}
}

// answer gives the outcome of a login once it is source's turn.
func (g *Gate) answer(source netip.Addr, right bool) error {
	wait, ok := g.throttle.turn(source, !right)
	if !ok {
		return errThrottled
	}
	if wait > 0 {
		select {
		case <-time.After(wait):
		case <-g.closed:
			return errClosed
		}
	}
	if !right {
		return errWrongLogin
	}
	return nil
}

// SCRAM returns a user's RFC 5802 credentials, or decoys for a name that has none.
func (g *Gate) SCRAM(user string, kind crypto.Hash) (salt []byte, iterations int, storedKey, serverKey []byte) {
	h := decoy(user)
	if p := g.Policy(); p != nil && p.accounts[user] != nil {
		a := p.accounts[user]
		if a.Password != "" && a.derived.Load() == nil {
			g.inTurn(func() { a.derived.Store(newHash(a.Password, h.salt)) })
		}
		h = cmp.Or(a.hash, a.derived.Load(), h)
	}
	return h.salt, h.iterations, h.keys(kind).stored, h.keys(kind).server
}

// Attempted takes the outcome of a SCRAM login and returns what the client may be told.
func (g *Gate) Attempted(remote net.Addr, proved bool) error {
	return g.answer(sourceOf(remote), proved)
}

// Open reports whether any login works.
func (g *Gate) Open() bool { return g.Policy() == nil }

// Anonymous reports whether a client with no login is let in.
func (g *Gate) Anonymous() bool {
	p := g.Policy()
	return p == nil || p.Admits("")
}

// HasUsers reports whether there is anybody to log in as.
func (g *Gate) HasUsers() bool { return g.Policy().hasUsers() }

// IsAdmin reports whether user may act on the broker as a whole.
func (g *Gate) IsAdmin(user string) bool {
	p := g.Policy()
	return p == nil || p.accounts[user] != nil && p.accounts[user].Admin
}

// Named returns the user with that name in any letter case.
func (g *Gate) Named(name string) (user string, ok bool) {
	if p := g.Policy(); p != nil {
		return nameOf(p.folded[FoldName(name)])
	}
	return "", false
}

// Listing returns the user whose jids hold a bare JID or, failing that, its domain.
func (g *Gate) Listing(bareJID string) (user string, ok bool) {
	if p := g.Policy(); p != nil {
		return nameOf(cmp.Or(p.jids[bareJID], p.jids[bareJID[strings.IndexByte(bareJID, '@')+1:]]))
	}
	return "", false
}

func nameOf(a *account) (user string, ok bool) {
	if a == nil {
		return "", false
	}
	return a.Name, true
}
