package auth

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"bridge/core"
	"bridge/core/operator"
)

// ErrConflict means that a user or a role cannot be stored or removed, because of the configuration or of another user.
var ErrConflict = errors.New("conflict")

var errOpen = fmt.Errorf("%w: the broker is open, and takes any login; first give its configuration a user with admin: true", ErrConflict)

// Adopt takes in a user's or a role's record from the store, or its removal if record is nil. It is for core.Options.UserStored.
func (d *Directory) Adopt(name string, record []byte) {
	if role, ok := strings.CutPrefix(name, operator.RolePrefix); ok {
		d.adoptRole(role, record)
	} else {
		d.adoptUser(name, record)
	}
}

func (d *Directory) adoptUser(name string, record []byte) {
	a, err := readRecord(name, record)
	if err != nil {
		d.auth.log.Error("a stored user is unreadable, and cannot log in", "user", name, "error", err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	old := d.stored.byName[name]
	if old != nil {
		d.stored.remove(old)
	}
	if a != nil {
		a.inherit(old)
		d.stored.add(a)
	}
}

func readRecord(name string, record []byte) (*account, error) {
	if record == nil {
		return nil, nil //nolint:nilnil // a removal leaves no account
	}
	var u User
	if err := json.Unmarshal(record, &u); err != nil {
		return nil, err
	}
	u.Name = name
	u.setSource("the stored user's")
	return newAccount(u)
}

// setSource says whose stored rights these are, since they have no line in a file.
func (r *Rights) setSource(whose string) {
	r.Source = whose + " admin"
	for key, grants := range map[string][]Grant{"allow": r.Allow, "deny": r.Deny} {
		for i := range grants {
			grants[i].Source = fmt.Sprintf("%s %s[%d]", whose, key, i)
		}
	}
}

// Record returns what the store is to keep of u, or why u cannot stand beside the others.
// It hashes a plain password. Given no password, it keeps the one that is stored.
func (d *Directory) Record(u User) ([]byte, error) {
	p := d.policy()
	if p == nil {
		return nil, errOpen
	}
	if err := d.checkConflicts(p, u); err != nil {
		return nil, err
	}
	old, _ := d.Stored(u.Name) // a new user has no roles and no password to keep
	for _, role := range u.Roles {
		if d.role(p, role) == nil && !slices.Contains(old.Roles, role) {
			return nil, fmt.Errorf("%w role %.80q: there is none of that name", core.ErrInvalid, role)
		}
	}
	if u.Password != "" {
		u.PasswordHash = HashPassword(u.Password)
	} else if u.PasswordHash == "" {
		u.PasswordHash = old.PasswordHash
	}
	return json.Marshal(u)
}

func (d *Directory) checkConflicts(p *Policy, u User) error {
	if p.accounts.byName[u.Name] != nil {
		return errInFile("user", u.Name)
	}
	if other, ok := d.Named(u.Name); ok && other != u.Name {
		return fmt.Errorf("%w: there is a user %q, and names must differ in more than letter case", ErrConflict, other)
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	for _, text := range u.JIDs {
		bare, _ := FoldJID(text) // the caller has checked it
		if other := cmp.Or(p.accounts.byJID[bare], d.stored.byJID[bare]); other != nil && other.Name != u.Name {
			return fmt.Errorf("%w: user %q has %s among its jids", ErrConflict, other.Name, bare)
		}
	}
	return nil
}

func errInFile(kind, name string) error {
	return fmt.Errorf("%w: %s %q is in the configuration; change it there, and reload", ErrConflict, kind, name)
}

// Stored returns the stored user with a name, even if the configuration hides it with one of its own.
func (d *Directory) Stored(name string) (User, error) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if a := d.stored.byName[name]; a != nil {
		return a.User, nil
	}
	if p := d.policy(); p != nil && p.accounts.byName[name] != nil {
		return User{}, errInFile("user", name)
	}
	return User{}, fmt.Errorf("%w: there is no user %.200q", core.ErrNotFound, name)
}

// A Listed user is one of the configuration or of the store.
type Listed struct {
	User
	Stored bool
}

// List returns the users that are in force, in order of name.
func (d *Directory) List() (users []Listed) {
	p := d.policy()
	if p == nil {
		p = new(Policy)
	}
	d.mu.RLock()
	stored := slices.Collect(maps.Values(d.stored.byName))
	d.mu.RUnlock()
	all := slices.DeleteFunc(stored, func(a *account) bool { return p.accounts.byName[a.Name] != nil })
	all = slices.AppendSeq(all, maps.Values(p.accounts.byName))
	slices.SortFunc(all, func(a, b *account) int { return cmp.Compare(a.Name, b.Name) })
	users = make([]Listed, len(all))
	for i, a := range all {
		users[i] = Listed{User: a.User, Stored: p.accounts.byName[a.Name] == nil}
	}
	return users
}
