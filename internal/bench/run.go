package bench

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// parallelOpens is how many streams connect, or say goodbye, at once.
	parallelOpens = 16
	closeTimeout  = 5 * time.Second
	tick          = 20 * time.Millisecond
)

// Progress is how far a load has come.
type Progress struct {
	Done            float64 // from 0 to 1
	Connecting      bool
	Elapsed         time.Duration
	Sent, Delivered int64
}

type run struct {
	load     *Load
	id       string
	blank    []byte
	streams  []*stream
	progress func(Progress)

	began time.Time
	moved atomic.Int64 // the clock at the last delivery or confirmation
}

// Run puts a load on a server. It calls progress often, on the caller's goroutine.
// The result is of use after an error too, if it has connections.
func Run(ctx context.Context, load Load, progress func(Progress)) (Result, error) {
	if err := load.Check(); err != nil {
		return Result{}, err
	}
	before, err := readProcess(load.PID)
	if err != nil {
		return Result{}, err
	}
	r := newRun(&load, progress)
	defer r.close(context.WithoutCancel(ctx))
	if err := r.connect(ctx); err != nil {
		return Result{}, err
	}
	connected, _ := readProcess(load.PID) // a server that has gone will fail the load
	err = r.drive(ctx)
	result := r.result()
	if after, processErr := readProcess(load.PID); processErr == nil {
		result.ServerCPU, result.ServerMemory, result.ServerGrowth = after.cpu-connected.cpu, after.memory, after.memory-before.memory
	}
	return result, err
}

func newRun(load *Load, progress func(Progress)) *run {
	id := strings.ToLower(rand.Text()[:8])
	r := &run{load: load, id: id, progress: progress, blank: bytes.Repeat([]byte("."), load.Size)}
	copy(r.blank, "~"+strings.ToUpper(id[:markBytes-1])) // unlike any name, so that it can be searched for
	for n := range load.Streams {
		r.streams = append(r.streams, r.newStream(n))
	}
	return r
}

func (r *run) newStream(n int) *stream {
	s := &stream{run: r}
	newConn := func(t Target, role string, i int) *conn {
		return &conn{load: r.load, target: t.in(r.id, n), name: fmt.Sprintf("%sn%d%s%d", r.id, n, role, i), mark: r.blank[:markBytes], first: i == 0}
	}
	for i := range r.load.Publishers {
		s.publishers = append(s.publishers, &publisher{conn: newConn(r.load.Publish, "p", i), wake: make(chan struct{}, 1)})
	}
	for i := range r.load.Subscribers {
		s.subscribers = append(s.subscribers, newConn(r.load.Subscribe, "s", i))
		s.subscribers[i].subscriber = true
	}
	sent := func(publisher int) int64 { return s.publishers[publisher].sent.Load() }
	for range r.load.copies() {
		s.checks = append(s.checks, &deliveryCheck{blank: r.blank, sent: sent, seen: make([][]uint64, r.load.Publishers)})
	}
	s.credit.Store(int64(r.load.Ahead) * r.load.copies())
	return s
}

func (s *stream) conns() (all []*conn) {
	for _, p := range s.publishers {
		all = append(all, p.conn)
	}
	return append(all, s.subscribers...)
}

func (r *run) clock() time.Duration { return time.Since(r.began) }

func (r *run) connect(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelOpens)
	for n, s := range r.streams {
		r.progress(Progress{Connecting: true, Done: float64(n) / float64(len(r.streams))})
		group.Go(func() error {
			for _, c := range s.conns() {
				if err := c.connect(ctx); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// drive publishes, and waits for what the server owes. All its goroutines have ended when it returns.
func (r *run) drive(ctx context.Context) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	publishing, stop := context.WithCancel(ctx)
	var (
		all    sync.WaitGroup
		active atomic.Int64 // publishers
	)
	r.began = time.Now()
	for _, s := range r.streams {
		for i := range s.subscribers {
			all.Go(func() { fail(fmt.Errorf("a subscriber's connection ended: %w", s.receive(i))) })
		}
		for i, p := range s.publishers {
			active.Add(1)
			all.Go(func() { fail(fmt.Errorf("a publisher's connection ended: %w", s.countConfirmations(p))) })
			all.Go(func() {
				defer active.Add(-1)
				_ = s.publish(publishing, i) // its reader will fail too, and may know why
			})
		}
	}
	if r.load.Duration > 0 {
		defer time.AfterFunc(r.load.Duration, stop).Stop()
	}
	err := r.watch(ctx, &active)
	stop()
	for _, s := range r.streams {
		for _, c := range s.conns() {
			_ = c.SetDeadline(time.Now()) // fails only if c has ended already
		}
	}
	all.Wait()
	return err
}

// watch reports progress until the server owes nothing more, or has been silent for too long.
func (r *run) watch(ctx context.Context, active *atomic.Int64) error {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		published := active.Load() == 0 // before the tally, which must then be of all that was sent
		now, t := r.clock(), r.tally()
		r.progress(Progress{Done: r.done(now, t.Sent), Elapsed: now, Sent: t.Sent, Delivered: t.Delivered})
		owed := t.Lost > 0 || t.Unconfirmed > 0
		switch silent := now-max(time.Duration(r.moved.Load()), r.load.Duration) > r.load.Patience; {
		case r.load.Publishers == 0:
			if now >= r.load.Duration {
				return nil
			}
		case published && !owed, silent && owed:
			return nil
		case silent && r.load.Rate == 0:
			return fmt.Errorf("the server has read nothing for %v", r.load.Patience)
		}
	}
}

func (r *run) done(now time.Duration, sent int64) (part float64) {
	if r.load.Duration > 0 {
		part = now.Seconds() / r.load.Duration.Seconds()
	}
	if total := r.load.Count * r.load.Publishers * r.load.Streams; total > 0 {
		part = max(part, float64(sent)/float64(total))
	}
	return min(part, 1)
}

// tally counts the messages so far. What is still under way shows as lost.
func (r *run) tally() (t Result) {
	for _, s := range r.streams {
		for _, l := range s.checks {
			l.mu.Lock()
			t.Delivered, t.Repeated = t.Delivered+l.delivered, t.Repeated+l.repeated
			t.Reordered, t.Damaged = t.Reordered+l.reordered, t.Damaged+l.damaged
			l.mu.Unlock()
		}
		for _, p := range s.publishers {
			confirmed, sent := p.confirmed.Load(), p.sent.Load()
			t.Sent += sent
			if r.load.Window > 0 {
				t.Unconfirmed += sent - confirmed
			}
		}
	}
	t.Lost = t.Sent*r.load.copies() - t.Delivered
	return t
}

func (r *run) result() Result {
	result := r.tally()
	result.Connections = r.load.Streams * (r.load.Publishers + r.load.Subscribers)
	result.Elapsed = time.Duration(r.moved.Load())
	if result.Elapsed == 0 {
		result.Elapsed = r.clock()
	}
	handled := result.Delivered
	if r.load.Subscribers == 0 {
		handled = result.Sent - result.Unconfirmed
	}
	result.PerSecond = float64(handled) / result.Elapsed.Seconds()
	var latencies histogram
	for _, s := range r.streams {
		for _, l := range s.checks {
			latencies.merge(l.latencies)
		}
	}
	result.Latency = latencies.summary()
	return result
}

// close says goodbye on every connection that was opened, for as long as the server answers.
func (r *run) close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, closeTimeout+time.Duration(len(r.streams))*time.Millisecond)
	defer cancel()
	deadline, _ := ctx.Deadline()
	var group errgroup.Group
	group.SetLimit(parallelOpens)
	for _, s := range r.streams {
		group.Go(func() error {
			for _, c := range slices.Backward(s.conns()) { // the one that made the destination goes last
				if c.Conn != nil {
					_ = c.SetDeadline(deadline)
					c.close(ctx, c)
					_ = c.Close()
				}
			}
			return nil
		})
	}
	_ = group.Wait() // none of them fails
}
