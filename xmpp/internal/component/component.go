// Package component serves a domain through another XMPP server, as in XEP-0114.
package component

import (
	"context"
	"crypto/sha1" //nolint:gosec // the handshake is defined by it
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"time"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

const (
	space = "jabber:component:accept"

	handshakeTimeout = 10 * time.Second
	firstRetry       = 250 * time.Millisecond
	longestRetry     = 4 * time.Second
)

// A Service is a peer.Service that can stand behind another server.
// Only one of these methods, or Handle or Leave for a relayed peer, runs at a time.
type Service interface {
	peer.Service
	// Keeps is asked about a peer that has long been silent, and reports whether it must be remembered.
	Keeps(p *peer.Peer) bool
	// Linked says that the other server is reached, and gives a peer that can write to anybody there.
	Linked(link *peer.Peer)
	// Unlinked says that it is not reached any more. The relayed peers leave after this.
	Unlinked()
	// Tick is called each second in between.
	Tick(link *peer.Peer)
	// Claim reports whether the service has taken s for itself, whoever sent it.
	Claim(s *stanza.Stanza) bool
}

// A Component is one domain at another server.
type Component struct {
	Broker     *core.Broker
	Log        *slog.Logger
	Server     string
	Secret     string
	Domain     stanza.JID
	StanzaSize int // the most that the server takes
	Service    Service

	Limits func() xmlstream.Limits
	// UserOf says whom an address counts as.
	UserOf func(stanza.JID) (user core.Identity, ok bool)

	attached atomic.Bool
}

// Attached reports whether the other server has the domain now.
func (c *Component) Attached() bool { return c.attached.Load() }

// Run keeps the domain attached until ctx ends or the broker stops.
func (c *Component) Run(ctx context.Context) {
	log := c.Log.With("server", c.Server, "domain", c.Domain)
	var reported string
	for retry := firstRetry; ; retry = min(2*retry, longestRetry) {
		started := time.Now()
		err := c.attach(ctx, func() {
			reported = ""
			log.Info("component attached")
		})
		if ctx.Err() != nil || errors.Is(err, core.ErrStopping) {
			return
		}
		if time.Since(started) > longestRetry {
			retry = firstRetry
		}
		if err.Error() != reported { // an outage is one line, however long it lasts
			reported = err.Error()
			log.Warn("component not attached; trying again", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(retry/2 + rand.N(retry/2)): //nolint:gosec // jitter
		}
	}
}

// attach serves one connection, and returns why it ended.
func (c *Component) attach(ctx context.Context, attached func()) error {
	dialer := net.Dialer{Timeout: handshakeTimeout}
	conn, err := dialer.DialContext(ctx, "tcp", c.Server)
	if err != nil {
		return err
	}
	defer conn.Close()
	reader := xmlstream.NewReader(conn)
	defer context.AfterFunc(ctx, func() { reader.Interrupt(core.ErrStopping) })()
	if err := c.handshake(conn, reader); err != nil {
		return fmt.Errorf("handshake: %w", err)
	}
	c.attached.Store(true)
	defer c.attached.Store(false)
	attached()
	return newLink(c, conn, reader).serve()
}

func (c *Component) handshake(conn net.Conn, reader *xmlstream.Reader) error {
	reader.SetDeadline(time.Now().Add(handshakeTimeout))
	defer reader.SetDeadline(time.Time{})
	header := xmlstream.Format("<stream:stream xmlns='"+space+"' xmlns:stream='"+xmlstream.StreamSpace+"' to='%s'>", c.Domain)
	if _, err := io.WriteString(conn, string(header)); err != nil {
		return err
	}
	limits := xmlstream.Limits{Size: 16 << 10}
	answer, err := reader.Header(limits)
	if err != nil {
		return err
	}
	// A server that has refused the domain may have closed already. Its reason is still there to read.
	_, _ = fmt.Fprintf(conn, "<handshake>%x</handshake>", sha1.Sum([]byte(answer.Attr("id")+c.Secret))) //nolint:gosec // as above
	answer, err = reader.Next(limits)
	switch {
	case err != nil:
		return err
	case answer.Is(xmlstream.StreamSpace, "error"):
		return fmt.Errorf("%w (check xmpp.component.secret, and that the server lists this domain as a component)", xmlstream.ParseStreamError(answer))
	case !answer.Is(space, "handshake"):
		return errors.New("this is not the server's port for components")
	}
	return nil
}
