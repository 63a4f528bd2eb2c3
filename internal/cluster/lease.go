package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"bridge/core"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	// leaseTime is how long a standby must have seen no renewal before it may take
	// a lease. Less would gain nothing, since JetStream's own elections take as long.
	leaseTime = 4 * time.Second
	// holdTime is how long after sending a renewal the owner may act on it.
	holdTime      = leaseTime - 500*time.Millisecond
	renewInterval = 500 * time.Millisecond
	watchInterval = 100 * time.Millisecond

	leaseKey = "lease"
)

// A stage is how far an epoch has come.
type stage int32

const (
	claimed stage = iota + 1
	open          // to the other partitions' owners
	serving       // clients
)

// A leaseValue is a lease's value. One with no Epoch was given up.
type leaseValue struct {
	Node  string        `json:"node,omitempty"`
	Epoch string        `json:"term,omitempty"`
	Stage stage         `json:"stage,omitempty"`
	Next  string        `json:"next,omitempty"` // the node that it was given up for
	Age   time.Duration `json:"age,omitempty"`  // of the epoch when this was sent, by the owner's clock
}

// encode puts the protocol in front of the JSON. A node of the first protocol cannot
// read that, so it never learns the revision that it would need to take the lease.
func (c leaseValue) encode() []byte {
	value, _ := json.Marshal(c) // it has nothing that could fail
	return fmt.Appendf(nil, "v%d\n%s", core.ClusterProtocol, value)
}

func parseLease(value []byte) (c leaseValue, protocol int, err error) {
	protocol = firstProtocol
	if prefix, rest, versioned := bytes.Cut(value, []byte("\n")); versioned {
		if protocol, err = strconv.Atoi(strings.TrimPrefix(string(prefix), "v")); err != nil {
			return c, 0, fmt.Errorf("reading the lease's protocol: %w", err)
		}
		value = rest
	}
	if protocol <= core.ClusterProtocol { // of a newer one it is enough to know that it is newer
		err = json.Unmarshal(value, &c)
	}
	return c, protocol, err
}

// A leaseView is what a node last learnt of a lease. No two nodes' clocks are ever compared.
type leaseView struct {
	leaseValue
	protocol int // of the node that wrote it; 0 if none has been seen
	revision uint64
	since    time.Time // when the revision was first seen
	renewed  bool      // an earlier one was seen too, so this is no leftover
}

// reached reports whether there is an epoch that lasts and has come that far.
func (s leaseView) reached(at stage) bool {
	return s.Stage >= at && s.renewed && time.Since(s.since) <= leaseTime
}

// A lease says who owns a partition. It changes only by compare-and-swap, so a stale read does no harm.
// Each has a bucket, and so a Raft group, of its own: an election then holds up no other partition's renewals.
type lease struct {
	bucket jetstream.KeyValue

	mu   sync.Mutex
	seen leaseView
}

func bucketName(partition int) string { return "bridge-lease-" + strconv.Itoa(partition) }

func openBucket(ctx context.Context, js jetstream.JetStream, partition int, allowed allowance) (jetstream.KeyValue, error) {
	name := bucketName(partition)
	bucket, err := js.KeyValue(ctx, name)
	if errors.Is(err, jetstream.ErrBucketNotFound) {
		bucket, err = js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: name, Replicas: replicas, MaxBytes: allowed.bucketBytes})
	}
	var status jetstream.KeyValueStatus
	if err == nil {
		status, err = bucket.Status(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("opening the bucket %s: %w", name, err)
	}
	if s, ok := status.(*jetstream.KeyValueBucketStatus); ok {
		err = checkKeeping(s.StreamInfo().Config)
	}
	return bucket, err
}

func (l *lease) last() leaseView {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.seen
}

func (l *lease) note(c leaseValue, protocol int, revision uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if revision > l.seen.revision {
		l.seen = leaseView{c, protocol, revision, time.Now(), l.seen.revision > 0}
	}
}

// refresh reads the lease from any replica.
func (l *lease) refresh(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, renewInterval)
	defer cancel()
	entry, err := l.bucket.Get(ctx, leaseKey)
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	c, protocol, err := parseLease(entry.Value())
	if err != nil {
		return err
	}
	l.note(c, protocol, entry.Revision())
	return nil
}

// replace writes c, if the lease is still as it was seen.
func (l *lease) replace(ctx context.Context, seen leaseView, c leaseValue) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	revision, err := l.bucket.Update(ctx, leaseKey, c.encode(), seen.revision)
	if err == nil {
		l.note(c, core.ClusterProtocol, revision)
	}
	return err
}
