// Package amqp_test holds the AMQP listener against real clients, and against what RabbitMQ answers.
package amqp_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"bridge/integration/internal/peer"
)

// A session is a connection with one channel, which it opens again after each exception.
type session struct {
	t       *testing.T
	url     string
	conn    *amqp.Connection
	ch      *amqp.Channel
	closed  chan *amqp.Error
	returns chan amqp.Return
	mode    string   // of the channel: "", "confirm" or "tx"
	unacked []uint64 // the tags that it has got and not yet settled
	hasHeld bool     // it has had any such
}

func dial(t *testing.T, url string) *session {
	t.Helper()
	s := &session{t: t, url: url}
	s.reopen()
	t.Cleanup(func() { _ = s.conn.CloseDeadline(time.Now().Add(time.Second)) }) // The broker may be gone.
	return s
}

func (s *session) reopen() {
	s.t.Helper()
	var err error
	if s.conn == nil || s.conn.IsClosed() {
		s.conn, err = amqp.Dial(s.url)
		peer.Check(s.t, err)
	}
	s.ch, err = s.conn.Channel()
	peer.Check(s.t, err)
	s.closed, s.returns = s.ch.NotifyClose(make(chan *amqp.Error, 1)), s.ch.NotifyReturn(make(chan amqp.Return, 100))
	s.mode, s.unacked, s.hasHeld = "", nil, false
}

// outcome waits until the broker has dealt with all that was sent. It returns "ok", or the reply code that closed the channel.
func (s *session) outcome(err error) string {
	s.t.Helper()
	if err == nil {
		err = s.ch.Flow(true)
	}
	if err == nil {
		return "ok"
	}
	if _, closed := errors.AsType[*amqp.Error](err); !closed {
		s.t.Fatal(err)
	}
	code := fmt.Sprint((<-s.closed).Code)
	s.reopen()
	return code
}

func (s *session) must(err error) {
	s.t.Helper()
	peer.Check(s.t, err)
}

func (s *session) expect(want string, err error) {
	s.t.Helper()
	if got := s.outcome(err); got != want {
		s.t.Fatalf("got %s (%v), want %s", got, err, want)
	}
}

func receive[T any](t *testing.T, from <-chan T) T {
	t.Helper()
	select {
	case v, open := <-from:
		if !open {
			t.Fatal("the channel has closed")
		}
		return v
	case <-time.After(peer.Patience):
		panic("nothing came in time")
	}
}

// describe writes a table in order of name, and leaves out its times.
func describe(v any) string {
	var parts []string
	switch v := v.(type) {
	case amqp.Table:
		for name, field := range v {
			parts = append(parts, name+":"+describe(field))
		}
		slices.Sort(parts)
		return "{" + strings.Join(parts, " ") + "}"
	case []any:
		for _, item := range v {
			parts = append(parts, describe(item))
		}
		return "[" + strings.Join(parts, " ") + "]"
	case time.Time:
		return "TIME"
	case string:
		return v
	}
	return fmt.Sprintf("%T(%v)", v, v)
}
