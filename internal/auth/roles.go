package auth

// Roles returns the configuration's roles by name. The caller must not change them.
func (d *Directory) Roles() map[string]*Rights {
	if p := d.policy(); p != nil {
		return p.Roles
	}
	return nil
}
