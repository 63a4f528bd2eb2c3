package bridge

import (
	"crypto/tls"
	"errors"
	"net"

	"bridge/core"
	"bridge/internal/auth"
	"bridge/internal/config"
)

// Reload reads the configuration again and applies it whole or, with an error,
// not at all. It returns the keys that changed, and those whose change waits
// for a restart. The log names by as the one who asked. In a cluster it reloads this node alone.
func (b *Broker) Reload(by string) (changed, needsRestart []string, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if changed, needsRestart, err = b.reload(); err != nil {
		b.log.Error("reload refused; nothing changed", "by", by, "error", err)
		return nil, nil, err
	}
	if len(needsRestart) > 0 {
		b.log.Warn("these changes need a restart", "keys", needsRestart)
	}
	b.log.Info("configuration reloaded", "by", by, "changed", changed)
	return changed, needsRestart, nil
}

func (b *Broker) reload() (changed, needsRestart []string, err error) {
	if b.stopping.Err() != nil {
		return nil, nil, core.ErrStopping
	}
	next, err := b.options.load()
	if err != nil {
		return nil, nil, err
	}
	if changed, needsRestart, err = next.Succeed(b.config.Load()); err != nil {
		return nil, nil, err
	}
	policy, err := next.Policy()
	if err != nil {
		return nil, nil, err
	}
	apply, err := b.prepare(next)
	if err != nil {
		return nil, nil, err
	}
	steps := []func() error{apply}
	for _, t := range b.terms {
		err := t.change(func() error {
			apply, err := t.prepare(next)
			steps = append(steps, func() error { return t.change(apply) })
			return err
		})
		if err != nil {
			return nil, nil, err
		}
	}
	// The cores first drop those whose logins are stale, and readmit their names
	// only once the gate asks for the new passwords.
	for _, t := range b.terms {
		if err := t.configure(next, policy.Replacing(b.gate.Policy())); err != nil {
			return nil, nil, err
		}
	}
	b.gate.Follow(policy)
	for _, t := range b.terms {
		err = errors.Join(err, t.configure(next, policy.Permissions()))
	}
	for _, apply := range steps {
		err = errors.Join(err, apply())
	}
	return changed, needsRestart, err
}

func (t *term) configure(c *config.Config, permissions core.Permissions) error {
	settings := c.Settings()
	settings.Permissions = permissions
	return t.change(func() error { return t.core.Configure(settings) })
}

func (b *Broker) configure(c *config.Config) error {
	apply, err := b.prepare(c)
	if err != nil {
		return err
	}
	return apply()
}

// prepare does all that can fail and changes nothing. apply then hands c to the
// parts that outlive a term; what those could refuse, config has refused before.
func (b *Broker) prepare(c *config.Config) (apply func() error, err error) {
	secure, err := loadTLS(c)
	if err != nil {
		return nil, err
	}
	return func() error {
		b.config.Store(c)
		b.level.Set(logLevel(c.Log.Level))
		for _, warning := range c.Warnings {
			b.log.Warn("doubtful configuration", "warning", warning)
		}
		b.tls.Store(secure)
		b.connections.SetLimit(c.Limits.Connections)
		limits := c.Settings().Limits
		if b.temp.SetLimit(limits.Temp); b.node != nil {
			b.node.SetLimit(limits.Store)
		} else {
			b.store.SetLimit(limits.Store)
		}
		return errors.Join(b.httpOrigins.Set(c.HTTP.AllowedOrigins), b.adminOrigins.Set(c.Admin.AllowedOrigins))
	}, nil
}

// prepare does the same for the adapters.
func (t *term) prepare(c *config.Config) (apply func() error, err error) {
	var applyLinks func()
	if t.partition == hub {
		if applyLinks, err = t.links.Prepare(c.LinkConfigs()); err != nil {
			return nil, err
		}
	}
	return func() error {
		t.mqtt.Configure(t.broker.mqttOptions(c))
		if t.stomp.Configure(t.broker.stompOptions(c)); t.partition != hub {
			return nil
		}
		applyLinks()
		return t.xmpp.Configure(c.XMPPSettings())
	}, nil
}

func loadTLS(c *config.Config) (*tls.Config, error) {
	certificate := c.TLS.Certificate
	if certificate == nil {
		var err error
		if certificate, err = auth.SelfSigned(c.DataDir, hostNames(c)); err != nil {
			return nil, err
		}
	}
	secure := &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{*certificate}}
	if c.TLS.Authorities != nil {
		secure.ClientCAs, secure.ClientAuth = c.TLS.Authorities, tls.VerifyClientCertIfGiven
	}
	return secure, nil
}

// hostNames returns the names by which the configuration says that clients reach TLS.
func hostNames(c *config.Config) []string {
	names := []string{c.XMPP.Domain}
	for _, l := range c.Listeners() {
		for _, e := range *l.Endpoints {
			if host, _, _ := net.SplitHostPort(e.Address); e.TLS && host != "" && !net.ParseIP(host).IsUnspecified() {
				names = append(names, host)
			}
		}
	}
	return names
}
