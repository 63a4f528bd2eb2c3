package host

import (
	"encoding/json"
	"fmt"

	"bridge/core"
	"bridge/mapping"
	"bridge/xmpp/internal/stanza"
)

var errRemoved = fmt.Errorf("%w: the user has been removed", core.ErrDenied)

// Exists reports whether a bare JID is an account here: that of a listed user, or of another who has logged in before.
func (h *Host) Exists(account stanza.JID) bool {
	_, exists := h.ownerOf(account)
	return exists
}

// ownerOf returns the name and the login method of the user who has an account.
func (h *Host) ownerOf(account stanza.JID) (owner core.Identity, exists bool) {
	if account.Domain != h.Domain.Domain || account.Local == "" {
		return owner, false
	}
	if owner, ok := h.recordedOwnerOf(account); ok && (h.Users.Open() || !h.Users.Gone(owner)) {
		return owner, true
	}
	return h.listedOwnerOf(account)
}

func (h *Host) recordedOwnerOf(account stanza.JID) (owner core.Identity, ok bool) {
	record, ok := h.owners.Get(account.Local)
	return owner, ok && json.Unmarshal(record, &owner) == nil
}

func (h *Host) listedOwnerOf(account stanza.JID) (owner core.Identity, listed bool) {
	name, listed := h.Users.Named(h.userNamed(account.Local))
	jid, _ := stanza.Account(name, h.Domain) // another spelling of the name is no account
	return core.Identity{Name: name}, listed && jid == account.Bare()
}

// enroll notes whose an account is. It must come before anything is stored for the account, so that
// a later start can tell that the user has been removed. It fails if there is no such account.
func (h *Host) enroll(account stanza.JID) (owner core.Identity, ok bool) {
	owner, ok = h.ownerOf(account)
	if ok {
		h.setOwner(account, owner)
	}
	return owner, ok
}

func (h *Host) setOwner(account stanza.JID, user core.Identity) {
	record, _ := json.Marshal(core.Identity{Name: user.Name, Method: user.Method}) // a string and a number cannot fail
	if old, _ := h.owners.Get(account.Local); string(old) != string(record) {
		h.owners.Put(account.Local, record)
	}
}

// adoptUnowned enrolls the accounts that a release with no list of owners has stored something for.
// The review that follows gives each to the listed user of its name.
func (h *Host) adoptUnowned() {
	for _, table := range []*core.Table{h.rosters, h.private} {
		for local := range table.All() {
			account := stanza.JID{Local: local, Domain: h.Domain.Domain}
			if _, recorded := h.recordedOwnerOf(account); !recorded {
				h.setOwner(account, core.Identity{Name: mapping.UnescapeLocalPart(local), Method: core.LoginOpen})
			}
		}
	}
}

// ReviewAccounts deletes all that is stored for the users who have been removed. Call it when the users have changed.
func (h *Host) ReviewAccounts() {
	for local := range h.owners.All() {
		h.review(stanza.JID{Local: local, Domain: h.Domain.Domain})
	}
}

func (h *Host) reviewUser(name string) {
	if account, err := stanza.Account(name, h.Domain); err == nil {
		h.review(account)
	}
}

// review removes an account whose user is gone. A name that was given to an open broker
// was never a user, so its account stays for the user who may yet get that name.
func (h *Host) review(account stanza.JID) {
	h.reviewMu.Lock()
	defer h.reviewMu.Unlock()
	owner, recorded := h.recordedOwnerOf(account)
	if !recorded {
		return
	}
	if _, exists := h.enroll(account); !exists && owner.Method != core.LoginOpen {
		h.remove(account)
		h.Log.Info("the XMPP account of a removed user is deleted", "user", owner, "account", account)
	}
}

func (h *Host) remove(account stanza.JID) {
	for _, s := range h.sessionsOf(account) {
		s.terminate(errRemoved)
	}
	h.mu.Lock()
	// The next user of this name must inherit nobody's trust.
	for jid := range h.rosterLocked(account).all {
		h.unsubscribeBothLocked(account, jid)
	}
	h.rosters.Delete(account.Local)
	h.private.Delete(account.Local)
	h.mu.Unlock()

	for _, storage := range h.storages {
		storage.clear(account)
	}
	for _, e := range h.extensions {
		if e.Removed != nil {
			e.Removed(account)
		}
	}
	h.owners.Delete(account.Local) // last, so that the next start finishes what a crash cuts short
}
