package admin

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"bridge/core"
	"bridge/internal/admin/api"
	"bridge/internal/clock"
	"bridge/internal/unacked"
)

const (
	// heartbeat is how often a stream sends an empty line, which keeps proxies from closing it.
	heartbeat = 20 * time.Second
	// mostPrefetch bounds the messages that a consumer holds unacked.
	mostPrefetch = 1000
)

// errCallerDone ends a stream without a complaint.
var errCallerDone = errors.New("the caller is done")

// A stream is an answer that goes out as it is written.
type stream struct {
	w       http.ResponseWriter
	control *http.ResponseController
}

func newStream(w http.ResponseWriter) stream { return stream{w, http.NewResponseController(w)} }

func (s stream) Write(p []byte) (int, error) {
	n, err := s.w.Write(p)
	if err != nil {
		return n, err
	}
	return n, s.control.Flush()
}

// SetWriteDeadline lets the core end a stalled write when it closes the client.
func (s stream) SetWriteDeadline(t time.Time) error { return s.control.SetWriteDeadline(t) }

// A follower is a caller who is a client of the core for as long as the request lasts.
type follower struct {
	*core.Client
	ctx  context.Context
	stop context.CancelCauseFunc
}

func (h *Handler) follow(c *call, name string, out io.Writer) (follower, error) {
	ctx, stop := context.WithCancelCause(c.r.Context())
	info := core.ClientInfo{Protocol: "admin", Name: name, Identity: c.user, Remote: c.r.RemoteAddr}
	client, err := h.broker.Connect(info, out, stop)
	if err != nil {
		stop(err)
	}
	return follower{client, ctx, stop}, err
}

// serve keeps the stream open until either side ends it. Its last line says why, if the broker did.
func (f follower) serve() {
	ticker := time.NewTicker(heartbeat)
	defer ticker.Stop()
	for f.ctx.Err() == nil {
		f.Send([]byte("\n")) // the first tells the caller that it is subscribed
		select {
		case <-ticker.C:
		case <-f.ctx.Done():
		}
	}
	reason := context.Cause(f.ctx)
	if errors.Is(reason, errCallerDone) || errors.Is(reason, context.Canceled) {
		f.Close(nil)
		return
	}
	if line, err := json.Marshal(api.Failure{Error: reason.Error()}); err == nil {
		f.Send(append(line, '\n'))
	}
	f.Close(reason)
}

// leave ends a follower that serves no stream.
func (f follower) leave() {
	f.Close(nil)
	f.stop(errCallerDone)
}

func appendLine(out *core.Buffer, m api.Message) error {
	line, err := json.Marshal(m)
	if err == nil {
		out.B = append(append(out.B, line...), '\n')
	}
	return err
}

// tail streams what is published on some filters. It is only a tap, and counts as nobody's consumer.
func (h *Handler) tail(c *call) error {
	filters, selector := c.query["filter"], c.query.Get("selector")
	perSecond, rateErr := c.number("rate")
	maxBody, bodyErr := c.number("max_body")
	_, selectorErr := h.broker.Selector(selector)
	since, sinceErr := c.time("since")
	if err := cmp.Or(rateErr, bodyErr, selectorErr, sinceErr, h.checkFilters(c, filters)); err != nil {
		return err
	}
	f, err := h.follow(c, "tail "+filters[0], newStream(c.w))
	if err != nil {
		return err
	}
	sample := &sampler{perSecond: perSecond, maxBody: maxBody}
	// A tail that may skip a message must not pass for its receiver.
	consumer, err := f.Listen(core.ConsumerOptions{Encoder: sample, Passive: true, Metering: perSecond > 0})
	if err != nil {
		f.leave()
		return err
	}
	c.begin("application/x-ndjson")
	f.HoldDeliveries(func() {
		if err := subscribeAll(consumer, filters, selector, since); err != nil {
			f.stop(err)
		}
	})
	var reporter sync.WaitGroup
	if perSecond > 0 {
		reporter.Go(func() { sample.reportSkipped(f) })
	}
	f.serve()
	reporter.Wait()
	return nil
}

func subscribeAll(consumer *core.Consumer, filters []string, selector string, since core.Instant) error {
	all := make([]core.Subscription, len(filters))
	for i, filter := range filters {
		all[i] = core.Subscription{Filter: filter, Selector: selector, Since: since}
	}
	if since != 0 {
		return consumer.SubscribeSince(all)
	}
	for _, s := range all {
		if _, err := consumer.Subscribe(s, core.ReplayAlways); err != nil {
			return err
		}
	}
	return nil
}

func (h *Handler) checkFilters(c *call, filters []string) error {
	if len(filters) == 0 {
		return fmt.Errorf("%w query: give at least one filter", core.ErrInvalid)
	}
	for _, filter := range filters {
		if err := cmp.Or(core.CheckFilter(filter), h.broker.Authorize(c.user, core.ActionSubscribe, core.TopicAddress(filter))); err != nil {
			return err
		}
	}
	return nil
}

// A sampler encodes a tail. It can skip messages, so that a busy topic does not drown a browser.
type sampler struct {
	perSecond, maxBody uint64 // zero means no limit

	second  int64
	sent    uint64       // in that second
	skipped atomic.Int64 // and not yet reported
}

func (s *sampler) Encode(out *core.Buffer, d *core.Delivery) error {
	if now := time.Now().Unix(); now != s.second {
		s.second, s.sent = now, 0
	}
	s.sent++
	if s.perSecond > 0 && s.sent > s.perSecond {
		s.skipped.Add(1)
		return nil
	}
	m := delivered(d, s.maxBody)
	m.Retained, m.Skipped = d.Replayed(), s.skipped.Swap(0)
	return appendLine(out, m)
}

// reportSkipped tells of the skipped messages that no later one has told of, until f ends.
func (s *sampler) reportSkipped(f follower) {
	for clock.Sleep(f.ctx, time.Second/2) {
		if n := s.skipped.Swap(0); n > 0 {
			f.Send(fmt.Appendf(nil, "{\"skipped\":%d}\n", n))
		}
	}
}

// consumeQueue streams a queue's messages while the request's body streams back the ids to ack.
// So a caller that dies loses nothing.
func (h *Handler) consumeQueue(c *call) error {
	prefetch, err := c.number("prefetch")
	if err != nil {
		return err
	}
	control := http.NewResponseController(c.w)
	c.enableFullDuplex()
	f, err := h.follow(c, "consume "+c.name, newStream(c.w))
	if err != nil {
		return err
	}
	held := new(streamAcks)
	f.HoldDeliveries(func() {
		_, err = f.Consume(c.name, core.ConsumerOptions{
			Encoder: held, Guarantee: core.AtLeastOnce, AckAll: true,
			Prefetch: int(min(max(prefetch, 1), mostPrefetch)), Selector: c.query.Get("selector"),
		})
		if err == nil {
			c.begin("application/x-ndjson")
		}
	})
	if err != nil {
		f.leave()
		return err
	}
	var reader sync.WaitGroup
	reader.Go(func() { f.stop(held.readAcks(bufio.NewScanner(c.r.Body), f.Client)) })
	f.serve()
	_ = control.SetReadDeadline(time.Now())
	reader.Wait()
	return nil
}

// streamAcks encodes a queue's messages, and holds their deliveries until the caller acks them.
type streamAcks struct {
	mu         sync.Mutex
	deliveries unacked.Table[uint64, struct{}]
}

func (u *streamAcks) Encode(out *core.Buffer, d *core.Delivery) error {
	u.mu.Lock()
	u.deliveries.Add(d.ID(), d, struct{}{})
	u.mu.Unlock()
	return appendLine(out, delivered(d, 0))
}

// readAcks acks the id on each line, and returns why there are no more.
func (u *streamAcks) readAcks(lines *bufio.Scanner, client *core.Client) error {
	for lines.Scan() {
		id, err := strconv.ParseUint(strings.TrimSpace(lines.Text()), 10, 64)
		if err != nil {
			return fmt.Errorf("%w ack %.80q: write a message's id", core.ErrInvalid, lines.Text())
		}
		u.mu.Lock()
		d := u.deliveries.Take(id)
		u.mu.Unlock()
		if d != nil {
			client.Ack(d)
			client.Flush()
		}
	}
	return cmp.Or(lines.Err(), errCallerDone)
}

// enableFullDuplex lets the answer begin while the request's body is still open.
func (c *call) enableFullDuplex() {
	_ = http.NewResponseController(c.w).EnableFullDuplex() // HTTP/2 needs no telling
	c.w.Header().Set("Connection", "close")
}
