package feed

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"bridge/core"
	"bridge/internal/unacked"
)

const (
	usualLease   = 30 * time.Second
	longestLease = 12 * time.Hour
	mostLeases   = 1000 // in one answer
	// pagingTime is how long a request that will not wait still waits for a queue that has messages ready.
	pagingTime = time.Second
)

// leases holds the messages that HTTP clients have taken from queues.
// Each batch is a client of the core, so limits.connections bounds them.
type leases struct {
	broker  *core.Broker
	ctx     context.Context
	stop    context.CancelCauseFunc
	running sync.WaitGroup

	mu   sync.Mutex // also guards each batch's leases and its timer
	byID map[string]*batch
}

// A batch is what one request has taken. It ends when all of it is settled, or its time is up.
type batch struct {
	leases *leases
	user   core.Identity
	queue  core.Address
	client *core.Client
	held   unacked.Table[string, struct{}] // by lease

	runsOut  time.Time            // when its leases do,
	extended map[string]time.Time // except for these
	timer    *time.Timer

	ctx context.Context // its cause says why the batch ended
	end context.CancelCauseFunc

	consumer *core.Consumer
	attached chan struct{} // closed once consumer is set
	messages []message     // the writer's until sealed is closed
	seal     sync.Once
	sealed   chan struct{}
	answered chan struct{} // closed once the messages are written
}

func newLeases(b *core.Broker) *leases {
	ls := &leases{broker: b, byID: map[string]*batch{}}
	ls.ctx, ls.stop = context.WithCancelCause(context.Background())
	return ls
}

func (ls *leases) close() {
	ls.mu.Lock()
	ls.stop(core.ErrStopping)
	ls.mu.Unlock()
	ls.running.Wait()
}

// take answers as soon as the queue has given it any messages, or when the wait is over.
func (ls *leases) take(r *request) error {
	r.only("queue", "max", "wait", "for", "selector")
	options := core.ConsumerOptions{
		Guarantee: core.AtLeastOnce, AckAll: true,
		Prefetch: int(r.number("max", 1, 1, mostLeases)), Selector: r.query.Get("selector"),
	}
	wait, term := r.duration("wait", 0, 0, longestWait), r.duration("for", usualLease, time.Millisecond, longestLease)
	queue := core.QueueAddress(r.query.Get("queue"))
	if queue.IsZero() {
		r.misread("queue", "name the queue to take from")
	}
	if err := cmp.Or(r.parameterError(), queue.Check(), ls.broker.Authorize(r.user, core.ActionSubscribe, queue)); err != nil {
		return err
	}
	// The server notices a client that leaves only once its body has been read.
	if _, err := r.body(ls.broker, writeStep); err != nil {
		return err
	}
	// Asked first, since what another partition has sent for this batch no longer counts as ready.
	switch q, err := ls.broker.Operator().Describe(r.Context(), queue.Name); {
	case errors.Is(err, core.ErrUnavailable):
		return err
	case q.Ready > 0 && !q.Paused:
		wait = max(wait, pagingTime)
	}
	b, err := ls.open(r, queue, options)
	if err != nil {
		return err
	}
	if err := b.fill(r.Context(), wait); err != nil {
		b.end(nil)
		return err
	}
	b.answer(r)
	ls.mu.Lock()
	defer ls.mu.Unlock()
	b.runsOut = time.Now().Add(term)
	b.scheduleLocked()
	return nil
}

func (ls *leases) open(r *request, queue core.Address, options core.ConsumerOptions) (*batch, error) {
	b := &batch{
		leases: ls, user: r.user, queue: queue,
		attached: make(chan struct{}), sealed: make(chan struct{}), answered: make(chan struct{}),
	}
	defer close(b.attached)
	b.ctx, b.end = context.WithCancelCause(ls.ctx)
	var err error
	if b.client, err = ls.broker.Connect(r.client("lease "+queue.Name), b, b.end); err != nil {
		b.end(err)
		return nil, err
	}
	if !ls.own(b) {
		b.client.Close(core.ErrStopping)
		return nil, core.ErrStopping
	}
	options.Encoder = b
	if b.consumer, err = b.client.Consume(queue.Name, options); err != nil {
		b.end(err)
	}
	return b, err
}

// own starts the goroutine that closes b when it ends, unless the leases are closed.
func (ls *leases) own(b *batch) bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.ctx.Err() != nil {
		return false
	}
	ls.running.Go(func() {
		<-b.ctx.Done()
		b.client.Close(reasonFor(b.ctx))
		b.release()
	})
	return true
}

// fill returns once the batch is sealed.
func (b *batch) fill(ctx context.Context, wait time.Duration) error {
	timeout := time.After(wait)
	for {
		select {
		case <-b.sealed:
			return context.Cause(ctx)
		case <-timeout:
			b.client.Send([]byte{0}) // makes the writer call Write
		case <-b.ctx.Done():
			return context.Cause(b.ctx)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// answer writes the messages of a sealed batch.
func (b *batch) answer(r *request) {
	defer close(b.answered)
	if len(b.messages) == 0 {
		b.end(nil)
	} else {
		defer context.AfterFunc(b.ctx, func() {
			if reasonFor(b.ctx) != nil {
				r.output.abort()
			}
		})()
	}
	r.w.Header().Set("Content-Type", jsonType)
	r.output.text(`{"messages":[`)
	r.output.list(slices.Values(b.messages))
	r.output.text("]}\n")
	r.output.flush()
	b.messages = nil
}

// Encode leases a message.
func (b *batch) Encode(out *core.Buffer, d *core.Delivery) error {
	shown := showFrom(d.Address(), d.Message(), d.Deadline())
	shown.Lease, shown.Redelivered = rand.Text(), d.Redelivered()
	shown.Attempts = d.Attempts()
	b.leases.mu.Lock()
	b.held.Add(shown.Lease, d, struct{}{})
	b.leases.byID[shown.Lease] = b
	b.leases.mu.Unlock()
	b.messages = append(b.messages, shown)
	out.B = append(out.B, 0) // makes the writer call Write
	return nil
}

// Write seals the batch when the writer has encoded all that was waiting, or a
// write's worth. Only on the writer's goroutine is no delivery between the pre-write check and Encode.
func (b *batch) Write(p []byte) (int, error) {
	b.seal.Do(func() {
		<-b.attached
		if b.consumer != nil { // another partition may deliver, and be lost before it answers
			b.consumer.Stop()
		}
		close(b.sealed)
	})
	select { // Meanwhile the core counts the messages, and loads no more large ones than there is memory for.
	case <-b.answered:
	case <-b.ctx.Done():
	}
	return len(p), nil
}

// release voids the leases of a batch that has ended.
func (b *batch) release() {
	b.leases.mu.Lock()
	defer b.leases.mu.Unlock()
	for f := range b.held.All() {
		b.takeLocked(f.Key())
	}
	if b.timer != nil {
		b.timer.Stop()
	}
}

// takeLocked voids a lease and returns its delivery.
func (b *batch) takeLocked(lease string) *core.Delivery {
	delete(b.leases.byID, lease)
	delete(b.extended, lease)
	return b.held.Take(lease)
}

// endOfLocked returns when a lease runs out. That is zero while its answer is still being written.
func (b *batch) endOfLocked(lease string) time.Time {
	if end, ok := b.extended[lease]; ok {
		return end
	}
	return b.runsOut
}

// scheduleLocked sets the timer for the first lease to run out.
func (b *batch) scheduleLocked() {
	if b.runsOut.IsZero() || b.ctx.Err() != nil {
		return
	}
	wait := longestLease
	for f := range b.held.All() {
		wait = min(wait, time.Until(b.endOfLocked(f.Key())))
	}
	if b.timer == nil {
		b.timer = time.AfterFunc(wait, b.runOut)
	} else {
		b.timer.Reset(wait)
	}
}

// runOut requeues the messages whose leases are over.
func (b *batch) runOut() {
	b.leases.mu.Lock()
	defer b.leases.mu.Unlock()
	now := time.Now()
	for f := range b.held.All() {
		if !b.endOfLocked(f.Key()).After(now) {
			b.client.Requeue(b.takeLocked(f.Key()))
		}
	}
	b.flushLocked()
	b.scheduleLocked()
}

// flushLocked applies what was settled, and ends the batch if that was all.
func (b *batch) flushLocked() {
	b.client.Flush()
	if b.held.Len() == 0 {
		b.end(nil)
	}
}

// extend lets a lease last for a new term from now.
func (ls *leases) extend(r *request) error {
	r.only("for")
	term := r.duration("for", usualLease, time.Millisecond, longestLease)
	if err := r.parameterError(); err != nil {
		return err
	}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	b, err := ls.holderLocked(r)
	if err != nil {
		return err
	}
	if b.extended == nil {
		b.extended = make(map[string]time.Time)
	}
	b.extended[r.name] = time.Now().Add(term)
	b.scheduleLocked()
	r.w.WriteHeader(http.StatusNoContent)
	return nil
}

// reject sends a leased message to the dead store, with the client's reason if it gives one.
func (ls *leases) reject(r *request) error {
	r.only("reason")
	if err := r.parameterError(); err != nil {
		return err
	}
	return ls.settle(func(c *core.Client, d *core.Delivery) { c.RejectBecause(d, r.query.Get("reason")) })(r)
}

// holderLocked returns the batch with the lease that a request names.
func (ls *leases) holderLocked(r *request) (*batch, error) {
	b := ls.byID[r.name]
	if b == nil || b.user.Name != r.user.Name || b.ctx.Err() != nil {
		return nil, fmt.Errorf("%w: you hold no such lease; it was settled or has run out", core.ErrNotFound)
	}
	return b, nil
}

// settle returns the endpoint that ends a lease in one of the core's ways.
func (ls *leases) settle(how func(*core.Client, *core.Delivery)) endpoint {
	return func(r *request) error {
		client, err := ls.settleNow(r, how)
		if err != nil {
			return err
		}
		if err := client.Sync(r.Context()); err != nil {
			return err
		}
		r.w.WriteHeader(http.StatusNoContent)
		return nil
	}
}

// settleNow holds the lock throughout, so that the batch cannot run out in between.
func (ls *leases) settleNow(r *request, how func(*core.Client, *core.Delivery)) (*core.Client, error) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	b, err := ls.holderLocked(r)
	if err != nil {
		return nil, err
	}
	how(b.client, b.takeLocked(r.name))
	b.flushLocked()
	return b.client, nil
}
