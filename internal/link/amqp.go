package link

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"bridge/amqp"
	"bridge/core"
	"bridge/internal/transport"
)

// An amqpClient is the codec, the input and the net.Conn of an AMQP 0-9-1 link. It speaks through
// amqp091-go. Topics are those of amq.topic, and each filter under in has a durable queue there.
//
// This file logs in, and turns what the library reports into frames. amqp_command.go has the way out.
type amqpClient struct {
	net.Conn
	socket   *amqpSocket
	library  *amqp091.Connection
	channel  *amqp091.Channel
	clientID string

	ctx     context.Context // its cause is what read fails with
	end     context.CancelCauseFunc
	workers sync.WaitGroup
	closing sync.Once

	frames     chan frame
	beforeWait func()
	memory     transport.Memory
	published  chan amqpPublish // those that are not yet confirmed, oldest first
	commands   []byte           // the start of one that Write has yet to get whole
}

type amqpPublish struct {
	id           uint16
	queue        string // empty for a topic
	confirmation *amqp091.DeferredConfirmation
}

func loginAMQP(c *connection, l login) error {
	if err := l.exchange(c, []byte(amqp.ProtocolHeader), "not speak AMQP on this port"); err != nil {
		return err
	}
	if first := c.reader.Buffered()[0]; first != amqpMethodFrame {
		return errors.New("the remote does not speak AMQP 0-9-1 on this port")
	}
	a := &amqpClient{Conn: c.Conn, clientID: l.clientID, frames: make(chan frame), published: make(chan amqpPublish, maxInFlight)}
	a.ctx, a.end = context.WithCancelCause(context.Background())
	heartbeat := l.KeepAlive.Truncate(time.Second)
	c.reader.SetIdleTimeout(2 * heartbeat)
	a.socket = newAMQPSocket(a.ctx, c, amqp.NewScreen(c.reader, l.limits, a.reserve))
	if err := a.logIn(l, heartbeat); err != nil {
		err = explain(a.describe(err))
		_ = a.Close()
		return err
	}
	a.socket.paced.Store(true)
	returns := a.channel.NotifyReturn(make(chan amqp091.Return, maxInFlight))
	closed := a.channel.NotifyClose(make(chan *amqp091.Error, 1))
	a.workers.Go(func() { a.end(a.reportConfirms(returns, closed)) })
	c.Conn, c.codec, c.input = a, a, a
	c.capabilities = capabilities{protocol: "AMQP 0-9-1", window: maxInFlight, maxQoS: 1}
	return nil
}

const amqpMethodFrame = 1

func (a *amqpClient) logIn(l login, heartbeat time.Duration) (err error) {
	mechanisms := []amqp091.Authentication{&amqp091.PlainAuth{Username: l.endpoint.username, Password: l.endpoint.password}}
	if l.endpoint.username == "" {
		mechanisms = []amqp091.Authentication{&amqp091.ExternalAuth{}, mechanisms[0]}
	}
	a.library, err = amqp091.Open(a.socket, amqp091.Config{
		SASL: mechanisms, Vhost: l.endpoint.virtualHost(), Heartbeat: heartbeat, FrameSize: amqp.LinkFrameMax, Locale: "en_US",
		Properties: amqp091.Table{"product": "Bridge", "connection_name": l.clientID},
	})
	if err != nil {
		return err
	}
	var used []core.Address
	for _, r := range l.out {
		used = append(used, r.To)
	}
	for _, r := range l.in {
		used = append(used, r.From)
	}
	for _, address := range used {
		// A queue that the link may not declare holds up only its own mapping.
		if err := a.ensureQueue(address); err != nil && a.library.IsClosed() {
			return err
		}
	}
	if a.channel, err = a.library.Channel(); err != nil {
		return err
	}
	if err := a.channel.Confirm(false); err != nil {
		return err
	}
	return a.channel.Qos(maxInFlight, 0, false)
}

// ensureQueue makes a durable queue, unless there is one of that name with whatever arguments.
func (a *amqpClient) ensureQueue(address core.Address) error {
	if !address.Queue {
		return nil
	}
	err := a.declare(address, (*amqp091.Channel).QueueDeclarePassive)
	if e, ok := errors.AsType[*amqp091.Error](err); ok && e.Code == amqp091.NotFound {
		return a.declare(address, (*amqp091.Channel).QueueDeclare)
	}
	return err
}

type amqpDeclaration func(ch *amqp091.Channel, name string, durable, autoDelete, exclusive, noWait bool, arguments amqp091.Table) (amqp091.Queue, error)

// declare takes a channel of its own, because a refusal closes that.
func (a *amqpClient) declare(queue core.Address, method amqpDeclaration) error {
	ch, err := a.library.Channel()
	if err != nil {
		return err
	}
	defer ch.Close()
	_, err = method(ch, routingKey(queue), true, false, false, false, nil)
	return err
}

func routingKey(a core.Address) string {
	key, _ := core.Namespace("").Key(a)
	return key
}

// describe returns the remote's words for an error of the library, or else what has happened to the socket.
func (a *amqpClient) describe(err error) error {
	if e, ok := errors.AsType[*amqp091.Error](err); ok && e.Server {
		return fmt.Errorf("the remote says: %d %s", e.Code, transport.Excerpt(e.Reason))
	}
	failure := a.socket.failure.Load()
	switch {
	case failure == nil:
		return err
	case errors.Is(err, amqp091.ErrCredentials) && isClosed(*failure):
		return errors.New("the remote closed the connection in answer to the login; check username and password")
	}
	return *failure
}

func (a *amqpClient) open(_ time.Duration, beforeWait func(), memory transport.Memory) {
	a.beforeWait, a.memory = beforeWait, memory
}

// reserve waits for the memory of a large body. Without it the session ends, and the remote keeps the message.
func (a *amqpClient) reserve(bytes int64) *core.Allowance {
	if !a.socket.awaitTurn(a.ctx) {
		return nil
	}
	allowance := a.memory.NewAllowance(a.Interrupt)
	if err := allowance.Grow(a.ctx, bytes); err != nil {
		allowance.Release()
		a.end(err)
		return nil
	}
	return allowance
}

// read lets the library read on only while the session has taken all that came before.
func (a *amqpClient) read() (frame, error) {
	for {
		select {
		case f := <-a.frames:
			return f, nil
		default:
		}
		a.beforeWait()
		select {
		case f := <-a.frames:
			return f, nil
		case a.socket.turn <- struct{}{}:
		case <-a.ctx.Done():
			return frame{}, context.Cause(a.ctx)
		}
	}
}

func (a *amqpClient) report(f frame) {
	select {
	case a.frames <- f:
	case <-a.ctx.Done():
	}
}

// reportConfirms returns why the channel has closed, once it has reported all that the remote confirmed before.
// It does not use NotifyPublish, which takes a nack for an ack if a later ack covers both it and an earlier publish.
func (a *amqpClient) reportConfirms(returns <-chan amqp091.Return, closed <-chan *amqp091.Error) error {
	missing := map[string]bool{}
	for {
		select {
		case p := <-a.published:
			a.reportConfirm(p, returns, missing)
		case e := <-closed:
			for len(a.published) > 0 {
				a.reportConfirm(<-a.published, returns, missing)
			}
			return a.closeReason(e)
		}
	}
}

// reportConfirm waits for the answer to a publish. A return comes before that, but does not say which
// publish it is for. So all to its queue count as refused from then on, and at worst one is sent twice.
func (a *amqpClient) reportConfirm(p amqpPublish, returns <-chan amqp091.Return, missing map[string]bool) {
	acked := p.confirmation.Wait()
	for len(returns) > 0 {
		missing[(<-returns).RoutingKey] = true
	}
	switch {
	case missing[p.queue]:
		a.report(frame{answers: p.id, refusal: &refusal{denied, "it has no such queue"}})
	case acked:
		a.report(frame{answers: p.id})
	case !a.channel.IsClosed():
		a.report(frame{answers: p.id, refusal: &refusal{throttled, "it answered with basic.nack, as it does for a full queue"}})
	}
}

// closeReason returns a refusal if the remote has closed only the channel.
func (a *amqpClient) closeReason(e *amqp091.Error) error {
	switch {
	case e == nil:
		return io.EOF
	case !e.Server || a.library.IsClosed():
		return a.describe(e)
	case e.Code == amqp091.AccessRefused:
		return &refusal{denied, a.describe(e).Error()}
	}
	return &refusal{unexplained, a.describe(e).Error()}
}

// reportDeliveries serves one consumer. A queue's messages get its address, whichever exchange has fed it.
func (a *amqpClient) reportDeliveries(deliveries <-chan amqp091.Delivery, from core.Address) {
	var partsOf string
	for d := range deliveries {
		f := frame{ack: amqpCommand{kind: amqpAck, number: d.DeliveryTag}.encode(), nack: amqpCommand{kind: amqpReject, number: d.DeliveryTag}.encode()}
		var piece amqp.Piece
		f.message, piece, f.malformed = a.socket.screen.Message(&d)
		if from.Queue {
			f.message.To = from
		}
		if f.malformed != nil {
			if piece.Offset == 0 {
				partsOf = partsName(f.message, 0)
			}
			f.part = &part{of: partsOf, offset: piece.Offset, last: piece.Last}
		}
		a.report(f)
		if piece.Allowance != nil {
			a.socket.awaitTurn(a.ctx)
			piece.Allowance.Release()
		}
	}
	if !a.channel.IsClosed() {
		a.end(errors.New("the remote has deleted a queue that is being consumed"))
	}
}

// Interrupt ends read at once. The last acks get a moment to go out, and then no wait for the remote goes on.
func (a *amqpClient) Interrupt(reason error) {
	a.end(reason)
	time.AfterFunc(2*stopTimeout, func() { _ = a.Conn.Close() })
}

func (*amqpClient) Release() {}

// Close says goodbye, if the remote answers soon, and waits for the client's goroutines.
func (a *amqpClient) Close() error {
	a.closing.Do(func() {
		a.end(net.ErrClosed)
		defer time.AfterFunc(stopTimeout, func() { _ = a.Conn.Close() }).Stop()
		a.sayGoodbye()
		_ = a.Conn.Close() // The library may have closed it.
		a.workers.Wait()
		a.socket.screen.Close()
	})
	return nil
}

// sayGoodbye closes the channel first, since RabbitMQ may otherwise drop its last acks. Both end even if that fails.
func (a *amqpClient) sayGoodbye() {
	if a.channel != nil {
		_ = a.channel.Close()
	}
	_ = a.library.Close()
}

// An amqpSocket is the connection as the library sees it.
type amqpSocket struct {
	conn    net.Conn
	screen  *amqp.Screen
	greeted bool
	failure atomic.Pointer[error] // the first; the library passes on only its text

	// The library would gather any number of deliveries. Once it is paced, each read waits for a turn.
	paced atomic.Bool
	turn  chan struct{}
}

// newAMQPSocket returns a socket that is no longer paced once ctx ends.
func newAMQPSocket(ctx context.Context, c *connection, screen *amqp.Screen) *amqpSocket {
	s := &amqpSocket{conn: c.Conn, screen: screen, turn: make(chan struct{})}
	c.reader.BeforeRead = func() {
		if s.paced.Load() && !screen.ReadsLargeBody() {
			s.awaitTurn(ctx)
		}
	}
	return s
}

// awaitTurn returns true once the session has taken all that was reported before, and false once ctx ends.
func (s *amqpSocket) awaitTurn(ctx context.Context) bool {
	select {
	case <-s.turn:
		return true
	case <-ctx.Done():
		return false
	}
}

func (s *amqpSocket) Read(p []byte) (int, error) { return s.note(s.screen.Read(p)) }

// Write leaves out the protocol's header, which has been sent to find out what the remote speaks.
func (s *amqpSocket) Write(p []byte) (int, error) {
	if !s.greeted {
		s.greeted = true
		return len(p), nil
	}
	return s.note(s.conn.Write(p))
}

func (s *amqpSocket) Close() error { return s.conn.Close() }

func (s *amqpSocket) note(n int, err error) (int, error) {
	if err != nil {
		s.failure.CompareAndSwap(nil, new(err))
	}
	return n, err
}
