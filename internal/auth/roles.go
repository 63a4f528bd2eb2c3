package auth

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"bridge/core"
)

// A Role is one of the configuration or of the store.
type Role struct {
	Name string
	Rights
	Stored bool
}

// role returns the rights of the role with a name, or nil.
func (d *Directory) role(p *Policy, name string) *Rights {
	if r := p.Roles[name]; r != nil {
		return r
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.storedRoles[name]
}

func (d *Directory) adoptRole(name string, record []byte) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if record == nil {
		delete(d.storedRoles, name)
		return
	}
	r := new(Rights)
	if err := json.Unmarshal(record, r); err != nil {
		d.auth.log.Error("a stored role is unreadable, and gives no rights", "role", name, "error", err)
		r = new(Rights)
	}
	r.setSource(fmt.Sprintf("the stored role %s's", name))
	d.storedRoles[name] = r
}

// RoleRecord returns what the store is to keep of a role, or why the configuration leaves it no place.
func (d *Directory) RoleRecord(name string, r Rights) ([]byte, error) {
	if d.Open() {
		return nil, errOpen
	}
	if d.RoleInFile(name) {
		return nil, errInFile("role", name)
	}
	return json.Marshal(r)
}

// RoleInFile reports whether the configuration has a role with a name. It hides a stored role of that name.
func (d *Directory) RoleInFile(name string) bool {
	p := d.policy()
	return p != nil && p.Roles[name] != nil
}

// CheckStoredRole says why the store has no role with a name, or returns nil if it has one.
func (d *Directory) CheckStoredRole(name string) error {
	d.mu.RLock()
	defer d.mu.RUnlock()
	switch {
	case d.storedRoles[name] != nil:
		return nil
	case d.RoleInFile(name):
		return errInFile("role", name)
	default:
		return fmt.Errorf("%w: there is no role %.200q", core.ErrNotFound, name)
	}
}

// Roles returns the roles that are in force, in order of name.
func (d *Directory) Roles() (roles []Role) {
	p := cmp.Or(d.policy(), new(Policy))
	for name, r := range p.Roles {
		roles = append(roles, Role{Name: name, Rights: *r})
	}
	d.mu.RLock()
	for name, r := range d.storedRoles {
		if p.Roles[name] == nil {
			roles = append(roles, Role{Name: name, Rights: *r, Stored: true})
		}
	}
	d.mu.RUnlock()
	slices.SortFunc(roles, func(a, b Role) int { return cmp.Compare(a.Name, b.Name) })
	return roles
}
