package poll

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"bridge/internal/prefetch"
	"bridge/internal/stack"
)

const (
	// roundEvents bounds the connections that are read before their answers are written.
	// It is small, so that the processor's cache still has what the reads have touched.
	roundEvents = 16

	// patience is how long a task may hold up its loop with no call of Yield. It is replaced within twice that.
	patience = 5 * time.Millisecond
)

// A job is a task, with the connection that it works for.
type job struct {
	conn *Conn
	task Task
}

// A loop has at most one runner, the goroutine that runs its jobs. Whoever takes current away from the runner must start the next.
// A runner with nothing to do becomes the sleeper, which waits for events. A job that is scheduled meanwhile gets
// a new runner and leaves the sleeper alone, because to start a goroutine costs less than to wake a thread.
type loop struct {
	runners sync.WaitGroup // also the sleeper, and those that have been replaced and still run their last task
	current atomic.Pointer[Conn]
	started atomic.Uint64 // counts the tasks

	// These are the runner's.
	round      []job
	next       int
	sliceBegan time.Time

	// These are the sleeper's, or else the runner's.
	epoll *epoll
	ready []job

	mu       sync.Mutex
	conns    map[key]*Conn
	lastKey  key
	queue    []job
	running  bool
	sleeping bool
	closed   bool
	watchdog *time.Timer
	watching bool
	seen     uint64 // started, when the watchdog last looked
}

func startLoop() (*loop, error) {
	e, err := newEpoll()
	if err != nil {
		return nil, err
	}
	l := &loop{epoll: e, conns: make(map[key]*Conn)}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.watchdog = time.AfterFunc(patience, l.watch)
	l.startRunnerLocked()
	return l, nil
}

func (l *loop) run() {
	defer l.runners.Done()
	stack.Grow()
	for l.next < len(l.round) || l.nextRound() {
		if l.next%roundEvents == 0 {
			prefetchAll(l.round[l.next:min(l.next+roundEvents, len(l.round))])
		}
		j := l.round[l.next]
		l.round[l.next] = job{}
		l.next++
		l.started.Add(1)
		l.current.Store(j.conn)
		j.task.Run()
		if !l.current.CompareAndSwap(j.conn, nil) {
			return
		}
	}
}

// prefetchAll asks for what some jobs are about to touch. It goes level by level, since each holds the pointers to the next.
func prefetchAll(jobs []job) {
	for level := range prefetch.Levels {
		for _, j := range jobs {
			if chain, ok := j.task.(prefetch.Chain); ok {
				chain.Prefetch(level)
			}
		}
	}
}

// nextRound finds jobs, and reports false if the caller is no longer the runner. Those that the
// last round has scheduled come first, so that answers go out before more is read.
func (l *loop) nextRound() bool {
	l.endTimeSlice()
	l.mu.Lock()
	defer l.mu.Unlock()
	for {
		if !l.sleeping && !l.closed {
			if stillRunner := l.pollLocked(); !stillRunner {
				return false
			}
		}
		if len(l.queue) > 0 {
			l.round, l.queue, l.next = l.queue, l.round[:0], 0
			return true
		}
		if l.sleeping || l.closed {
			l.running = false
			return false
		}
	}
}

// pollLocked queues the jobs of the events so far, and with no job at all it sleeps until there is an event.
// Like sync.Cond.Wait, it lets go of the lock meanwhile.
func (l *loop) pollLocked() (stillRunner bool) {
	sleeps := len(l.queue) == 0
	l.sleeping, l.running = sleeps, !sleeps
	l.mu.Unlock()
	l.notify(l.epoll.wait(sleeps))
	l.mu.Lock()
	l.queue = append(l.queue, l.ready...)
	clear(l.ready)
	l.ready, l.sleeping = l.ready[:0], false
	if sleeps && l.running {
		return false
	}
	l.markRunningLocked()
	return true
}

// endTimeSlice lets other goroutines run before the runtime would force that. Once it has had
// to, its monitor wakes 15,000 times a second for a while, which costs a tenth of a busy loop.
func (l *loop) endTimeSlice() {
	const slice = 8 * time.Millisecond
	if time.Since(l.sliceBegan) > slice {
		runtime.Gosched()
		l.sliceBegan = time.Now()
	}
}

// notify passes events on, and adds the tasks that were parked for them to l.ready.
func (l *loop) notify(events []event) {
	l.mu.Lock()
	for i := range events {
		events[i].conn = l.conns[events[i].key]
	}
	l.mu.Unlock()
	for _, e := range events {
		prefetch.Value(e.conn)
	}
	for _, e := range events {
		if e.conn == nil {
			continue // it has been closed since
		}
		if task := e.conn.notify(e); task != nil {
			l.ready = append(l.ready, job{e.conn, task})
		}
	}
	clear(events)
}

func (l *loop) schedule(j job) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		go j.task.Run() // It can only find its connection closed.
		return
	}
	l.queue = append(l.queue, j)
	if !l.running {
		l.startRunnerLocked()
	}
}

func (l *loop) startRunnerLocked() {
	l.markRunningLocked()
	l.runners.Add(1)
	go l.run()
}

func (l *loop) markRunningLocked() {
	l.running = true
	if !l.watching {
		l.watching = true
		l.watchdog.Reset(patience)
	}
}

// yield leaves the runner to its task, if that is one of c's, and starts another.
func (l *loop) yield(c *Conn) {
	if l.current.Load() == c {
		l.replaceRunner(c, l.run)
	}
}

func (l *loop) replaceRunner(c *Conn, next func()) {
	// The count rises first, or it could touch zero between the old runner's end and the new one's start.
	l.runners.Add(1)
	if l.current.CompareAndSwap(c, nil) {
		go next()
	} else {
		l.runners.Done()
	}
}

// watch replaces a runner that is held up by what nobody can foresee, such as a lock or a page fault.
func (l *loop) watch() {
	l.mu.Lock()
	defer l.mu.Unlock()
	started := l.started.Load()
	still := started == l.seen
	l.seen = started
	if c := l.current.Load(); c != nil && still {
		l.replaceRunner(c, l.scatter)
	}
	l.watching = !still || l.running
	if l.watching {
		l.watchdog.Reset(patience)
	}
}

// scatter is run, but gives each job that is left of the round a goroutine, since it may be held up likewise.
func (l *loop) scatter() {
	for _, j := range l.round[l.next:] {
		l.runners.Go(j.task.Run)
	}
	clear(l.round)
	l.next = len(l.round)
	l.run()
}

func (l *loop) add(c *Conn) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for c.key == wakeKey || l.conns[c.key] != nil {
		l.lastKey++
		c.key = l.lastKey
	}
	if err := l.epoll.add(c.fd, c.key); err != nil {
		return err
	}
	l.conns[c.key] = c
	return nil
}

func (l *loop) remove(c *Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.conns, c.key)
}

func (l *loop) close() error {
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	l.epoll.wake()
	l.runners.Wait()
	return l.epoll.close()
}

// A key names a connection in events. A descriptor would not do: it is used again at once, and an event can be late.
type key int32

const wakeKey key = 0

// An event says that a connection's state may have changed.
type event struct {
	key                        key
	readable, writable, hungUp bool
	conn                       *Conn
}
