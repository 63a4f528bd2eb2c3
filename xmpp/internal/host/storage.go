package host

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"bridge/core"
	"bridge/xmpp/internal/stanza"
)

// entryOverhead is what each value counts for besides its key and its bytes, so that the bound limits their number too.
const entryOverhead = 64

var errGuest = stanza.Errorf(stanza.NotAllowed, "nothing is kept for an anonymous login")

// A Storage keeps values by key for each account, up to a bound, until the account's user is removed.
// It is a table of the core, so all of it is in memory. Answer with Peer.Done to confirm a change.
type Storage struct {
	host     *Host
	table    *core.Table // by "LOCALPART/KEY"
	maxBytes int

	mu       sync.Mutex
	accounts map[string]*usage // by local part
}

// A usage is what one account has in a Storage.
type usage struct {
	sizes map[string]int // by key
	total int
}

// Storage returns the storage with that name, in which each account may keep maxBytes. Call it once for each name, before Start.
func (h *Host) Storage(name string, maxBytes int) *Storage {
	s := &Storage{host: h, table: h.broker.Table("xmpp/" + name), maxBytes: maxBytes, accounts: map[string]*usage{}}
	for path, value := range s.table.All() {
		local, key, _ := strings.Cut(path, "/")
		s.countLocked(local, key, sizeOf(key, value))
	}
	h.storages = append(h.storages, s)
	return s
}

func sizeOf(key string, value []byte) int { return len(key) + len(value) + entryOverhead }

// Get returns a value, which the caller must not change.
func (s *Storage) Get(account stanza.JID, key string) ([]byte, bool) {
	return s.table.Get(account.Local + "/" + key)
}

// Keys returns an account's keys, in order.
func (s *Storage) Keys(account stanza.JID) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if u := s.accounts[account.Local]; u != nil {
		return slices.Sorted(maps.Keys(u.sizes))
	}
	return nil
}

// Put stores a copy of value. It fails with core.ErrFull past the bound, and for an anonymous login.
func (s *Storage) Put(account stanza.JID, key string, value []byte) error {
	return s.PutAll(account, map[string][]byte{key: value})
}

// PutAll is Put for several values, of which it stores all or none.
func (s *Storage) PutAll(account stanza.JID, values map[string][]byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, ok := s.host.enroll(account); !ok {
		return errGuest
	}
	var before usage
	if u := s.accounts[account.Local]; u != nil {
		before = *u
	}
	total := before.total
	for key, value := range values {
		total += sizeOf(key, value) - before.sizes[key]
	}
	if total > s.maxBytes && total > before.total {
		return fmt.Errorf("%w: an account may keep %d bytes of this kind", core.ErrFull, s.maxBytes)
	}
	for key, value := range values {
		s.table.Put(account.Local+"/"+key, value)
		s.countLocked(account.Local, key, sizeOf(key, value))
	}
	return nil
}

// Delete removes a key.
func (s *Storage) Delete(account stanza.JID, key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	u := s.accounts[account.Local]
	if u == nil {
		return
	}
	s.table.Delete(account.Local + "/" + key)
	u.total -= u.sizes[key]
	delete(u.sizes, key)
	if len(u.sizes) == 0 {
		delete(s.accounts, account.Local)
	}
}

func (s *Storage) countLocked(local, key string, size int) {
	u := s.accounts[local]
	if u == nil {
		u = &usage{sizes: map[string]int{}}
		s.accounts[local] = u
	}
	u.total += size - u.sizes[key]
	u.sizes[key] = size
}

func (s *Storage) isEmpty(account stanza.JID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.accounts[account.Local] == nil
}

func (s *Storage) clear(account stanza.JID) {
	for _, key := range s.Keys(account) {
		s.Delete(account, key)
	}
}
