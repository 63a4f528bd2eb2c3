package peer

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// amqpClient speaks through RabbitMQ's library for Go. It publishes on one channel and consumes on another.
type amqpClient struct {
	socket
	conn     *amqp.Connection
	out, in  *amqp.Channel
	requests requests

	mu       sync.Mutex // keeps the numbers of the publishes in step with the broker's
	declared map[string]bool
}

var (
	toRoutingKey   = strings.NewReplacer("/", ".", ".", "/", "+", "*", "%2B", "+", "%23", "#")
	fromRoutingKey = strings.NewReplacer(".", "/", "/", ".", "+", "%2B", "#", "%23")
)

func dialAMQP(c *Client, addr string) (a *amqpClient, err error) {
	err = open(c, addr, func(conn socket) error {
		a = &amqpClient{socket: conn, declared: map[string]bool{}}
		return refusalOf(a.login())
	})
	return a, err
}

func (a *amqpClient) login() (err error) {
	o := a.client.options
	config := amqp.Config{
		SASL: []amqp.Authentication{&amqp.PlainAuth{Username: o.User, Password: o.Password}}, Vhost: "/",
		Properties: amqp.Table{"connection_name": o.Name},
	}
	// The library's deadlines would end a client that a test has stalled.
	if a.conn, err = amqp.Open(withoutDeadlines{a.socket}, config); err != nil {
		return err
	}
	if a.out, err = a.channel(); err != nil {
		return err
	}
	if a.in, err = a.channel(); err != nil {
		return err
	}
	return errors.Join(a.out.Confirm(false), a.in.Qos(o.Window, 0, false))
}

type withoutDeadlines struct{ net.Conn }

func (withoutDeadlines) SetReadDeadline(time.Time) error { return nil }

// channel returns one whose end is the client's, once all its confirmations are in.
func (a *amqpClient) channel() (*amqp.Channel, error) {
	ch, err := a.conn.Channel()
	if err != nil {
		return nil, err
	}
	closed, confirms := ch.NotifyClose(make(chan *amqp.Error, 1)), ch.NotifyPublish(make(chan amqp.Confirmation, 1))
	a.client.repeat(func() error {
		confirmation, open := <-confirms
		if !open {
			return refusalOf(<-closed)
		}
		var outcome error
		if !confirmation.Ack {
			outcome = &Refusal{Code: "nack"}
		}
		a.requests.answer(strconv.FormatUint(confirmation.DeliveryTag, 10), outcome)
		return nil
	})
	return ch, nil
}

// refusalOf tells the broker's exceptions from the library's own.
func refusalOf(err error) error {
	switch e, ok := errors.AsType[*amqp.Error](err); {
	case !ok:
		return err
	case e == nil:
		return ErrClosed
	case e.Server:
		return &Refusal{Code: strconv.Itoa(e.Code), Text: e.Reason}
	}
	return fmt.Errorf("%w: %w", ErrClosed, err)
}

// declareLocked makes a queue that other protocols would make by using it.
func (a *amqpClient) declareLocked(ch *amqp.Channel, queue string) (err error) {
	if !a.declared[queue] {
		_, err = ch.QueueDeclare(queue, true, false, false, false, amqp.Table{"x-queue-type": "quorum"}) // It shows failed attempts.
		a.declared[queue] = err == nil
	}
	return err
}

func (a *amqpClient) send(m Message, r *Receipt) {
	p := amqp.Publishing{Body: m.Body, ContentType: m.ContentType, DeliveryMode: amqp.Persistent, Headers: amqp.Table{}}
	if m.Transient {
		p.DeliveryMode = amqp.Transient
	}
	if m.TTL > 0 {
		p.Expiration = strconv.FormatInt(m.TTL.Milliseconds(), 10)
	}
	for name, value := range m.Headers {
		p.Headers[name] = value
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.requests.add(r)
	// A failure ends the channel, and with it the client and the receipt.
	if !m.To.Queue {
		_ = a.out.Publish("amq.topic", toRoutingKey.Replace(m.To.Name), false, false, p)
	} else if a.declareLocked(a.out, m.To.Name) == nil {
		_ = a.out.Publish("", m.To.Name, false, false, p)
	}
}

func (a *amqpClient) subscribe(s Subscription) error {
	queue, err := a.queueFor(s)
	if err != nil {
		return refusalOf(err)
	}
	deliveries, err := a.in.Consume(queue, "", s.NoAck, false, false, false, nil)
	if err != nil {
		return refusalOf(err)
	}
	a.client.workers.Go(func() {
		for d := range deliveries {
			a.client.deliver(amqpDelivery(d, s))
		}
	})
	return nil
}

// queueFor returns the queue that s names, or one that is bound to its topic.
func (a *amqpClient) queueFor(s Subscription) (queue string, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case s.From.Queue:
		return s.From.Name, a.declareLocked(a.in, s.From.Name)
	case a.client.options.Durable:
		queue = a.backlog(s)
		err = a.declareLocked(a.in, queue)
	default:
		var q amqp.Queue
		q, err = a.in.QueueDeclare("", false, false, true, false, nil)
		queue = q.Name
	}
	if err != nil {
		return "", err
	}
	return queue, a.in.QueueBind(queue, toRoutingKey.Replace(s.From.Name), "amq.topic", false, nil)
}

func amqpDelivery(d amqp.Delivery, s Subscription) Delivery {
	m := Message{To: s.From, Body: d.Body, ContentType: d.ContentType, Headers: map[string]string{}}
	if !s.From.Queue {
		m.To = Topic(fromRoutingKey.Replace(d.RoutingKey))
	}
	for name, value := range d.Headers {
		m.Headers[name] = fmt.Sprint(value)
	}
	milliseconds, _ := strconv.ParseInt(d.Expiration, 10, 64)
	m.TTL = time.Duration(milliseconds) * time.Millisecond
	if s.NoAck {
		d.DeliveryTag = 0
	}
	return Delivery{Message: m, Redelivered: d.Redelivered, packet: uint32(d.DeliveryTag)}
}

func (a *amqpClient) backlog(Subscription) string { return "bound." + a.client.options.Name }

func (a *amqpClient) settle(d Delivery, v verdict) error {
	switch tag := uint64(d.packet); {
	case tag == 0:
		return nil
	case v == ack:
		return refusalOf(a.in.Ack(tag, false))
	default:
		return refusalOf(a.in.Nack(tag, false, v == nack))
	}
}

func (a *amqpClient) ping() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return refusalOf(a.in.Flow(true))
}

func (a *amqpClient) goodbye() { _ = a.conn.Close() }
