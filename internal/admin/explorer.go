package admin

import (
	"sync"
	"time"

	"bridge/core"
)

const (
	// explorerIdle is how long the explorer goes on listening after it was last asked.
	explorerIdle = 20 * time.Second

	// The list of names is made again once it is namesShare times as old as it took to make, or longestNamesLife old.
	namesShare       = 20
	longestNamesLife = 5 * time.Second
)

// An explorer learns the rate and the last value of every topic, for all callers at once. It has
// a subscription only while somebody asks. It checks no permissions.
type explorer struct {
	broker *core.Broker

	mu          sync.Mutex // held while subscribing and while listing, so Encode must not take it
	watch       *topicWatch
	askedAt     time.Time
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
	if e.closed {
		return nil, nil, core.ErrStopping
	}
	if e.watch != nil && e.watch.ctx.Err() != nil {
		e.stopLocked()
	}
	if e.watch == nil {
		watch, err := watchTopics(e.broker)
		if err != nil {
			return nil, nil, err
		}
		e.watch = watch
	}
	now := time.Now()
	e.askedAt = now
	if now.After(e.namesExpire) && (!laterPage || now.Sub(e.namesAt) > explorerIdle) {
		e.names = e.watch.withSeen(e.broker.Operator().Topics("#"))
		e.namesAt, e.namesExpire = now, time.Now().Add(min(namesShare*time.Since(now), longestNamesLife))
		if len(e.names) <= largestPage {
			e.namesExpire = now // so few are never worth a stale answer
		}
	}
	return e.watch, e.names, nil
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

func (e *explorer) stopIfIdle() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if time.Since(e.askedAt) > explorerIdle {
		e.stopLocked()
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
	e.watch, e.names, e.namesAt, e.namesExpire = nil, nil, time.Time{}, time.Time{}
}
