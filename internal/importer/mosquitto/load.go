package mosquitto

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"slices"

	"bridge/core"
	"bridge/internal/auth"
	"bridge/internal/config"
	"bridge/internal/fleet"
	"bridge/mapping"
	"bridge/mqtt"
)

// maxUnsyncedBytes bounds what waits for the disk.
const maxUnsyncedBytes = 8 << 20

// A loader puts a database's content into a core that has no clients.
type loader struct {
	im       *Import
	db       *database
	at       place
	config   *config.Config
	settings core.Settings
	broker   *core.Broker

	loaded   Loaded
	unsynced int
	raised   int // messages that waited at QoS 0
	unplaced int // sessions whose user or listener is not known
}

// load goes in an order in which no message reaches a session that it had not reached in Mosquitto.
func (l *loader) load(ctx context.Context) error {
	for _, id := range l.db.retained {
		if m := l.message(id); m != nil {
			l.loaded.Retained++
			m.Retain = true
			if err := l.commit(ctx, "", m); err != nil {
				return err
			}
		}
	}
	for _, c := range l.db.clients {
		if err := l.loadClient(ctx, c); err != nil {
			return fmt.Errorf("loading the session of %.80q: %w", c.id, err)
		}
	}
	if err := l.publishUnreleased(ctx); err != nil {
		return err
	}
	if l.raised > 0 {
		l.im.note(l.at, "messages that waited at QoS 0 now wait at QoS 1, because a session stores no QoS 0: %d", l.raised)
	}
	if l.unplaced > 0 {
		l.im.note(l.at, "sessions that keep their messages, but may get no new ones until their client is back, "+
			"because the file does not surely name a user and a listener that carry over: %d", l.unplaced)
	}
	return l.broker.Sync(ctx)
}

// message returns a new copy of a stored message, or nil if it has expired or cannot be taken.
func (l *loader) message(id uint64) *core.Message {
	stored := l.db.messages[id]
	if stored == nil || passed(stored.expires) {
		l.loaded.Expired++
		return nil
	}
	return l.convert(stored)
}

func (l *loader) convert(stored *storedMessage) *core.Message {
	m, err := mqtt.StoredMessage(stored.source, stored.topic, stored.payload, stored.properties)
	if err == nil && mapping.ParsePath(stored.topic).Queue {
		err = errors.New("in Bridge $queue/ names a queue, and not a topic")
	}
	if err != nil {
		l.im.note(l.at, "a message on %.200q is left out: %v", stored.topic, err)
		return nil
	}
	m.Guarantee, m.Deadline = stored.qos, stored.expires
	return m
}

func passed(t core.Instant) bool { return t != 0 && t <= core.Now() }

// commit publishes m, or with the name of a backlog puts it there.
func (l *loader) commit(ctx context.Context, backlog string, m *core.Message) error {
	var tx core.Tx
	if backlog == "" {
		tx.Publish(m)
	} else {
		tx.Enqueue(backlog, m)
	}
	l.unsynced += m.Size()
	if err := l.broker.Commit(ctx, &tx); err != nil {
		return fmt.Errorf("storing a message on %.200q: %w", m.To.Name, err)
	}
	if l.unsynced < maxUnsyncedBytes {
		return ctx.Err()
	}
	l.unsynced = 0
	return l.broker.Sync(ctx)
}

func (l *loader) loadClient(ctx context.Context, c *storedClient) error {
	if i := slices.IndexFunc(l.im.links, func(link *linkEntry) bool { return link.ownsSession(c.id) }); i >= 0 {
		return l.loadLink(ctx, l.im.links[i], c)
	}
	if passed(c.ends) {
		l.loaded.Expired++
		return nil
	}
	stored := mqtt.StoredSession{Owner: l.owner(c), Expiry: c.expiry, Ends: c.ends}
	if stored.Expiry == 0 { // from a format that had none
		stored.Expiry = math.MaxUint32
	}
	for _, held := range c.in {
		stored.Received = append(stored.Received, held.packetID)
	}
	var waiting []clientMessage
	stored.InFlight, waiting = l.splitInFlight(c.out)
	session, err := mqtt.RestoreSession(ctx, l.broker, stored)
	if errors.Is(err, core.ErrInvalid) {
		l.im.note(l.at, "the session of %.80q is left out: %v", c.id, err)
		return nil
	} else if err != nil {
		return err
	}
	defer session.Close()
	fleet.Expect(l.broker, core.ClientInfo{Protocol: "mqtt", StableName: c.id, Identity: stored.Owner}, "it has not connected since the import")
	l.loaded.Sessions++
	l.loaded.Messages += int64(len(stored.InFlight))
	if err := l.enqueue(ctx, session.Backlog(), waiting); err != nil {
		return err
	}
	for _, s := range c.subscriptions {
		err := session.Subscribe(mqtt.StoredSubscription{
			Filter: s.filter, QoS: s.qos, Identifier: s.identifier,
			NoLocal: s.options&optionNoLocal != 0, RetainAsPublished: s.options&optionRetainAs != 0,
		})
		if err != nil {
			l.im.note(l.at, "a subscription of %.80q is left out: %v", c.id, err)
			continue
		}
		l.loaded.Subscriptions++
	}
	return nil
}

// splitInFlight tells the messages that a client may have seen from those that it has not.
func (l *loader) splitInFlight(all []clientMessage) (flights []mqtt.InFlight, waiting []clientMessage) {
	taken := map[uint16]bool{}
	for _, held := range all {
		if !held.sent() || taken[held.packetID] {
			waiting = append(waiting, held)
			continue
		}
		taken[held.packetID] = true
		var m *core.Message
		if stored := l.db.messages[held.message]; stored == nil || held.qos < core.ExactlyOnce {
			m = l.message(held.message)
		} else if m = l.convert(stored); m != nil && passed(m.Deadline) {
			m.Deadline = 0 // the exchange must end, or the client would take the next message under this identifier for a repeat
		}
		if m != nil {
			m.Guarantee, m.Retain = held.qos, held.retain
			flights = append(flights, mqtt.InFlight{Message: m, PacketID: held.packetID, Released: held.released()})
		}
	}
	return flights, waiting
}

func (l *loader) enqueue(ctx context.Context, backlog string, waiting []clientMessage) error {
	for _, held := range waiting {
		m := l.message(held.message)
		if m == nil {
			continue
		}
		if held.qos == core.AtMostOnce {
			l.raised++
		}
		l.loaded.Messages++
		m.Guarantee, m.Retain = max(held.qos, core.AtLeastOnce), held.retain
		if err := l.commit(ctx, backlog, m); err != nil {
			return err
		}
	}
	return nil
}

// loadLink gives a link what its bridge had yet to send. The link makes its own subscriptions when it starts.
func (l *loader) loadLink(ctx context.Context, link *linkEntry, c *storedClient) error {
	backlog, err := l.openLinkBacklog(link)
	if err != nil {
		return err
	}
	return l.enqueue(ctx, backlog, slices.DeleteFunc(slices.Clone(c.out), clientMessage.released))
}

func (l *loader) openLinkBacklog(link *linkEntry) (name string, err error) {
	client, err := l.broker.Connect(core.ClientInfo{Trusted: true, Hidden: true}, io.Discard, func(error) {})
	if err != nil {
		return "", err
	}
	defer client.Close(nil)
	name = "link:" + link.Name
	_, _, err = client.OpenBacklog(name, core.BacklogOptions{Durable: true})
	return name, err
}

// owner returns the identity that the client will have when it is back. Until then,
// its permissions decide which new messages the session gets.
func (l *loader) owner(c *storedClient) core.Identity {
	owner := core.Identity{Name: c.user, Client: c.id}
	if c.doubtful {
		// Whoever logs in under the id takes the session over, with the messages that they may read.
		owner.Method = core.LoginOpen
		if c.user == "" && l.im.listed(c.id) != nil {
			owner.Name = c.id
		}
	}
	user := l.im.listed(owner.Name)
	listener := l.listenerOf(owner.Name, user, c.port)
	if listener == nil || c.doubtful {
		l.unplaced++
	}
	if listener == nil {
		return owner
	}
	owner.Listener = config.ListenersAt([]config.Endpoint{{Address: listener.address()}})[0]
	switch {
	case owner.Name == "" || user != nil || c.doubtful:
	case listener.login == byCertificate:
		owner.Method = core.LoginCertificate
	default:
		owner.Method = core.LoginUnchecked
	}
	return owner
}

// listenerOf returns the listener that a client came in by, or one that gives it the same permissions, or nil.
func (l *loader) listenerOf(name string, user *userEntry, port uint16) *listener {
	candidates := l.im.listenersOf(user)
	if name == "" {
		candidates = slices.DeleteFunc(slices.Clone(l.im.listeners), func(each *listener) bool { return !each.anonymous })
	}
	if i := slices.IndexFunc(candidates, func(each *listener) bool { return each.port == port }); i >= 0 {
		return candidates[i]
	}
	if len(groupBy(candidates, l.im.aclFile)) != 1 {
		return nil
	}
	return candidates[0]
}

// publishUnreleased publishes the QoS 2 messages that Mosquitto had confirmed, and was holding back until their PUBREL.
func (l *loader) publishUnreleased(ctx context.Context) error {
	policy, err := l.config.Policy()
	if err != nil {
		return err
	}
	authenticator := auth.New(policy, slog.New(slog.DiscardHandler))
	defer authenticator.Close()
	l.settings.Permissions = authenticator.NewDirectory().Permissions()
	if err := l.broker.Configure(l.settings); err != nil {
		return err
	}
	for _, c := range l.db.clients {
		for _, held := range c.in {
			if err := l.publish(ctx, c, held.message); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *loader) publish(ctx context.Context, from *storedClient, id uint64) error {
	m := l.message(id)
	if m == nil {
		return nil
	}
	m.Retain = l.db.messages[id].retain
	for _, link := range l.im.links {
		if link.ownsSession(from.id) || !slices.ContainsFunc(link.Out, func(out mappingEntry) bool { return core.MatchFilter(out.Local, m.To.Name) }) {
			continue
		}
		backlog, err := l.openLinkBacklog(link)
		if err != nil {
			return err
		}
		if err := l.commit(ctx, backlog, m.Copy()); err != nil {
			return err
		}
	}
	l.loaded.Messages++
	return l.commit(ctx, "", m)
}
