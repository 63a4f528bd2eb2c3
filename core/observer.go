package core

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
)

// An Observer hears of one partition's clients and limits. Only Answer may wait.
type Observer interface {
	// Connected is called for each client that is announced, and Disconnected when that client has ended.
	Connected(info ClientInfo)
	Disconnected(last ClientStatus, reason string)
	// LimitReached is called each time that a limit refuses a request or keeps it waiting. The queue is "" unless
	// one is the cause. Of the broker's methods it may call only Emit and Listens, because the caller holds locks.
	LimitReached(key, queue string)
	// Answer answers Operator.AskObservers.
	Answer(question []byte) ([]byte, error)
}

// Observe sets the broker's observer. Call it before the first client is announced.
func (b *Broker) Observe(o Observer) { b.observer.Store(&o) }

func (o localOperator) AskObservers(question []byte) ([][]byte, error) {
	answer, err := o.broker.askObserver(question)
	return [][]byte{answer}, err
}

func (b *Broker) askObserver(question []byte) ([]byte, error) {
	o := b.observer.Load()
	if o == nil {
		return nil, fmt.Errorf("%w: partition %d is starting", ErrUnavailable, b.partition)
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
	if !b.Listens(event) {
		return
	}
	// Nothing has bounded what a refused client sent.
	excerpt := func(text string) string { return fmt.Sprintf("%.1024s", text) }
	fields := []string{"client", excerpt(info.Name), "user", excerpt(info.Identity.Name), "protocol", info.Protocol, "address", info.Remote}
	if reason != "" {
		fields = append(fields, "reason", excerpt(reason))
	}
	b.Emit(event, fields...)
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
