package link

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"bridge/core"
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

	mu           sync.Mutex // held while links start and stop
	stopWatching func()     // nil while there are no links
	closed       bool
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
	all := make([]*settings, len(configs))
	for i, c := range configs {
		if all[i], err = c.compile(); err != nil {
			errs = append(errs, fmt.Errorf("link %q: %w", c.Name, err))
		}
	}
	if errs != nil {
		return nil, errors.Join(errs...)
	}
	return func() { s.apply(all) }, nil
}

func (s *Set) apply(all []*settings) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	old := s.current()
	next := make([]*link, len(all))
	for i, wanted := range all {
		if at := slices.IndexFunc(old, func(l *link) bool { return l.equal(wanted) }); at >= 0 {
			next[i] = old[at]
		}
	}
	stopAll(slices.DeleteFunc(slices.Clone(old), func(l *link) bool { return slices.Contains(next, l) }))
	s.retireAllBut(all)

	var fresh []*link
	for i, wanted := range all {
		if next[i] == nil {
			next[i] = newLink(s.broker, s.log, wanted)
			fresh = append(fresh, next[i])
		}
	}
	s.links.Store(&next)
	if len(fresh) > 0 || len(next) == 0 {
		s.watchLocked()
	}
	for _, l := range fresh {
		l.start()
	}
}

// watchLocked looks out for other brokers' links while there are links here. It starts
// anew, so that a new link hears of the clients that were here before it too.
func (s *Set) watchLocked() {
	stopOld := s.stopWatching
	s.stopWatching = nil
	if len(s.current()) > 0 {
		var err error
		s.stopWatching, err = watchForLinks(s.broker, func(c candidate) {
			for _, l := range s.current() {
				l.consider(c)
			}
		})
		if err != nil {
			s.log.Warn("links cannot look out for other brokers' links", "error", err)
		}
	}
	if stopOld != nil {
		stopOld()
	}
}

// retireAllBut ends the subscriptions of links that are no longer configured,
// now or since the last run. What they have not sent stays for an operator to decide on.
func (s *Set) retireAllBut(all []*settings) {
	for _, q := range s.broker.Queues() {
		name, ok := strings.CutPrefix(q.Name(), backlogPrefix)
		if !ok || slices.ContainsFunc(all, func(wanted *settings) bool { return wanted.Name == name }) {
			continue
		}
		t := openTable(s.broker, name)
		t.forgetRemote()
		err := errors.Join(withdrawAnnouncement(s.broker, t), closeBacklog(s.broker, q))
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
	s.watchLocked()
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
