package admin

import (
	"cmp"
	"sync"
	"time"

	"bridge/core"
)

const (
	// laterPageLife is how long the list of names serves the later pages of a listing.
	laterPageLife = 20 * time.Second

	// The list of names is made again once it is namesShare times as old as it took to make, or longestNamesLife old.
	namesShare       = 20
	longestNamesLife = 5 * time.Second
)

// An explorer learns the rate and the last value of every topic, for all callers at once. It has
// a subscription only while somebody watches. It checks no permissions.
type explorer struct {
	broker *core.Broker

	mu          sync.Mutex  // held while subscribing and while listing, so Encode must not take it
	watch       *topicWatch // nil while it has no viewers
	viewers     int
	names       []string // sorted, and never changed
	namesAt     time.Time
	namesExpire time.Time
	closed      bool
}

// look returns the watch, and the names of all topics in order. A later page
// may get the names of an earlier one, or each would collect and sort them again.
func (e *explorer) look(laterPage bool) (*topicWatch, []string, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.keepWatchingLocked(); err != nil {
		return nil, nil, err
	}
	now := time.Now()
	watch := cmp.Or(e.watch, &topicWatch{began: now})
	if now.After(e.namesExpire) && (!laterPage || now.Sub(e.namesAt) > laterPageLife) {
		e.setNamesLocked(watch.withSeen(e.broker.Operator().Topics("#")))
		e.namesAt, e.namesExpire = now, time.Now().Add(min(namesShare*time.Since(now), longestNamesLife))
		if len(e.names) <= largestPage {
			e.namesExpire = now // so few are never worth a stale answer
		}
	}
	return watch, e.names, nil
}

// setNamesLocked counts the list as memory in use. The text of each name is its topic's own.
func (e *explorer) setNamesLocked(names []string) {
	const stringBytes = 16
	e.broker.CountMemory(int64(cap(names)-cap(e.names)) * stringBytes)
	e.names = names
}

// join adds a viewer, who must leave whatever it returns.
func (e *explorer) join() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.viewers++
	return e.keepWatchingLocked()
}

func (e *explorer) leave() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.viewers--
	if e.viewers == 0 {
		e.stopLocked()
	}
}

// keepWatchingLocked subscribes for the viewers, and again if the core has evicted the watch.
func (e *explorer) keepWatchingLocked() (err error) {
	switch {
	case e.closed:
		return core.ErrStopping
	case e.viewers == 0, e.watch != nil && e.watch.ctx.Err() == nil:
		return nil
	}
	e.stopLocked()
	e.watch, err = watchTopics(e.broker)
	return err
}

// forget drops what was seen of some topics, because they are purged.
func (e *explorer) forget(purged func(topic string) bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.namesExpire = time.Time{}
	if e.watch != nil {
		e.watch.forget(purged)
	}
}

// expireNames lets go of the names that a caller who does not watch has asked for.
func (e *explorer) expireNames() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if time.Since(e.namesAt) > laterPageLife {
		e.setNamesLocked(nil)
		e.namesExpire = time.Time{}
	}
}

func (e *explorer) close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.closed = true
	e.stopLocked()
}

func (e *explorer) stopLocked() {
	if e.watch != nil {
		e.watch.client.Close(nil)
		e.watch.forget(func(string) bool { return true })
	}
	e.setNamesLocked(nil)
	e.watch, e.namesAt, e.namesExpire = nil, time.Time{}, time.Time{}
}
