package link

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"bridge/core"
	"bridge/internal/transport"
)

// partingTime is how long a session that is told to stop waits for each step of an orderly goodbye.
const partingTime = time.Second

// longestFrameTime is how long a remote may go on writing a message that has been refused as too large.
const longestFrameTime = time.Minute

var errHungUp = errors.New("the remote closed the connection")

// A session is a link's life on one connection.
type session struct {
	*link
	conn     *connection
	backlog  *core.Queue
	client   *core.Client
	consumer *core.Consumer
	flight   flight
	doubting error         // set by the reader: the session is to end with this once nothing is in flight
	cleared  chan struct{} // holds a token once no message is under suspicion

	ctx context.Context // its cause says why the session ended
	end context.CancelCauseFunc

	asked       sync.Map     // the addresses that it has subscribed to
	subscribing atomic.Bool  // so a closed connection may be no message's fault
	arrivals    atomic.Int64 // messages read so far

	inbound sync.Mutex // held while a message is taken in
	parting bool
	replays map[string]string // by remote topic, the digests of retained messages that we have and will be sent again
}

func runSession(stop context.Context, l *link, q *core.Queue, conn *connection) error {
	s := &session{link: l, conn: conn, backlog: q, cleared: make(chan struct{}, 1), replays: map[string]string{}}
	s.ctx, s.end = context.WithCancelCause(context.WithoutCancel(stop))
	defer s.end(nil)
	if waiting(q.Stats()) == 0 {
		l.doubts.strikes = 0
	}
	if l.doubts.strikes == 0 {
		signal(s.cleared)
	}
	if !conn.resumed {
		l.twins.reconsider()
	}
	if conn.resumed || l.stomp { // STOMP never says
		l.crossings.beginHandOver()
	} else {
		l.memory.deleteUnder(keySource)
		l.memory.forgetRetained()
	}
	if err := s.attach(); err != nil {
		return err
	}
	var workers sync.WaitGroup
	workers.Go(func() { s.watch(stop) })
	twinsKnown := make(chan struct{}, 1)
	workers.Go(func() { s.watchForTwins(twinsKnown) })
	workers.Go(func() { s.tend(twinsKnown) })
	s.end(s.readAll())
	reason := context.Cause(s.ctx)
	s.blame(reason)
	listening := !isClosed(reason) && !errors.Is(reason, os.ErrDeadlineExceeded)
	if reason = explain(reason); stop.Err() != nil {
		reason, listening = nil, false // part has waited for it already
	}
	s.client.Close(reason)
	workers.Wait()
	if listening { // a reset could take our last acks with it
		defer context.AfterFunc(stop, func() { _ = conn.Close() })()
		l.enter(Disconnected)
		patience := partingTime
		if errors.Is(reason, core.ErrTooLarge) {
			patience = longestFrameTime
		}
		transport.LingerFor(conn.Conn, patience)
	}
	return reason
}

func (s *session) attach() (err error) {
	info := core.ClientInfo{Protocol: protocol, Name: s.Name, Remote: s.hostPort(), Trusted: true}
	if s.client, err = s.broker.Connect(info, s.conn.Conn, s.end); err != nil {
		return err
	}
	s.conn.reader.BeforeRead, s.conn.reader.Memory = s.client.Flush, s.client
	if s.client.SetWindow(s.conn.window); s.doubts.strikes > 1 {
		s.client.SetWindow(1)
	}
	s.consumer, err = s.client.Attach(s.backlog, core.ConsumerOptions{Encoder: s, Guarantee: core.AtLeastOnce, AckAll: true})
	if err != nil {
		s.end(err)
		s.client.Close(err)
	}
	return err
}

func (s *session) readAll() error {
	defer s.conn.reader.Release()
	for s.ctx.Err() == nil {
		e, err := s.conn.read()
		switch {
		case err != nil:
			return err
		case e.message != nil:
			s.receive(e)
		case e.answers != 0:
			s.answer(e.answers, e.refusal)
		}
	}
	return nil
}

// watch pings the remote, says goodbye when the link stops, and wakes the reader when the session has ended.
func (s *session) watch(stop context.Context) {
	var pings <-chan time.Time
	if s.conn.pingEvery > 0 {
		pings = time.Tick(s.conn.pingEvery)
	}
	for s.ctx.Err() == nil {
		select {
		case <-pings:
			s.client.Send(s.conn.ping())
		case <-stop.Done():
			s.part()
		case <-s.ctx.Done():
		}
	}
	s.client.Evict(context.Cause(s.ctx))
	s.conn.reader.Interrupt(context.Cause(s.ctx))
}

// part lets both sides confirm what is on the wire, so that a reload or a restart repeats nothing.
func (s *session) part() {
	// This also frees a reader that is held up by a limit, and with it the lock below.
	defer time.AfterFunc(2*partingTime, func() { s.client.Evict(core.ErrStopping) }).Stop()
	s.consumer.Stop()
	for deadline := time.Now().Add(partingTime); s.flight.messages() > 0 && time.Now().Before(deadline); {
		if !sleep(s.ctx, pollEvery) {
			return
		}
	}
	s.inbound.Lock()
	s.parting = true
	s.inbound.Unlock()
	s.client.Confirm(s.conn.goodbye())
	s.client.Flush()
	<-s.ctx.Done()
}

// tend keeps the remote's subscriptions in step with the plan and the twins.
func (s *session) tend(twinsKnown <-chan struct{}) {
	select {
	case <-twinsKnown:
	case <-s.ctx.Done():
	}
	select {
	case <-s.cleared:
	case <-time.After(strikeTime):
	case <-s.ctx.Done():
	}
	complete := s.ctx.Err() == nil && s.subscribeAll()
	if s.ctx.Err() != nil {
		return
	}
	s.enter(Connected)
	s.log.Info("link is up", "url", s.publicURL(), "protocol", s.conn.dialect, "client_id", s.clientID)

	var following sync.WaitGroup
	defer following.Wait()
	following.Go(s.followRetained)
	for retry := time.Tick(resubscribeEvery); ; {
		select {
		case <-twinsKnown:
			complete = s.subscribeAll()
		case <-retry:
			complete = complete || s.subscribeAll()
		case <-s.ctx.Done():
			return
		}
	}
}

// isClosed reports whether the remote, or something on the way to it, has closed the connection.
func isClosed(err error) bool {
	if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, syscall.ETIMEDOUT) {
		return false
	}
	_, network := errors.AsType[*net.OpError](err)
	_, system := errors.AsType[syscall.Errno](err)
	return network || system || errors.Is(err, errHungUp) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// explain puts a failed read in an operator's words.
func explain(err error) error {
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, context.DeadlineExceeded):
		return errors.New("the remote has not answered within the keepalive")
	case errors.Is(err, io.EOF):
		return errHungUp
	case isClosed(err):
		return fmt.Errorf("the connection broke: %w", err)
	}
	return err
}
