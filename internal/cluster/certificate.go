package cluster

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"bridge/internal/clock"
)

const certificateKey = "certificate"

// sharing gives all nodes one self-signed certificate, so that a failover does not change it.
type sharing struct {
	mu       sync.Mutex
	value    []byte
	revision uint64
	failing  bool
}

func (n *Node) keepSharing() {
	n.share()
	for clock.Sleep(n.stopping, time.Second) {
		n.share()
	}
}

// share makes one attempt. Whatever does not get through, the next one mends.
func (n *Node) share() {
	s, lease := &n.sharing, n.partitions[0].lease
	bucket := lease.bucket
	s.mu.Lock()
	defer s.mu.Unlock()
	ctx, cancel := context.WithTimeout(n.stopping, renewInterval)
	defer cancel()
	if entry, err := bucket.Get(ctx, certificateKey); err == nil && entry.Revision() > s.revision {
		s.value, s.revision = entry.Value(), entry.Revision()
	} else if err != nil && !errors.Is(err, jetstream.ErrKeyNotFound) {
		return
	}
	own, err := n.host.Certificate(s.value)
	if err != nil && !s.failing {
		n.log.Warn("cannot share the self-signed certificate", "error", err)
	}
	s.failing = err != nil
	if own == nil || bytes.Equal(own, s.value) {
		return
	}
	if lease.refresh(ctx) != nil || lease.last().checkProtocol() != nil {
		return
	}
	if revision, err := bucket.Update(ctx, certificateKey, own, s.revision); err == nil {
		s.value, s.revision = own, revision
	}
}
