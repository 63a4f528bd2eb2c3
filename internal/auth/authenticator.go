package auth

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"bridge/core"
)

const (
	mostHookCalls = 64
	// longestQueue is how long a login waits for its turn before it is told that the server is busy.
	// It is just short of the 30 seconds after which many clients give up by themselves.
	longestQueue = 25 * time.Second
	// hangUpGrace spares a client that sends all it has and closes without waiting for an answer.
	hangUpGrace = time.Second
)

var (
	errNoLogin    = fmt.Errorf("%w: a user name and password are needed", core.ErrDenied)
	errWrongLogin = fmt.Errorf("%w: wrong user name or password", core.ErrDenied)
	errThrottled  = fmt.Errorf("%w: too many failed logins for this user from this address; try again in a few seconds", core.ErrBusy)
	errOverloaded = fmt.Errorf("%w: too many logins are waiting; try again in a few seconds", core.ErrBusy)
	errHungUp     = fmt.Errorf("%w: the client left while its login waited", core.ErrBusy)
	// errOutage leaves the cause to the log, since it names the operator's servers.
	errOutage = fmt.Errorf("%w: the login cannot be checked now; try again later", core.ErrUnavailable)
)

// An Authenticator paces the logins of the whole process. It outlives reloads,
// and so does what it knows of failing clients.
type Authenticator struct {
	log       *slog.Logger
	policy    atomic.Pointer[Policy]
	hashing   chan struct{} // leaves half the cores to traffic, however many log in
	hookCalls chan struct{}
	throttle  *throttle
	closed    chan struct{}
	close     func()

	mu       sync.Mutex
	failures map[Failure]int64
	warned   time.Time
}

// A Failure is a kind of failed login.
type Failure struct {
	Protocol string
	Reason   FailureReason
}

// A FailureReason says why a login failed.
type FailureReason string

// The reasons.
const (
	Refused     FailureReason = "refused"
	Busy        FailureReason = "busy"
	Unavailable FailureReason = "unavailable"
)

// New returns an authenticator that follows p. The log may be nil.
func New(p *Policy, log *slog.Logger) *Authenticator {
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	a := &Authenticator{
		log: log, throttle: newThrottle(), closed: make(chan struct{}), failures: map[Failure]int64{},
		hashing: make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2)), hookCalls: make(chan struct{}, mostHookCalls),
	}
	a.close = sync.OnceFunc(func() { close(a.closed) })
	a.policy.Store(p)
	return a
}

// Follow replaces the policy with p, which must be new. Each core must be configured afterwards.
func (a *Authenticator) Follow(p *Policy) {
	p.inherit(a.policy.Load())
	a.policy.Store(p)
}

// Close refuses the logins that are waiting.
func (a *Authenticator) Close() { a.close() }

// Failures returns how many logins have failed, by kind. Each kind of the named protocols is
// there from the start, because an alert on an increase misses a series' first sample.
func (a *Authenticator) Failures(protocols ...string) map[Failure]int64 {
	counts := map[Failure]int64{}
	for _, protocol := range protocols {
		for _, reason := range []FailureReason{Refused, Busy, Unavailable} {
			counts[Failure{protocol, reason}] = 0
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	maps.Copy(counts, a.failures)
	return counts
}

func (a *Authenticator) countFailure(protocol string, err error) {
	kind := Failure{protocol, Unavailable}
	switch {
	case errors.Is(err, core.ErrDenied):
		kind.Reason = Refused
	case errors.Is(err, core.ErrBusy):
		kind.Reason = Busy
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.failures[kind]++
}

// outage logs why an outside service gave no answer, at most once a second, and returns what the client may be told.
func (a *Authenticator) outage(key string, cause error) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if time.Since(a.warned) >= time.Second {
		a.warned = time.Now()
		a.log.Error("logins cannot be checked", "by", key, "error", cause)
	}
	return errOutage
}

// inTurn runs work once one of slots is free, unless that takes too long or the client has left by then.
func (a *Authenticator) inTurn(slots chan struct{}, c core.Credentials, work func() error) error {
	arrived := time.Now()
	select {
	case slots <- struct{}{}:
	case <-time.After(longestQueue):
		return errOverloaded
	case <-a.closed:
		return core.ErrStopping
	}
	defer func() { <-slots }()
	if c.HungUp != nil && time.Since(arrived) >= hangUpGrace && c.HungUp() {
		return errHungUp
	}
	return work()
}

// answer returns the outcome of an attempt once the throttle lets it be told.
func (a *Authenticator) answer(try attempt, outcome error) error {
	if outcome != nil && !errors.Is(outcome, core.ErrDenied) {
		return outcome
	}
	wait, heard := a.throttle.settle(try, outcome == nil)
	if !heard {
		return errThrottled
	}
	if wait > 0 {
		select {
		case <-time.After(wait):
		case <-a.closed:
			return core.ErrStopping
		}
	}
	return outcome
}

// checkPassword takes a nil account for a name that nobody has.
func (a *Authenticator) checkPassword(user *account, c core.Credentials) error {
	if user == nil {
		user = new(account)
	}
	offered := user.fingerprint(c.Password)
	try := newAttempt(c).guessing(user.serial, offered)
	if user.recognizes(offered) {
		return a.answer(try, nil)
	}
	if a.throttle.repeats(try) {
		return errWrongLogin
	}
	quick := isQuick(user.hash)
	if quick && a.throttle.hears(try) && user.hash.matches(c.Password) {
		user.verified.Store(&offered)
		return a.answer(try, nil)
	}
	return a.answer(try, a.inTurn(a.hashing, c, func() error {
		switch {
		case !a.throttle.hears(try):
			return errThrottled
		case a.throttle.repeats(try):
			return errWrongLogin
		case user.recognizes(offered), user.hash != nil && user.hash.matches(c.Password):
			user.verified.Store(&offered)
			return nil
		}
		// Each wrong password costs a slow hash, so that the time does not tell which names exist.
		if quick || user.hash == nil {
			decoy("").matches(c.Password)
		}
		return errWrongLogin
	}))
}
