package bridge

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"bridge/core"
	"bridge/internal/admin"
	"bridge/internal/auth"
	"bridge/internal/cluster"
	"bridge/internal/config"
	"bridge/internal/transport"
	"bridge/mqtt"
	"bridge/store"
)

// hub is the partition that serves XMPP, HTTP, the links and the operators, besides its share of the rest.
const hub = 0

// secureDoor ends the name of a door whose clients speak TLS with the owner itself, as XMPP's STARTTLS has to.
const secureDoor = "+tls"

// checkDataDir refuses to start beside data that would not be served.
func checkDataDir(c *config.Config) error {
	exists := func(path string) bool {
		_, err := os.Lstat(path)
		return err == nil
	}
	single, clustered := config.StoreDir(c.DataDir), cluster.Dir(c.DataDir)
	switch {
	case c.Clustered() && exists(filepath.Join(single, store.FileName)):
		return fmt.Errorf("%s holds a single node's data, which a cluster would not serve; "+
			"load it with 'cluster import %s', or move it away", single, c.DataDir)
	case !c.Clustered() && exists(clustered):
		return fmt.Errorf("%s belongs to a node of a cluster, and the configuration has no cluster block; "+
			"add that, or restore a backup of the cluster and move the folder away", clustered)
	}
	return nil
}

// serveCluster brings the clients of this node's listeners to their partitions, whichever nodes own those.
func (b *Broker) serveCluster() error {
	if err := b.node.Start(host{b}); err != nil {
		return err
	}
	for _, l := range b.listeners {
		door, partition := l.name, hub
		switch l.name {
		case "admin":
			front := admin.NewFront(b.adminOptions(), func() bool { return b.Core() != nil }, func(r *http.Request) (net.Conn, error) {
				return b.node.Dial(r.Context(), hub, arrival(door, l.Addr().String(), r.RemoteAddr))
			})
			b.serveWeb(l, b.adminOrigins.Guard(l.Addr(), front))
			continue
		case "mqtt":
			l.accepting.Go(func() { l.Serve(func(conn net.Conn) { b.bringMQTT(l.Addr(), conn) }) })
			continue
		case "stomp":
			partition = cluster.Anywhere
		}
		if l.Encrypts() {
			door += secureDoor
		}
		l.accepting.Go(func() {
			l.ServeRaw(func(conn net.Conn) {
				b.node.Serve(partition, arrival(door, l.Addr().String(), conn.RemoteAddr().String()), nil, conn)
			})
		})
	}
	return nil
}

// bringMQTT reads as far as the client id, which says where the session lives. So TLS ends here.
func (b *Broker) bringMQTT(listener net.Addr, conn net.Conn) {
	defer conn.Close()
	c := b.config.Load()
	a := arrival("mqtt", listener.String(), conn.RemoteAddr().String())
	backlog, first, err := b.readSession(conn, c.Limits.LoginTimeout)
	if err != nil {
		if !errors.Is(err, io.EOF) && !errors.Is(err, core.ErrStopping) {
			b.log.Info("connection refused", "protocol", "mqtt", "remote", a.Remote.String(), "reason", err)
		}
		return
	}
	partition := cluster.Anywhere
	if backlog != "" {
		partition = core.Home(backlog, c.Partitions())
	}
	if certificate := transport.Certificate(conn); certificate != nil {
		a.Certificate = certificate.Raw
	}
	b.node.Serve(partition, a, first, conn)
}

func (b *Broker) readSession(conn net.Conn, timeout time.Duration) (backlog string, first []byte, err error) {
	reader := transport.NewReader(conn)
	defer context.AfterFunc(b.stopping, func() { reader.Interrupt(core.ErrStopping) })()
	if timeout > 0 {
		reader.SetDeadline(time.Now().Add(timeout))
		defer reader.SetDeadline(time.Time{})
	}
	for known := false; !known; backlog, known = mqtt.Session(reader.Buffered()) {
		if err := reader.Fill(); errors.Is(err, os.ErrDeadlineExceeded) {
			return "", nil, errors.New("no CONNECT came within limits.login_timeout")
		} else if err != nil {
			return "", nil, err
		}
	}
	return backlog, bytes.Clone(reader.Buffered()), nil
}

func arrival(door, listener, remote string) cluster.Arrival {
	a := cluster.Arrival{Door: door}
	a.Listener, _ = netip.ParseAddrPort(listener) // both are TCP's
	a.Remote, _ = netip.ParseAddrPort(remote)
	return a
}

// doors has every kind of listener that the partition serves, since the other nodes may have some that this one has not.
func (t *term) doors(lease *cluster.Term) (ls listeners) {
	b := t.broker
	for _, section := range b.config.Load().Listeners() {
		if t.partition != hub && section.Name != "mqtt" && section.Name != "stomp" {
			continue
		}
		plain, secure := transport.ListenOptions{Log: b.log}, transport.ListenOptions{Log: b.log, TLS: b.serverTLS()}
		ls = append(ls,
			&listener{name: section.Name, Listener: transport.NewListener(lease.Listen(section.Name), plain)},
			&listener{name: section.Name, Listener: transport.NewListener(lease.Listen(section.Name+secureDoor), secure)})
	}
	return ls
}

// guardEach guards each request as the listener that it came in by would have.
func (b *Broker) guardEach(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		listener, _ := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
		b.httpOrigins.Guard(listener, next).ServeHTTP(w, r)
	})
}

// A host is a Broker as its cluster.Node sees it.
type host struct{ *Broker }

func (h host) Serve(lease *cluster.Term) error {
	o := core.Options{Store: lease, Owned: lease.Owned}
	o.Partition, o.Partitions = lease.Partition()
	c := h.config.Load()
	t, err := h.openTerm(c, o)
	if err != nil {
		return err
	}
	t.backup = func(ctx context.Context, w io.Writer, size func(int64)) error {
		return lease.Backup(ctx, t.core.Pause, w, size)
	}
	defer func() { go h.forget(t) }() // by itself, since a reload may be waiting for this partition's next owner
	defer lease.Connect(t.core.Trunk)()
	select {
	case <-t.core.Joined():
		err = h.serve(t, lease, c)
	case <-lease.Context().Done():
	case <-t.core.Failed():
	}
	return errors.Join(err, t.close())
}

func (h host) serve(t *term, lease *cluster.Term, c *config.Config) error {
	// An adapter that starts may have to wait for another partition. So it does that
	// without the lock, and no longer than the term lasts.
	stop := context.AfterFunc(lease.Context(), t.core.Stop)
	err := t.openAdapters(c)
	if err == nil {
		err = h.begin(t, c)
	}
	if stop(); err != nil {
		return err
	}
	defer h.hub.CompareAndSwap(t, nil)
	t.serve(t.doors(lease))
	lease.Announce()
	select {
	case <-lease.Context().Done():
	case <-t.core.Failed():
	}
	return nil
}

// begin makes reloads reach a term, and catches up on those since it was opened with c.
func (h host) begin(t *term, c *config.Config) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if latest := h.config.Load(); latest != c {
		apply, err := t.prepare(latest)
		if err == nil {
			err = errors.Join(t.configure(latest, h.gate.Policy().Permissions()), apply())
		}
		if err != nil {
			return err
		}
	}
	if h.terms = append(h.terms, t); t.partition == hub {
		h.hub.Store(t) // first, since a handler may publish
		t.resubscribe()
	}
	return nil
}

func (h host) forget(t *term) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.terms = slices.DeleteFunc(h.terms, func(other *term) bool { return other == t })
}

// Admits keeps an open owner from serving the public listener of a node whose file has users.
func (h host) Admits(door string, listener netip.AddrPort) error {
	if listener.Addr().IsLoopback() || h.config.Load().MayBePublic(door) {
		return nil
	}
	return errors.New("it came by another node's public listener, which this node's configuration would not allow")
}

func (h host) Fingerprint() string { return h.config.Load().Fingerprint() }

func (h host) Certificate(shared []byte) ([]byte, error) {
	if !h.mu.TryLock() {
		return shared, nil // a reload may be waiting for the very partition that asks; the next round catches up
	}
	defer h.mu.Unlock()
	c := h.config.Load()
	if c.TLS.Certificate != nil {
		return nil, nil
	}
	own, err := auth.ShareSelfSigned(c.DataDir, hostNames(c), shared)
	if err != nil {
		return nil, err
	}
	secure, err := loadTLS(c)
	if err == nil && !secure.Certificates[0].Leaf.Equal(h.tls.Load().Certificates[0].Leaf) {
		h.tls.Store(secure)
	}
	return own, err
}
