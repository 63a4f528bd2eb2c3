package auth

import (
	"net/netip"
	"strconv"
	"sync"
	"time"

	"bridge/core"
)

const (
	failureCost  = 500 * time.Millisecond
	freeFailures = 5
	longestWait  = 5 * time.Second
	// remembered bounds each of the tables of the throttle and of the hook.
	remembered = 100_000
)

// A throttle makes guessing slow without letting one device lock out another.
//
// It spaces out the answers for each user name at each address. There a right password
// waits too, or a guesser would take a slow answer for a no and hang up. An address
// that fails under many names has only its wrong answers slowed, because it
// may be a proxy or a NAT with good devices behind it.
type throttle struct {
	mu        sync.Mutex
	names     boundedMap[fingerprint, time.Time] // when a name at an address is next answered
	addresses boundedMap[netip.Addr, time.Time]  // when an address is next told of a failure
	wrong     boundedMap[fingerprint, struct{}]  // the guesses that have been charged
	proven    boundedMap[fingerprint, struct{}]  // the devices whose last login was right
}

func newThrottle() *throttle {
	return &throttle{
		names: boundedMap[fingerprint, time.Time]{}, addresses: boundedMap[netip.Addr, time.Time]{},
		wrong: boundedMap[fingerprint, struct{}]{}, proven: boundedMap[fingerprint, struct{}]{},
	}
}

// A boundedMap drops an entry at random to make room for another.
type boundedMap[K comparable, V any] map[K]V

func (m boundedMap[K, V]) put(key K, value V) {
	for old := range m {
		if len(m) < remembered {
			break
		}
		delete(m, old)
	}
	m[key] = value
}

func (m boundedMap[K, V]) has(key K) bool {
	_, ok := m[key]
	return ok
}

// An attempt is one login as the throttle knows it. It holds fingerprints, so that long names take no room.
type attempt struct {
	address      netip.Addr
	name, device fingerprint
	guess        fingerprint // zero if the password is not known, as in SCRAM
}

// newAttempt counts an IPv6 network as one address, because one host has all of it.
func newAttempt(c core.Credentials) attempt {
	address := c.Remote.Addr().Unmap()
	if address.Is6() {
		address = netip.PrefixFrom(address, 64).Masked().Addr()
	}
	return attempt{
		address: address,
		name:    fingerprintOf(address.String(), c.User),
		device:  fingerprintOf(address.String(), c.User, c.Client),
	}
}

// guessing adds the password, and the serial of the one that it is held against.
func (a attempt) guessing(serial uint32, password fingerprint) attempt {
	a.guess = fingerprintOf(string(a.name[:]), strconv.Itoa(int(serial)), string(password[:]))
	return a
}

// repeats reports whether the same wrong password has been tried before.
func (t *throttle) repeats(a attempt) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.wrong.has(a.guess)
}

// hears reports whether the attempt would be answered, and so is worth checking.
func (t *throttle) hears(a attempt) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.proven.has(a.device) || time.Until(t.names[a.name]) <= longestWait
}

// settle returns how long the answer must wait, or false if that is too
// long for one to be given. It charges for a failure only if it will be told.
func (t *throttle) settle(a attempt, right bool) (wait time.Duration, heard bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if right && t.proven.has(a.device) || !right && t.wrong.has(a.guess) {
		return 0, true
	}
	delete(t.proven, a.device)
	if wait = time.Until(t.names[a.name]); wait > longestWait {
		return 0, false
	}
	if right {
		t.proven.put(a.device, struct{}{})
		return wait, true
	}
	if a.guess != (fingerprint{}) {
		t.wrong.put(a.guess, struct{}{})
	}
	nameTurn, addressTurn := charged(t.names[a.name]), charged(t.addresses[a.address])
	t.names.put(a.name, nameTurn)
	if time.Until(addressTurn) <= longestWait {
		t.addresses.put(a.address, addressTurn)
	}
	return max(time.Until(nameTurn), time.Until(addressTurn)), true
}

// charged returns the turn after one more failure.
func charged(turn time.Time) time.Time {
	if rested := time.Now().Add(-freeFailures * failureCost); turn.Before(rested) {
		turn = rested
	}
	return turn.Add(failureCost)
}
