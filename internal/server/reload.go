package server

import (
	"errors"

	"bridge/core"
	"bridge/internal/config"
)

// Reload reads the configuration again and applies it whole or, with an error,
// not at all. It returns the keys that changed, and those whose change waits
// for a restart. The log names by as the one who asked. In a cluster it reloads this node alone.
func (s *Server) Reload(by string) (changed, needsRestart []string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if changed, needsRestart, err = s.reloadLocked(); err != nil {
		s.log.Error("reload refused; nothing changed", "by", by, "error", err)
		return nil, nil, err
	}
	if len(needsRestart) > 0 {
		s.log.Warn("these changes need a restart", "keys", needsRestart)
	}
	s.log.Info("configuration reloaded", "by", by, "changed", changed)
	return changed, needsRestart, nil
}

func (s *Server) reloadLocked() (changed, needsRestart []string, err error) {
	if s.stopping.Err() != nil {
		return nil, nil, core.ErrStopping
	}
	next, err := s.options.load()
	if err != nil {
		return nil, nil, err
	}
	if changed, needsRestart, err = next.Succeed(s.config.Load()); err != nil {
		return nil, nil, err
	}
	policy, err := next.Policy()
	if err != nil {
		return nil, nil, err
	}
	apply, err := s.prepare(next)
	if err != nil {
		return nil, nil, err
	}
	steps := []func() error{apply}
	for _, p := range s.partitions {
		err := p.change(func() error {
			apply, err := p.prepare(next)
			steps = append(steps, func() error { return p.change(apply) })
			return err
		})
		if err != nil {
			return nil, nil, err
		}
	}
	s.auth.Follow(policy)
	for _, p := range s.partitions {
		err = errors.Join(err, p.configure(next))
	}
	for _, apply := range steps {
		err = errors.Join(err, apply())
	}
	return changed, needsRestart, err
}

func (p *partition) configure(c *config.Config) error {
	settings := p.server.settings(c)
	settings.Permissions = p.users.Permissions()
	return p.change(func() error { return p.core.Configure(settings) })
}

// settings returns a partition's, without the permissions.
func (s *Server) settings(c *config.Config) core.Settings {
	settings := c.Settings()
	if s.node != nil {
		settings.Limits.Store = s.node.StoreLimit(settings.Limits.Store)
	}
	return settings
}

func (s *Server) configure(c *config.Config) error {
	apply, err := s.prepare(c)
	if err != nil {
		return err
	}
	return apply()
}

// prepare does all that can fail and changes nothing. apply then hands c to the
// parts that outlive a partition; what those could refuse, config has refused before.
func (s *Server) prepare(c *config.Config) (apply func() error, err error) {
	secure, err := loadTLS(c, c.TLS.Certificate)
	if err != nil {
		return nil, err
	}
	return func() error {
		s.config.Store(c)
		s.level.Set(logLevel(c.Log.Level))
		for _, warning := range c.Warnings {
			s.log.Warn("doubtful configuration", "warning", warning)
		}
		if closed := s.certified.trust(c.TLS.Authorities); closed > 0 {
			s.log.Info("connections closed", "count", closed, "reason", errAuthorityRemoved)
		}
		s.tls.Store(secure)
		s.proxies.Set(c.Proxies(), c.Limits.LoginTimeout)
		s.connections.SetLimit(c.Limits.Connections)
		limits := c.Settings().Limits
		s.temp.SetLimit(limits.Temp)
		if s.node != nil {
			s.node.SetLimit(limits.Store)
		} else {
			s.store.SetLimit(limits.Store)
		}
		return errors.Join(s.httpOrigins.Set(c.HTTP.AllowedOrigins), s.adminOrigins.Set(c.Admin.AllowedOrigins))
	}, nil
}

// prepare does the same for the links and the adapters.
func (p *partition) prepare(c *config.Config) (apply func() error, err error) {
	applyLinks := func() {}
	if p.links != nil {
		if applyLinks, err = p.links.Prepare(c.LinkConfigs()); err != nil {
			return nil, err
		}
	}
	return func() (err error) {
		for _, a := range p.adapters {
			if a.configure != nil {
				err = errors.Join(err, a.configure(c))
			}
		}
		applyLinks()
		return err
	}, nil
}
