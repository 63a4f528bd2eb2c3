package bridge

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"bridge/core"
	"bridge/deadstore"
	"bridge/internal/config"
	"bridge/internal/feed"
	"bridge/internal/link"
	"bridge/internal/selector"
	"bridge/internal/version"
	"bridge/mqtt"
	"bridge/stomp"
	"bridge/xmpp"
)

// A term is all that lives while a node owns a partition: the core, the adapters and their clients.
type term struct {
	broker    *Broker
	partition int
	backup    func(ctx context.Context, w io.Writer, size func(int64)) error
	core      *core.Broker
	mqtt      *mqtt.Server
	stomp     *stomp.Server

	// Only the hub has these.
	xmpp  *xmpp.Server
	feed  *feed.Handler
	links *link.Set

	mu      sync.Mutex // held while it is changed from outside, which may have to wait for another partition
	closed  bool
	stopped context.Context // ends when its clients have been told to go
	stop    context.CancelFunc

	listeners listeners
	opened    parts
	workers   sync.WaitGroup
}

// openTerm recovers the partition of the store that o names.
func (b *Broker) openTerm(c *config.Config, o core.Options) (t *term, err error) {
	o.Temp, o.Settings, o.Log, o.PurgeOnStart = b.temp, c.Settings(), b.log, c.PurgeOnStart
	o.ParseSelector, o.Letter, o.Settings.Permissions = selector.Parse, deadstore.Letter, b.gate.Policy().Permissions()
	t = &term{broker: b, partition: o.Partition}
	if t.core, err = core.Open(o); err != nil {
		return nil, err
	}
	t.stopped, t.stop = context.WithCancel(context.Background())
	t.opened = append(t.opened, t.core.Close)
	return t, nil
}

func (t *term) openAdapters(c *config.Config) (err error) {
	b := t.broker
	if t.mqtt, err = mqtt.NewServer(t.core, b.mqttOptions(c)); err != nil {
		return fmt.Errorf("starting MQTT: %w", err)
	}
	t.opened = append(t.opened, t.mqtt.Close)
	if t.stomp, err = stomp.NewServer(t.core, b.stompOptions(c)); err != nil {
		return fmt.Errorf("starting STOMP: %w", err)
	}
	if t.opened = append(t.opened, t.stomp.Close); t.partition != hub {
		return nil
	}
	if t.xmpp, err = xmpp.NewServer(t.core, b.xmppOptions(c)); err != nil {
		return fmt.Errorf("starting XMPP: %w", err)
	}
	t.opened = append(t.opened, t.xmpp.Close)
	t.feed = feed.NewHandler(t.core, feed.Options{Auth: b.gate, Log: b.log})
	t.opened = append(t.opened, t.feed.Close)
	t.links = link.NewSet(t.core, link.Options{Log: b.log})

	apply, err := t.prepare(c)
	if err != nil {
		return err
	}
	return apply()
}

func (b *Broker) mqttOptions(c *config.Config) mqtt.Options {
	return mqtt.Options{
		Auth: b.gate, Log: b.log, Version: version.String(),
		MaxKeepAlive: c.MQTT.MaxKeepAlive, SessionExpiry: c.MQTT.SessionExpiry, SysInterval: c.MQTT.SysInterval,
		ReceiveMaximum: uint16(c.MQTT.ReceiveMaximum), MaxInflight: uint16(c.MQTT.MaxInflight),
	}
}

func (b *Broker) stompOptions(c *config.Config) stomp.Options {
	return stomp.Options{Auth: b.gate, Log: b.log, Version: version.String(), NackDead: c.STOMP.Nack == "dead"}
}

func (b *Broker) xmppOptions(c *config.Config) xmpp.Options {
	return xmpp.Options{
		Auth: b.gate, Users: b.gate, Log: b.log, TLS: b.serverTLS(),
		Domain: c.XMPP.Domain, PubSubDomain: c.XMPP.PubSubDomain, RoomsDomain: c.XMPP.RoomsDomain,
		Component: xmpp.Component(c.XMPP.Component), Settings: c.XMPPSettings(),
	}
}

// change runs step, unless the term is closed.
func (t *term) change(step func() error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return nil
	}
	return step()
}

// close says goodbye to the clients and commits what is left.
func (t *term) close() (err error) {
	if !t.mu.TryLock() {
		t.core.Stop() // which ends any wait for a partition, whose start may need this one's successor
		t.mu.Lock()
	}
	t.closed = true
	t.mu.Unlock()

	if t.listeners.stopAccepting(); t.links != nil {
		err = t.links.Close()
	}
	t.core.Stop()
	t.stop()
	t.listeners.awaitHandlers()
	t.workers.Wait()
	err = errors.Join(err, t.opened.close())
	if failure := t.core.Err(); failure != nil {
		return fmt.Errorf("the store failed: %w", failure)
	}
	return err
}
