package poll

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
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

// A loop has one goroutine at a time, its runner. Whoever takes current away from the runner must start the next.
type loop struct {
	epoll   *epoll
	runners sync.WaitGroup // also those that have been replaced, and still run their last task
	current atomic.Pointer[Conn]
	started atomic.Uint64 // counts the tasks

	// These are the runner's.
	round      []job
	next       int
	sliceBegan time.Time

	mu       sync.Mutex
	conns    map[key]*Conn
	lastKey  key
	queue    []job
	sleeping bool // the runner waits for events, and nobody has woken it yet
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
	l.watchdog, l.watching = time.AfterFunc(patience, l.watch), true
	l.runners.Add(1)
	go l.run()
	return l, nil
}

func (l *loop) run() {
	defer l.runners.Done()
	for l.next < len(l.round) || l.nextRound() {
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

// nextRound waits for jobs, and reports false once the loop is closed. Those that the last
// round has scheduled come first, so that answers go out before more is read.
func (l *loop) nextRound() bool {
	l.endTimeSlice()
	for {
		l.mu.Lock()
		idle, closed := len(l.queue) == 0, l.closed
		l.sleeping = idle
		l.mu.Unlock()
		if idle && closed {
			return false
		}
		if l.takeRound(l.epoll.wait(idle)) {
			return true
		}
	}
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

func (l *loop) takeRound(events []event) bool {
	l.mu.Lock()
	l.sleeping = false
	l.round, l.queue, l.next = l.queue, l.round[:0], 0
	for i := range events {
		events[i].conn = l.conns[events[i].key]
	}
	if !l.watching {
		l.watching = true
		l.watchdog.Reset(patience)
	}
	l.mu.Unlock()

	for _, e := range events {
		if e.conn == nil {
			continue // it has been closed since
		}
		if task := e.conn.notify(e); task != nil {
			l.round = append(l.round, job{e.conn, task})
		}
	}
	clear(events)
	return len(l.round) > 0
}

func (l *loop) schedule(j job) {
	l.mu.Lock()
	if l.closed {
		l.mu.Unlock()
		go j.task.Run() // It can only find its connection closed.
		return
	}
	l.queue = append(l.queue, j)
	asleep := l.sleeping
	l.sleeping = false
	if asleep {
		l.runners.Add(1) // The epoll must stay open for the wake.
	}
	l.mu.Unlock()
	if asleep {
		l.epoll.wake() // outside the lock, which is the first thing that the runner needs
		l.runners.Done()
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
	l.watching = !still || !l.sleeping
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
