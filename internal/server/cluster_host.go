package server

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/netip"
	"slices"

	"bridge/core"
	"bridge/internal/auth"
	"bridge/internal/cluster"
	"bridge/internal/config"
)

// A clusterHost is a Server as its cluster.Node sees it.
type clusterHost struct{ *Server }

func (h clusterHost) Serve(lease *cluster.Epoch) error {
	o := core.Options{Store: lease, Owned: lease.Owned}
	o.Partition, o.Partitions = lease.Partition()
	c := h.config.Load()
	p, err := h.openPartition(c, o)
	if err != nil {
		return err
	}
	p.backup = func(ctx context.Context, w io.Writer, size func(int64)) error {
		return lease.Backup(ctx, p.core.Member().Pause, w, size)
	}
	defer func() { go h.forget(p) }() // by itself, since a reload may be waiting for this partition's next owner
	defer lease.Connect(p.core.Member().ServePeer)()
	select {
	case <-p.core.Member().Joined():
		err = h.serve(p, lease, c)
	case <-lease.Context().Done():
	case <-p.core.Failed():
	}
	return errors.Join(err, p.close())
}

func (h clusterHost) serve(p *partition, lease *cluster.Epoch, c *config.Config) error {
	// An adapter that starts may have to wait for another partition. So it does that
	// without the lock, and no longer than the lease lasts.
	stop := context.AfterFunc(lease.Context(), p.core.Stop)
	err := p.openAdapters(c)
	if err == nil {
		err = h.begin(p, c)
	}
	stop()
	if err != nil {
		return err
	}
	defer h.primary.CompareAndSwap(p, nil)
	p.serve(p.forwardedListeners(lease))
	lease.Announce()
	select {
	case <-lease.Context().Done():
	case <-p.core.Failed():
	}
	return nil
}

// begin makes reloads reach a partition, and catches up on those since it was opened with c.
func (h clusterHost) begin(p *partition, c *config.Config) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if latest := h.config.Load(); latest != c {
		apply, err := p.prepare(latest)
		if err == nil {
			err = errors.Join(p.configure(latest), apply())
		}
		if err != nil {
			return err
		}
	}
	h.partitions = append(h.partitions, p)
	if p.number == primaryPartition {
		h.primary.Store(p) // first, since a handler may publish
		p.resubscribeLocked()
	}
	return nil
}

func (h clusterHost) forget(p *partition) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.partitions = slices.DeleteFunc(h.partitions, func(other *partition) bool { return other == p })
}

// Admits keeps an open owner from serving the public listener of a node whose file has users.
func (h clusterHost) Admits(name string, listener netip.AddrPort) error {
	if listener.Addr().IsLoopback() || h.config.Load().MayBePublic(name) {
		return nil
	}
	return errors.New("it came by another node's public listener, which this node's configuration would not allow")
}

func (h clusterHost) Fingerprint() string { return h.config.Load().Fingerprint() }

func (h clusterHost) ApplyStoreLimit() {
	if !h.mu.TryLock() {
		return // a reload applies it too, and the next round catches up
	}
	defer h.mu.Unlock()
	c := h.config.Load()
	limit := h.settings(c).Limits.Store
	for _, p := range h.partitions {
		if p.core.Limits().Store == limit {
			continue
		}
		if err := p.configure(c); err != nil {
			h.log.Warn("cannot apply the NATS account's quota", "partition", p.number, "error", err)
		}
	}
}

func (h clusterHost) Certificate(shared []byte) ([]byte, error) {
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
	if bytes.Equal(own, h.sharedCertificate) {
		return own, nil
	}
	secure, err := loadTLS(c, nil)
	if err == nil {
		h.sharedCertificate = own
		h.tls.Store(secure)
	}
	return own, err
}
