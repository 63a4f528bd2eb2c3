package link

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"bridge/core"
	"bridge/internal/clock"
)

const (
	// A batch takes no further message once it has this many bytes.
	maxBatchBytes = 1 << 20

	// A message that has left the backlog is beyond a purge and its TTL. It goes back if it has waited this long for its turn.
	maxHoldTime = 100 * time.Millisecond

	// After this many rejections in a row, the fault is likely the link's, and the webhook pauses after each further one.
	maxRejectionsInARow = 100
)

// A webhook posts a link's backlog to a URL, one request at a time. It belongs to the link's goroutine.
//
// It works in rounds. A round takes messages from the start of the backlog until a request
// fails, and then all that is not confirmed returns to its place. So during a pause the
// webhook holds no message, and a purge, a TTL and a capacity reach them all.
type webhook struct {
	*link
	clients []*http.Client // one for each endpoint
	current int            // the endpoint in use
	failed  int            // endpoints that could not be reached, in a row

	// sizes are those of the next requests, from last to first. A request that
	// is repeated has the same messages, and so the same idempotency key.
	sizes      []int
	batchBytes int // less than maxBatchBytes once the server has said that a batch is too large
	rejections int
	pause      backoff
	resumeAt   time.Time
}

func (l *link) runWebhook(ctx context.Context) {
	l.publishState(stateDown)
	defer l.enter(Disconnected, errStopped)
	w := &webhook{link: l, batchBytes: maxBatchBytes}
	for _, e := range l.endpoints {
		client := newHTTPClient(l.settings, e)
		defer client.CloseIdleConnections()
		w.clients = append(w.clients, client)
	}
	for clock.Sleep(ctx, time.Until(w.resumeAt)) {
		if err := w.runRound(ctx); err != nil && ctx.Err() == nil {
			l.report("cannot read a webhook's queue", err)
			w.resumeAt = time.Now().Add(w.pause.next())
		}
	}
}

// runRound returns an error only for a failure on this broker.
func (w *webhook) runRound(ctx context.Context) error {
	backlog, err := w.openBacklog()
	if err == nil {
		err = w.broker.Sync(ctx) // an idempotency key rests on the link's id, which a crash must not take
	}
	if err != nil {
		return fmt.Errorf("opening the queue %s: %w", backlogPrefix+w.Name, err)
	}
	if waiting(backlog.Stats()) == 0 {
		w.sizes = nil
		if w.describe().State != Connected && !w.reach(ctx) {
			return nil
		}
	}
	r, err := w.beginRound(ctx, backlog)
	if err != nil {
		return err
	}
	defer r.close()
	for {
		batch := r.gather(w.nextSize(), w.batchBytes, w.patience())
		if r.ctx.Err() != nil {
			return context.Cause(r.ctx)
		}
		heldOver := backlog.Stats().Unacked > int64(len(batch))
		began := time.Now()
		if !w.deliver(ctx, r, batch) || heldOver && time.Since(began) > maxHoldTime {
			return nil
		}
		if wait := time.Until(w.resumeAt); wait > maxHoldTime || wait > 0 && !clock.Sleep(ctx, wait) {
			return nil
		}
	}
}

// reach tells whether the server is there while there is nothing to send to it.
func (w *webhook) reach(stop context.Context) bool {
	ctx, cancel := context.WithTimeout(stop, w.AckTimeout)
	defer cancel()
	conn, err := dial(ctx, w.endpoints[w.current], w.tls)
	if err == nil {
		_ = conn.Close()
		w.answered(Connected)
	} else if stop.Err() == nil {
		w.unanswered(err)
	}
	return err == nil
}

func (w *webhook) nextSize() int {
	if len(w.sizes) == 0 {
		return w.batch
	}
	return w.sizes[len(w.sizes)-1]
}

// patience is how long to wait for messages that the backlog has counted. They are late only on a busy
// machine, or if they have gone meanwhile. A request that is repeated would get another key without them.
func (w *webhook) patience() time.Duration {
	if len(w.sizes) > 0 {
		return 5 * time.Second
	}
	return 50 * time.Millisecond
}

// deliver posts a batch, acts on the outcome, and reports whether the round can go on.
func (w *webhook) deliver(stop context.Context, r *round, batch []posting) bool {
	defer r.local.flush()
	w.sizes = w.sizes[:max(len(w.sizes)-1, 0)]
	batch = slices.DeleteFunc(batch, func(p posting) bool {
		if p.empty {
			r.local.ack(p.delivery)
		}
		return p.empty
	})
	if len(batch) == 0 {
		return true
	}
	err := w.post(stop, batch)
	no, spoken := errors.AsType[*answer](err)
	switch {
	case err == nil:
		for _, p := range batch {
			r.local.ack(p.delivery)
		}
		w.sent.Add(int64(len(batch)))
		w.pause, w.rejections = 0, 0
		w.answered(Connected)
		return true
	case stop.Err() != nil:
	case !spoken:
		w.sizes = append(w.sizes, len(batch))
		w.unanswered(err)
	case no.blamesContent(w.sendsOwnType(batch[0])) && len(batch) == 1:
		w.reject(r, batch[0], no)
		return true
	case no.blamesContent(false):
		if no.status == http.StatusRequestEntityTooLarge {
			w.batchBytes = min(w.batchBytes, sizeOf(batch)/2)
		}
		w.split(len(batch))
	default:
		w.retry(r, batch, no)
	}
	return false
}

// post gives a request that is under way a moment to end when the link is stopped, so that a restart repeats nothing.
func (w *webhook) post(stop context.Context, batch []posting) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(stop), w.AckTimeout)
	defer cancel()
	defer context.AfterFunc(stop, func() { time.AfterFunc(stopTimeout, cancel) })()
	request, err := w.newRequest(ctx, w.endpoints[w.current], batch)
	if err != nil {
		return err
	}
	if w.SendInterval > 0 {
		w.resumeAt = time.Now().Add(w.SendInterval)
	}
	return send(w.clients[w.current], request)
}

// split sends the two halves of a batch in turn, to find the message that is at fault.
func (w *webhook) split(size int) { w.sizes = append(w.sizes, size/2, size-size/2) }

func (w *webhook) reject(r *round, p posting, no *answer) {
	r.local.deadLetter(p.delivery, no.Error())
	w.refused.Add(1)
	w.report("the remote refused a message for good", fmt.Errorf("the remote refused %.100q: %w", p.sentTo, no))
	w.rejections++
	if w.rejections < maxRejectionsInARow {
		w.answered(Connected)
		return
	}
	w.answered(Refused)
	w.pauseFor(w.pause.next())
}

// retry keeps a batch. A server's error counts against a message only if a rule asks for that, and it went alone.
func (w *webhook) retry(r *round, batch []posting, no *answer) {
	switch counts := no.status/100 == 5 && w.limitsDeliveries(r.local.backlog, batch[0].from); {
	case counts && len(batch) > 1:
		w.split(len(batch))
	case counts:
		r.failure = no
		fallthrough
	default:
		w.sizes = append(w.sizes, len(batch))
	}
	w.updateStatus(func(s *Status) { s.Retries++ })
	w.report("the remote refused a request, whose messages the link keeps", fmt.Errorf("the remote answers %w", no))
	w.answered(no.state())
	w.pauseFor(max(w.pause.next(), no.retryAfter))
}

func (w *webhook) limitsDeliveries(backlog *core.Queue, from core.Address) bool {
	return backlog.Policy().MaxDeliveries > 0 || !from.Queue && w.broker.Explain(from).Policy.MaxDeliveries > 0
}

func (w *webhook) answered(state State) {
	w.failed = 0
	w.updateStatus(func(s *Status) {
		if !s.State.Up() {
			s.Connects++
		}
	})
	w.enter(state, nil)
}

// unanswered turns to the next endpoint, and pauses once all have failed.
func (w *webhook) unanswered(err error) {
	err = w.explainRequest(err)
	w.report("link is down", err)
	w.enter(Disconnected, err)
	w.current, w.failed = (w.current+1)%len(w.endpoints), w.failed+1
	w.updateStatus(func(s *Status) { s.URL = w.endpoints[w.current].publicURL() })
	if w.failed%len(w.endpoints) == 0 {
		w.pauseFor(w.pause.next())
	}
}

func (w *webhook) pauseFor(d time.Duration) {
	w.resumeAt = time.Now().Add(max(d, time.Until(w.resumeAt)))
}
