package core

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"

	"bridge/core/operator"
)

func (o localOperator) Observe(observer operator.Observer) { o.broker.observer.Store(&observer) }

func (o localOperator) AskObservers(question []byte) ([][]byte, error) {
	answer, err := o.broker.askObserver(question)
	return [][]byte{answer}, err
}

func (b *Broker) askObserver(question []byte) ([]byte, error) {
	o := b.observer.Load()
	if o == nil {
		return nil, fmt.Errorf("%w: the broker is starting", ErrUnavailable)
	}
	return (*o).Answer(question)
}

func (b *Broker) reportLimit(key, queue string) {
	if o := b.observer.Load(); o != nil {
		(*o).LimitReached(key, queue)
	}
}

// Announce tells the events and the observer that the client has logged in. They then hear of its Close too.
// It is for a client that has a connection of its own, and not for one that lasts for a single request.
func (c *Client) Announce() {
	if c.info.Hidden {
		return
	}
	c.announced.Store(true)
	c.broker.emitClientEvent(EventClientConnected, c.info, "")
	if o := c.broker.observer.Load(); o != nil {
		(*o).Connected(c.info)
	}
}

// AnnounceRefusal tells the events and a trace of a login that has failed. The names are those that the client claimed.
func (b *Broker) AnnounceRefusal(info ClientInfo, reason error) {
	b.emitClientEvent(EventClientRefused, info, reason.Error())
	b.Trace(info, Note, "refused: "+reason.Error())
}

func (b *Broker) emitClientEvent(event Event, info ClientInfo, reason string) {
	if b.Listens(event) {
		b.Emit(event, info.EventFields(reason)...)
	}
}

// reportClose tells the log why the client has ended, and all who have heard of its login.
func (c *Client) reportClose(reason error) {
	b, why := c.broker, closeReason(reason)
	level := slog.LevelInfo
	if errors.Is(reason, ErrStopping) || c.info.Hidden {
		level = slog.LevelDebug
	}
	b.log.Log(context.Background(), level, "client disconnected",
		"protocol", c.info.Protocol, "client", c.info.Name, "user", c.info.Identity.Name, "remote", c.info.Remote, "reason", why)
	if !c.announced.Load() {
		return
	}
	if o := b.observer.Load(); o != nil {
		(*o).Disconnected(c.status(), why)
	}
	b.emitClientEvent(EventClientDisconnected, c.info, why)
	c.Trace(Note, "disconnected: "+why)
}

func closeReason(reason error) string {
	if reason == nil {
		return "it said goodbye"
	}
	if reason == io.EOF { //nolint:errorlint // one that is wrapped says more than EOF
		return "it closed the connection without a goodbye"
	}
	return reason.Error()
}
