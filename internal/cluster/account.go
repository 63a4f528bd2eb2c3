package cluster

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	// largeCommit is the room for a commit of several batches, which is in the stream twice for a moment.
	largeCommit = 64 << 20
	// bucketBytes has room for a lease, the certificate and the outcomes of a thousand imports.
	bucketBytes = 256 << 10
)

var errNoMaxBytes = errors.New("the NATS account requires max_bytes and has no quota to take it from; set limits.store")

// An allowance is what the NATS account lets each partition store. Zero is no bound.
type allowance struct {
	quota int64 // the partition's share of the account's

	// In an account that requires max_bytes, these are what its stream and its bucket should reserve.
	streamBytes, bucketBytes int64
}

// readAllowance asks NATS for the account's limits.
func (n *Node) readAllowance(ctx context.Context, js jetstream.JetStream) (allowance, error) {
	if n.server != nil {
		return allowance{}, nil // the embedded server has no limits
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	account, err := js.AccountInfo(ctx)
	if err != nil {
		return allowance{}, fmt.Errorf("reading the NATS account's limits: %w", err)
	}
	return allowanceIn(account, len(n.partitions), n.storeLimit.Load()), nil
}

// allowanceIn reserves no more than storeLimit needs, because NATS sets that much aside on each server.
func allowanceIn(account *jetstream.AccountInfo, partitions int, storeLimit int64) allowance {
	limits, quota := account.Limits, account.Limits.MaxStore/replicas
	if tier, ok := account.Tiers[fmt.Sprint("R", replicas)]; ok {
		limits, quota = tier.Limits, tier.Limits.MaxStore // a tier's limit is for one replica
	}
	a := allowance{quota: max(quota, 0) / int64(partitions)}
	if limits.MaxBytesRequired {
		a.bucketBytes = bucketBytes
		a.streamBytes = tightest(a.quota-bucketBytes, limits.StoreMaxStreamBytes, withHeadroom(storeLimit))
	}
	return a
}

// check refuses to make a stream for which NATS wants a size that nothing gives.
func (a allowance) check() error {
	if a.bucketBytes > 0 && a.streamBytes == 0 {
		return errNoMaxBytes
	}
	return nil
}

// withoutHeadroom returns how much of a stream's room publishers may fill. The rest is for acks and purges.
func withoutHeadroom(room int64) int64 { return room - max(room/10, min(room/2, largeCommit)) }

// withHeadroom returns the room of which publishers may fill limit.
func withHeadroom(limit int64) int64 { return limit + max(limit/9, min(limit, largeCommit)) }

// tightest returns the least of the bounds that are positive, or 0 if none is.
func tightest(bounds ...int64) (least int64) {
	for _, bound := range bounds {
		if bound > 0 && (least == 0 || bound < least) {
			least = bound
		}
	}
	return least
}

// reserve raises the stream's max_bytes, if it has one, and returns what that is now. It never
// lowers max_bytes, because NATS would delete messages to fit.
func (lp *localPartition) reserve(ctx context.Context, js jetstream.JetStream, wanted int64) (maxBytes int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	s, err := js.Stream(ctx, streamName(lp.number))
	if err != nil {
		return 0, fmt.Errorf("reading the max_bytes of the stream %s: %w", streamName(lp.number), err)
	}
	c := s.CachedInfo().Config
	maxBytes = max(c.MaxBytes, 0)
	if maxBytes == 0 || maxBytes >= wanted {
		return maxBytes, nil
	}
	c.MaxBytes = wanted
	if _, err = js.UpdateStream(ctx, c); err == nil {
		return wanted, nil
	}
	if lp.refusedBytes != wanted {
		lp.refusedBytes = wanted
		lp.log.Warn("cannot raise the stream's max_bytes", "from", maxBytes, "to", wanted, "error", err)
	}
	return maxBytes, nil
}
