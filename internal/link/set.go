package link

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"bridge/core"
)

const (
	protocol      = "link"
	backlogPrefix = "link:"
)

// Options are what a Set needs besides the broker.
type Options struct {
	Log *slog.Logger
}

// A Set runs a broker's links.
type Set struct {
	broker *core.Broker
	log    *slog.Logger
	links  atomic.Pointer[[]*link] // in the order of their configs

	mu      sync.Mutex // held while links start and stop
	lookout *lookout   // nil while there are no links
	closed  bool
}

// NewSet returns a set with no links yet.
func NewSet(b *core.Broker, o Options) *Set {
	s := &Set{broker: b, log: o.Log}
	s.links.Store(new([]*link))
	return s
}

// Prepare checks configs and changes nothing. Calling apply makes them the set's
// links: when it returns, what is published is kept for them. A link whose
// config and certificates are unchanged keeps its connection.
func (s *Set) Prepare(configs []Config) (apply func(), err error) {
	var errs []error
	plans := make([]*plan, len(configs))
	for i, c := range configs {
		if plans[i], err = c.plan(); err != nil {
			errs = append(errs, fmt.Errorf("link %q: %w", c.Name, err))
		}
	}
	if errs != nil {
		return nil, errors.Join(errs...)
	}
	return func() { s.apply(plans) }, nil
}

func (s *Set) apply(plans []*plan) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	old := s.current()
	next := make([]*link, len(plans))
	for i, p := range plans {
		if at := slices.IndexFunc(old, func(l *link) bool { return l.equal(p) }); at >= 0 {
			next[i] = old[at]
		}
	}
	stopAll(slices.DeleteFunc(slices.Clone(old), func(l *link) bool { return slices.Contains(next, l) }))
	s.retireAllBut(plans)

	var fresh []*link
	for i, p := range plans {
		if next[i] == nil {
			next[i] = newLink(s.broker, s.log, p)
			fresh = append(fresh, next[i])
		}
	}
	s.links.Store(&next)
	if len(fresh) > 0 || len(next) == 0 {
		s.restartLookout()
	}
	for _, l := range fresh {
		l.start()
	}
}

// restartLookout shows the links the clients that were here before them too.
func (s *Set) restartLookout() {
	old := s.lookout
	if s.lookout = nil; len(s.current()) > 0 {
		s.lookout = startLookout(s.broker, s.log, func(c candidate) {
			for _, l := range s.current() {
				l.twins.consider(c)
			}
		})
	}
	if old != nil {
		old.stop()
	}
}

// retireAllBut ends the subscriptions of links that are no longer configured,
// now or since the last run. What they have not sent stays for an operator to decide on.
func (s *Set) retireAllBut(plans []*plan) {
	for _, q := range s.broker.Queues() {
		name, ok := strings.CutPrefix(q.Name(), backlogPrefix)
		if !ok || slices.ContainsFunc(plans, func(p *plan) bool { return p.Name == name }) {
			continue
		}
		err := withClient(s.broker, func(c *core.Client) error {
			m := openMemory(s.broker, name)
			m.forgetRemote()
			defer unsubscribeAllBut(c, q, nil)
			return m.declare(c, nil)
		})
		switch left := waiting(q.Stats()); {
		case err != nil:
			s.log.Error("cannot retire a link", "link", name, "error", err)
		case left > 0:
			s.log.Warn("a link is no longer configured, but its queue holds messages; bring the link back or delete the queue",
				"link", name, "queue", q.Name(), "messages", left)
		default:
			q.Delete()
		}
	}
}

// Status describes each link.
func (s *Set) Status() []Status {
	links := s.current()
	all := make([]Status, len(links))
	for i, l := range links {
		all[i] = l.describe()
	}
	return all
}

// Close stops the links. Call it before Broker.Stop, so that they can still
// settle what is on the wire and nothing need be sent twice.
func (s *Set) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	stopAll(s.current())
	s.links.Store(new([]*link))
	s.restartLookout()
	return nil
}

func (s *Set) current() []*link { return *s.links.Load() }

func stopAll(links []*link) {
	for _, l := range links {
		l.stop()
	}
	for _, l := range links {
		l.running.Wait()
	}
}

// connectHidden returns a client for the links' own housekeeping.
func connectHidden(b *core.Broker, evict func(error)) (*core.Client, error) {
	return b.Connect(core.ClientInfo{Protocol: protocol, Trusted: true, Hidden: true}, io.Discard, evict)
}

func withClient(b *core.Broker, use func(*core.Client) error) error {
	c, err := connectHidden(b, func(error) {})
	if err != nil {
		return err
	}
	defer c.Close(nil)
	defer c.Flush()
	return use(c)
}

// waiting returns how many messages q holds.
func waiting(s core.QueueStats) int64 { return s.Ready + s.Delayed + s.Unacked }

// departed returns how many of the messages that q has taken are no longer in line.
func departed(s core.QueueStats) int64 { return s.Enqueued - s.Ready - s.Unacked }
