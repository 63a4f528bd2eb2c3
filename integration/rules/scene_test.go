// Package rules holds the broker's rules against every adapter and every kind of backlog.
package rules

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

// window is how many unacked deliveries a consumer asks for, and plainWindow the same in a plain scenario.
const window, plainWindow = 5, 1000

// A kind is one sort of backlog, and the protocol that consumes it.
type kind struct {
	name     string
	protocol peer.Protocol
	backlog  string // the pattern of its name; empty for a named queue
	byTopic  bool   // its rule is a topic's, and it subscribes with a wildcard
}

var kinds = []kind{
	{name: "queue-mqtt3", protocol: peer.MQTT3},
	{name: "queue-mqtt5", protocol: peer.MQTT5},
	{name: "queue-stomp", protocol: peer.STOMP},
	{name: "queue-amqp", protocol: peer.AMQP},
	{name: "queue-xmpp", protocol: peer.XMPP},
	{name: "queue-http", protocol: peer.HTTP},
	{name: "session-mqtt3", protocol: peer.MQTT3, backlog: "mqtt:NAME"},
	{name: "session-mqtt5", protocol: peer.MQTT5, backlog: "mqtt:NAME"},
	{name: "group", protocol: peer.MQTT5, backlog: "share:NAME/FILTER"},
	{name: "durable", protocol: peer.STOMP, backlog: "stomp:NAME/main"},
	{name: "follower", protocol: peer.XMPP, backlog: "xmpp:NAME@localhost"},
	{name: "link", protocol: peer.MQTT5, backlog: "link:NAME"},
}

func (k kind) named() bool     { return k.backlog == "" }
func (k kind) session() bool   { return strings.HasPrefix(k.backlog, "mqtt:") }
func (k kind) group() bool     { return strings.HasPrefix(k.backlog, "share:") }
func (k kind) link() bool      { return strings.HasPrefix(k.backlog, "link:") }
func (k kind) onTopic() bool   { return !k.named() }
func (k kind) connected() bool { return k.protocol != peer.HTTP }
func (k kind) nacks() bool     { return k.protocol.Listener() != "mqtt" }
func (k kind) rejects() bool   { return k.protocol != peer.MQTT3 && k.protocol != peer.HTTP }

// A scenario is one statement of the rules, to be played on every kind.
type scenario struct {
	rule   string          // keys for the backlog, besides a dead store of its own
	config string          // the rest of the configuration
	only   func(kind) bool // the kinds whose protocol can say what it needs; nil for all
	alone  bool            // it restarts or measures the broker, so each kind gets its own
	plain  bool            // the backlog has no rule at all, and its consumer a usual window
	play   func(*scene)
	then   func(*testing.T, *harness.Broker, []*scene) // optional; it follows the play of all kinds on a broker that they share
}

// run plays the scenario on every kind at once. Its rule is tried as a queue's
// and, on subscription backlogs, as a topic's too.
func (sc scenario) run(t *testing.T) {
	t.Helper()
	t.Parallel()
	var scenes []*scene
	for _, k := range kinds {
		if sc.only != nil && !sc.only(k) {
			continue
		}
		s := newScene(t, k)
		if sc.plain {
			s.dead, s.window = "dead", plainWindow
		}
		scenes = append(scenes, s)
		if k.onTopic() && sc.rule != "" && !sc.alone {
			k.name, k.byTopic = k.name+"-by-topic", true
			scenes = append(scenes, newScene(t, k))
		}
	}
	var shared *harness.Broker
	if !sc.alone {
		shared = startBroker(t, sc.configure(scenes...))
	}
	var playing sync.WaitGroup
	for _, s := range scenes {
		playing.Go(func() {
			t.Run(s.name, func(t *testing.T) {
				if s.T, s.broker = t, shared; sc.alone {
					s.broker = startBroker(t, sc.configure(s))
				}
				s.open()
				sc.play(s)
				if stats := s.stats(); !stats.AddsUp() {
					t.Errorf("the counters do not add up: %+v", stats)
				}
			})
		})
	}
	playing.Wait()
	if sc.then != nil && !t.Failed() {
		sc.then(t, shared, scenes)
	}
}

func (sc scenario) configure(scenes ...*scene) string {
	var queues, topics, links string
	for _, s := range scenes {
		keys := fmt.Sprintf("dead_store: %q, %s", "queue:"+s.dead, sc.rule)
		switch {
		case sc.plain:
		case s.byTopic:
			topics += fmt.Sprintf("{match: %q, %s}, ", s.from.Name, keys)
		default:
			queues += fmt.Sprintf("{match: %q, %s}, ", s.queue, keys)
		}
		if s.link() {
			links += fmt.Sprintf("{name: %s, url: %q, out: [{local: %[3]q, remote: %[3]q}]}, ", s.name, s.remote.URL(), s.from.Name)
		}
	}
	return fmt.Sprintf("queues: [%s]\ntopics: [%s]\nlinks: [%s]\namqp: {}\nmqtt: {max_inflight: %d}\n%s\n", queues, topics, links, scenes[0].window, sc.config)
}

// A scene is one backlog, with all that a scenario needs to fill, empty and watch it.
type scene struct {
	*testing.T
	kind
	broker   *harness.Broker
	admin    peer.Admin
	remote   *peer.Remote
	to, from peer.Address // what publishers and consumers name
	queue    string       // the backlog
	dead     string       // its dead store
	window   int
	clients  int
}

func newScene(t *testing.T, k kind) *scene {
	t.Helper()
	s := &scene{kind: k, to: peer.Queue(k.name), from: peer.Queue(k.name), queue: k.name, dead: "dead-" + k.name, window: window}
	if k.onTopic() {
		s.to, s.from = peer.Topic(k.name+"/news"), peer.Topic(k.name+"/news")
		if k.byTopic {
			s.from.Name = k.name + "/#"
		}
		s.queue = strings.NewReplacer("NAME", k.name, "FILTER", s.from.Name).Replace(k.backlog)
	}
	if k.link() {
		var err error
		s.remote, err = peer.NewRemote()
		peer.Check(t, err)
		t.Cleanup(s.remote.Close)
	}
	return s
}

// open leaves the backlog made, and without a consumer.
func (s *scene) open() {
	s.admin = peer.AdminOf(s.broker)
	if !s.link() {
		s.consume().Close()
	}
	s.awaitNoConsumer()
}

func (s *scene) must(err error) {
	s.Helper()
	peer.Check(s, err)
}

// connect returns a new client with no subscription.
func (s *scene) connect(p peer.Protocol) *peer.Client {
	s.Helper()
	s.clients++
	return peer.Connect(s, s.broker, p, peer.Options{Name: fmt.Sprint(s.name, "-", s.clients), Window: s.window})
}

// consume brings the backlog's consumer in.
func (s *scene) consume() *peer.Client {
	s.Helper()
	if s.link() {
		c, err := s.remote.Accept(s.window)
		s.must(err)
		s.Cleanup(c.Drop)
		return c
	}
	if s.named() {
		return s.subscribe(s.connect(s.protocol))
	}
	return s.subscribe(peer.Connect(s, s.broker, s.protocol, peer.Options{Name: s.name, Durable: true, Window: s.window}))
}

func (s *scene) subscribe(c *peer.Client) *peer.Client {
	s.Helper()
	subscription := peer.Subscription{From: s.from}
	if s.group() {
		subscription.Group = s.name
	}
	s.must(c.Subscribe(subscription))
	return c
}

// tap returns a subscriber to the scene's topic that has no backlog.
func (s *scene) tap() *peer.Client {
	s.Helper()
	c := s.connect(peer.MQTT5)
	s.must(c.Subscribe(peer.Subscription{From: s.to}))
	return c
}

func (s *scene) numbered(first, n int) []peer.Message { return peer.Numbered(s.to, first, n) }

func (s *scene) message(body string) peer.Message { return peer.Message{To: s.to, Body: []byte(body)} }

// publish sends through the kind's own protocol, and returns the messages once all are confirmed.
func (s *scene) publish(messages ...peer.Message) []peer.Message {
	s.Helper()
	return s.publishThrough(s.protocol, messages...)
}

func (s *scene) publishThrough(p peer.Protocol, messages ...peer.Message) []peer.Message {
	s.Helper()
	c := s.connect(p)
	defer c.Drop()
	s.must(c.Publish(messages...))
	return messages
}

// expectOnly takes want, and shows that nothing follows by a message sent after it.
func (s *scene) expectOnly(c *peer.Client, want ...peer.Message) {
	s.Helper()
	c.Expect(s, want...)
	s.await("all is acked", func(q peer.QueueStats) bool { return q.Held() == 0 })
	c.Expect(s, s.publish(s.message("the end"))...)
	s.await("all is acked", func(q peer.QueueStats) bool { return q.Held() == 0 })
}

func (s *scene) stats() peer.QueueStats {
	s.Helper()
	stats, err := s.admin.Queue(s.queue)
	s.must(err)
	return stats
}

func (s *scene) await(what string, holds func(peer.QueueStats) bool) peer.QueueStats {
	s.Helper()
	return awaitQueue(s.T, s.admin, s.queue, what, holds)
}

func (s *scene) awaitNoConsumer() {
	s.Helper()
	s.await("the consumer is gone", func(q peer.QueueStats) bool {
		return q.Unacked == 0 && (q.Consumers == 0 || !s.connected())
	})
}

// drop cuts the consumer's connection, and waits until the broker has noticed.
func (s *scene) drop(c *peer.Client) {
	s.Helper()
	c.Drop()
	s.awaitNoConsumer()
}

func (s *scene) purge() peer.PurgeReport {
	s.Helper()
	report, err := s.admin.Purge(s.queue, nil)
	s.must(err)
	return report
}

// expectDead waits until the dead store holds those messages and no others, and returns the letters.
func (s *scene) expectDead(reason string, want ...peer.Message) []peer.Message {
	s.Helper()
	letters := expectLetters(s.T, s.admin, s.dead, reason, "queue:"+s.queue, want...)
	// A queue counts a letter only once its dead store has said that it took it, and holds it until then.
	s.await("the letters are counted", func(q peer.QueueStats) bool { return q.Dead >= len(want) || q.Held() == 0 })
	return letters
}
