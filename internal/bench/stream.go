package bench

import (
	"context"
	"slices"
	"sync/atomic"
	"time"
)

// batchBytes bounds the payloads in one write.
const batchBytes = 32 << 10

// A stream is one destination. Its publishers spend credit, and its subscribers give it back,
// so that the load measures what the server delivers and not what it can buffer.
type stream struct {
	run         *run
	publishers  []*publisher
	subscribers []*conn
	checks      []*deliveryCheck // one for each copy of a message
	credit      atomic.Int64     // in deliveries
}

type publisher struct {
	*conn
	sent, confirmed atomic.Int64
	wake            chan struct{} // there may be credit, or room in the window
}

func (p *publisher) notify() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// spend takes the credit for up to n messages, and returns for how many.
func (s *stream) spend(n int64) int64 {
	copies := int64(len(s.checks))
	for copies > 0 && n > 0 {
		credit := s.credit.Load()
		n = min(n, credit/copies)
		if s.credit.CompareAndSwap(credit, credit-n*copies) {
			break
		}
	}
	return n
}

// publish writes the messages of the ith publisher until ctx ends or it has reached its count.
func (s *stream) publish(ctx context.Context, i int) error {
	p, load := s.publishers[i], s.run.load
	payload := slices.Clone(s.run.blank)
	var batch []byte
	for sent := int64(0); ctx.Err() == nil && (load.Count == 0 || sent < int64(load.Count)); {
		n := s.spend(s.allowance(ctx, p))
		if n == 0 {
			select {
			case <-p.wake:
			case <-ctx.Done():
			}
			continue
		}
		batch = batch[:0]
		for now, end := s.run.clock(), sent+n; sent < end; sent++ {
			stamp{i, sent, now}.write(payload)
			batch = p.appendMessage(batch, sent, payload)
		}
		p.sent.Store(sent)
		if _, err := p.Write(batch); err != nil {
			return err
		}
		if load.Window == 0 && load.Subscribers == 0 {
			s.run.moved.Store(int64(s.run.clock()))
		}
	}
	return nil
}

// allowance waits until a message is due, and returns how many the load's shape lets p send now.
func (s *stream) allowance(ctx context.Context, p *publisher) int64 {
	load, sent := s.run.load, p.sent.Load()
	n := int64(max(batchBytes/load.Size, 1))
	if load.Rate > 0 {
		interval := float64(time.Second) / float64(load.Rate)
		select {
		case <-time.After(time.Duration(float64(sent)*interval) - s.run.clock()):
		case <-ctx.Done():
			return 0
		}
		n = min(n, max(int64(float64(s.run.clock())/interval)+1-sent, 1))
	}
	if load.Window > 0 {
		n = min(n, int64(load.Window)-sent+p.confirmed.Load())
	}
	if load.Count > 0 {
		n = min(n, int64(load.Count)-sent)
	}
	return n
}

// countConfirmations reads a publisher's connection until that fails.
func (s *stream) countConfirmations(p *publisher) error {
	var fresh int64
	count := func(e event) { fresh += int64(e.confirms) }
	for {
		if err := p.exchange(func() error { return p.events(count) }); err != nil {
			return err
		}
		if fresh > 0 {
			s.run.moved.Store(int64(s.run.clock()))
			p.confirmed.Add(fresh)
			p.notify()
			fresh = 0
		}
	}
}

// receive reads the ith subscriber's connection until that fails.
func (s *stream) receive(i int) error {
	c, l := s.subscribers[i], s.checks[i%len(s.checks)]
	next := make([]int64, len(s.publishers))
	var now time.Duration
	var fresh int64
	record := func(e event) { l.recordLocked(e.payload, now, next) }
	recordAll := func() error {
		now = s.run.clock()
		l.mu.Lock()
		defer l.mu.Unlock()
		before := l.delivered
		err := c.events(record)
		fresh = l.delivered - before
		if fresh > 0 {
			s.run.moved.Store(int64(now))
		}
		return err
	}
	for {
		if err := c.exchange(recordAll); err != nil {
			return err
		}
		if s.credit.Add(fresh) >= int64(len(s.checks)) {
			for _, p := range s.publishers {
				p.notify()
			}
		}
	}
}
