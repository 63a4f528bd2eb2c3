package mqtt

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"bridge/core"
	"bridge/mqtt/internal/timetable"
)

// takeoverGrace lets a connection read what its client sent before connecting
// anew. Evicted at once, it could miss last messages, and the DISCONNECT that calls off its will.
const takeoverGrace = 100 * time.Millisecond

const willsAtOnce = 256

// endsPerSync keeps the end of a whole fleet's sessions from making one commit, for which all clients would wait.
const endsPerSync = 1024

var errForeignSession = fmt.Errorf("%w: this client id belongs to another user", core.ErrDenied)

// sessions gives each client id to one holder at a time, a connection or a timer.
// Only the holder touches that id's backlog, table and will.
type sessions struct {
	server *Server
	firing sync.WaitGroup
	slots  chan struct{} // one for each goroutine that fires, since a fleet's sessions may all end at once

	mu     sync.Mutex // never held during a call to the core
	holds  map[string]sessionHold
	due    *timetable.Table // of ids that have no holder
	timer  *time.Timer      // for the first of those
	closed bool
}

type sessionHold struct {
	holder   *conn         // nil: a timer
	released chan struct{} // nil until somebody waits
}

func newSessions(s *Server) *sessions {
	return &sessions{server: s, holds: make(map[string]sessionHold), due: timetable.New(), slots: make(chan struct{}, willsAtOnce)}
}

// recover goes on from where the last run stopped, which ended all its connections.
func (r *sessions) recover() {
	ids := r.server.wills.clients()
	for _, q := range r.server.broker.Queues() {
		if id, ok := strings.CutPrefix(q.Name(), sessionPrefix); ok {
			ids = append(ids, id)
			r.server.groups.restore(id, q)
		}
	}
	r.server.groups.sweep()
	// In a cluster each will waits for its sync, so many must share one.
	var waking errgroup.Group
	waking.SetLimit(willsAtOnce)
	for _, id := range ids {
		if r.server.wills.has(id) {
			waking.Go(func() error { r.wake(id); return nil })
		} else {
			r.wake(id)
		}
	}
	_ = waking.Wait() // none fails
}

// claim makes c the holder of its client id, in place of any connection of the same user.
func (r *sessions) claim(c *conn) error {
	for {
		taken, err := r.tryClaim(c)
		if taken.released == nil {
			return err
		}
		select {
		case <-taken.released:
			continue
		case <-time.After(takeoverGrace):
		}
		if taken.holder != nil {
			taken.holder.client.Evict(errTakenOver)
			taken.holder.reader.Interrupt(errTakenOver)
		}
		<-taken.released
	}
}

// tryClaim makes c the holder, or returns the hold for which it must wait.
func (r *sessions) tryClaim(c *conn) (sessionHold, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	id := c.clientID()
	taken, held := r.holds[id]
	switch {
	case !held:
		r.holdLocked(id, c)
	case taken.holder != nil && !r.server.broker.MayTakeOver(c.user(), taken.holder.user()):
		return sessionHold{}, errForeignSession
	case taken.released == nil:
		taken.released = make(chan struct{})
		r.holds[id] = taken
	}
	return taken, nil
}

func (r *sessions) holdLocked(id string, holder *conn) {
	r.due.Delete(id)
	r.holds[id] = sessionHold{holder: holder}
}

// release does what is due now that id has no connection, and sets a timer for the rest.
func (r *sessions) release(id string) {
	var next core.Instant
	defer func() { r.dropHold(id, next) }()
	next = r.runDue(id)
}

func (r *sessions) dropHold(id string, next core.Instant) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if released := r.holds[id].released; released != nil {
		close(released)
	}
	delete(r.holds, id)
	if next != 0 && !r.closed {
		r.due.Set(id, next)
		if first, _, _ := r.due.First(); first == id {
			r.setTimerLocked(next)
		}
	}
}

func (r *sessions) setTimerLocked(at core.Instant) {
	if r.timer == nil {
		r.timer = time.AfterFunc(time.Until(at.Time()), r.fire)
	} else {
		r.timer.Reset(time.Until(at.Time()))
	}
}

// fire does all that is due.
func (r *sessions) fire() {
	for n := 1; ; n++ {
		r.slots <- struct{}{}
		id, ok := r.holdFirstDue()
		if !ok {
			<-r.slots
			return
		}
		if n%endsPerSync == 0 {
			_ = r.server.broker.Sync(context.Background()) // a failure reaches everybody through Err
		}
		go func() {
			defer r.firing.Done()
			r.release(id)
			<-r.slots
		}()
	}
}

// holdFirstDue takes an id whose time has come, or else sets the timer for the next.
func (r *sessions) holdFirstDue() (id string, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	id, at, ok := r.due.First()
	switch {
	case !ok || r.closed:
		return "", false
	case time.Until(at.Time()) > 0:
		r.setTimerLocked(at)
		return "", false
	}
	r.holdLocked(id, nil)
	r.firing.Add(1)
	return id, true
}

// wake does what is due for id, unless it has a holder, who will.
func (r *sessions) wake(id string) {
	r.mu.Lock()
	if _, held := r.holds[id]; held || r.closed {
		r.mu.Unlock()
		return
	}
	r.holdLocked(id, nil)
	r.firing.Add(1)
	r.mu.Unlock()
	defer r.firing.Done()
	r.release(id)
}

// runDue starts the clocks of a session that has no connection, publishes its will
// and ends it if their time has come, and returns when to look again, if ever.
func (r *sessions) runDue(id string) core.Instant {
	s, now := r.server, core.Now()
	backlog := s.broker.Queue(sessionPrefix + id)
	if backlog == nil {
		return r.finish(id, nil)
	}
	l := readLease(backlog)
	if expiry := s.options.Load().expiry(l.Expiry); l.Ends == 0 && expiry != forever {
		l.Ends = now.Add(time.Duration(expiry) * time.Second)
		l.save(backlog)
	}
	if l.Ends != 0 && l.Ends <= now {
		return r.finish(id, backlog)
	}
	due := s.wills.advance(id, false)
	if due == 0 || l.Ends != 0 && l.Ends < due {
		return l.Ends
	}
	return due
}

// finish ends a session, whose backlog may be nil. It returns when to try the will again, if ever.
func (r *sessions) finish(id string, backlog *core.Queue) core.Instant {
	if backlog != nil {
		var filters []string
		for _, f := range readState(backlog).shares {
			filters = append(filters, f.Text)
		}
		r.server.groups.leave(id, filters...)
		backlog.Delete()
	}
	return r.server.wills.advance(id, true)
}

// deferWill lets a blocked will wait on although its client is back, as that of a session that has ended.
func (r *sessions) deferWill(id string) {
	for n := range maxDeferredWills {
		if key := id + deferredMark + strconv.Itoa(n); r.holdIfUnused(key) {
			r.server.wills.copyDeferred(id, key)
			r.dropHold(key, core.Now().Add(willRetry))
			return
		}
	}
	r.server.wills.deadLetter(id, errTooManyWills)
}

// holdIfUnused takes an id that has neither a holder nor anything that will be due.
func (r *sessions) holdIfUnused(id string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, held := r.holds[id]; held || r.due.Has(id) {
		return false
	}
	r.holdLocked(id, nil)
	return true
}

func (r *sessions) close() {
	r.mu.Lock()
	r.closed = true
	if r.timer != nil {
		r.timer.Stop()
	}
	r.mu.Unlock()
	r.firing.Wait()
}
