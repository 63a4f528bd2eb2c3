package feed

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"bridge/core"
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

	mu   sync.Mutex // also guards each batch's held
	byID map[string]*batch
}

// A batch is what one request has taken. It ends when all of it is settled, or its time is up.
type batch struct {
	leases *leases
	user   core.Identity
	queue  core.Address
	client *core.Client
	held   core.Unacked[string, struct{}] // by lease

	ctx context.Context // its cause says why the batch ended
	end context.CancelCauseFunc

	consumer *core.Consumer
	attached chan struct{} // closed once consumer is set
	messages []byte        // as JSON; the writer's until sealed is closed
	seal     sync.Once
	sealed   chan struct{}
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
	case q.Ready > 0:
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
	if len(b.messages) == 0 {
		b.end(nil)
	}
	r.answer(http.StatusOK, jsonType, fmt.Appendf(nil, "{\"messages\":[%s]}\n", b.messages))
	b.messages = nil
	timer := time.AfterFunc(term, b.runOut)
	context.AfterFunc(b.ctx, func() { timer.Stop() })
	return nil
}

func (ls *leases) open(r *request, queue core.Address, options core.ConsumerOptions) (*batch, error) {
	b := &batch{
		leases: ls, user: r.user, queue: queue,
		attached: make(chan struct{}), sealed: make(chan struct{}),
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

// Encode leases a message.
func (b *batch) Encode(out *core.Buffer, d *core.Delivery) error {
	shown := showFrom(d.Address(), d.Message(), d.Deadline())
	shown.Lease, shown.Redelivered = rand.Text(), d.Redelivered()
	b.leases.mu.Lock()
	b.held.Add(shown.Lease, d, struct{}{})
	b.leases.byID[shown.Lease] = b
	b.leases.mu.Unlock()
	if len(b.messages) > 0 {
		b.messages = append(b.messages, ',')
	}
	b.messages = appendJSON(b.messages, shown)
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
	return len(p), nil
}

// release voids the batch's leases and returns their deliveries.
func (b *batch) release() (held []*core.Delivery) {
	b.leases.mu.Lock()
	defer b.leases.mu.Unlock()
	for f := range b.held.All() {
		delete(b.leases.byID, f.Key())
		held = append(held, b.held.Remove(f))
	}
	return held
}

func (b *batch) runOut() {
	for _, d := range b.release() {
		b.client.Requeue(d)
	}
	b.client.Flush()
	b.end(nil)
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
	b := ls.byID[r.name]
	if b == nil || b.user.Name != r.user.Name || b.ctx.Err() != nil {
		return nil, fmt.Errorf("%w: you hold no such lease; it was settled or has run out", core.ErrNotFound)
	}
	how(b.client, b.held.Take(r.name))
	b.client.Flush()
	delete(ls.byID, r.name)
	if b.held.Len() == 0 {
		b.end(nil)
	}
	return b.client, nil
}
