package core

import (
	"context"
	"fmt"
	"slices"
	"time"

	"bridge/core/internal/journal"
	"bridge/core/internal/message"
	"bridge/core/internal/wakeup"
)

// A request that cannot take effect at once is parked, with all that must not overtake it. This
// file holds the list of what is parked, and its bounds. unpark.go works through the list.

const (
	// A client that shares its reader may park this many bytes, and each request counts
	// for sharedRequestBytes besides its own, for what the adapter keeps of it.
	sharedParkingBytes = 256 << 10
	sharedRequestBytes = 1<<10 - message.Overhead
)

var errTooManyWaiting = fmt.Errorf("%w: too many of your messages are waiting for room", ErrFull)

// parking holds what one client has parked. Client.mu guards it. Its goroutine ends when it is empty.
type parking struct {
	waiting  []parkedItem // The first is being tried.
	finished int          // This many items have left the list.
	moved    wakeup.Signal

	// These are sums over the waiting items.
	bytes       int64
	answers     int
	settlements int

	// credit is the bytes on disk that the parked acks will free, less what publishes have taken in advance.
	credit int64

	interrupt context.CancelFunc // It ends the wait of the first item.
	refusing  bool               // No item waits for a limit any more.
	runLimit  runLimit
}

type parkedKind uint8

const (
	parkedRequest parkedKind = iota
	parkedSettlement
	parkedReply
)

// A parkedItem has the one field set that its kind names.
type parkedItem struct {
	kind       parkedKind
	request    *waitingRequest
	settlement settlement
	reply      []byte
}

type waitingRequest struct {
	Request
	tx       *Tx       // It is Request.Tx, or else holds Request.Message.
	deadline time.Time // It is zero if the request may wait for ever.
}

func (item parkedItem) isSettlement() bool { return item.kind == parkedSettlement }

// answers reports whether the item may send a frame.
func (item parkedItem) answers() bool {
	return item.kind == parkedReply || item.kind == parkedRequest && item.request.Answers
}

// freed returns the bytes on disk that the item's acks will free.
func (item parkedItem) freed() (bytes int64) {
	switch {
	case item.kind == parkedSettlement:
		return journal.DiskCost(item.settlement.delivery.entry.Size, 1)
	case item.kind == parkedRequest && len(item.request.tx.sends) == 0:
		for _, s := range item.request.tx.settlements {
			bytes += journal.DiskCost(s.delivery.entry.Size, 1)
		}
	}
	return bytes
}

// size returns what the item counts for against the bound on parked bytes. Settlements have maxDeferred instead.
func (item parkedItem) size() int64 {
	switch item.kind {
	case parkedRequest:
		return item.request.tx.size + int64(len(item.request.Data))
	case parkedReply:
		return int64(len(item.reply)) + stepOverhead
	default:
		return 0
	}
}

func (p *parking) push(item parkedItem) {
	p.waiting = append(p.waiting, item)
	p.bytes += item.size()
	p.credit += item.freed()
	if item.answers() {
		p.answers++
	}
	if item.isSettlement() {
		p.settlements++
	}
}

// drop removes the first n items.
func (p *parking) drop(n int) {
	for _, item := range p.waiting[:n] {
		p.bytes -= item.size()
		p.credit = max(p.credit-item.freed(), 0)
		if item.answers() {
			p.answers--
		}
		if item.isSettlement() {
			p.settlements--
		}
	}
	clear(p.waiting[:n])
	p.waiting = p.waiting[n:]
	p.finished += n
}

// parkLocked appends an item, and starts the parking's goroutine if it is the first.
func (c *Client) parkLocked(item parkedItem) *parking {
	if c.parking == nil {
		c.parking = new(parking)
		c.parked.Store(true)
		c.setBlocked(!c.forwards())
		go c.unpark(c.parking)
	}
	c.parking.push(item)
	return c.parking
}

// park keeps a request and its transaction for later. It returns once the client's reader may go on.
func (c *Client) park(r Request, tx *Tx) {
	for _, s := range tx.sends {
		message.Seal(s.message)
		c.broker.memory.Hold(s.message)
	}
	c.markAcksPending(tx)
	r.Data = slices.Clone(r.Data)
	request := &waitingRequest{Request: r, tx: tx, deadline: c.broker.blockDeadline()}

	c.mu.Lock()
	p := c.parkLocked(parkedItem{kind: parkedRequest, request: request})
	c.mu.Unlock()
	if !c.info.SharesReader {
		c.awaitRoom(p)
	}
}

// awaitRoom holds the reader back while too much is parked.
func (c *Client) awaitRoom(p *parking) {
	for {
		moved := p.moved.Next()
		if c.hasRoom(p) {
			return
		}
		c.refuseParkedIfOwingAcks()
		c.Flush()
		c.yield()
		select {
		case <-moved:
		case <-time.After(recheck):
		case <-c.ctx.Done():
			return
		}
	}
}

func (c *Client) hasRoom(p *parking) bool {
	rules := c.broker.rules.Load()
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(p.waiting) <= 1 || p.bytes <= rules.ParkingBytes && c.broker.memory.Fits(0, rules.Limits.Memory)
}

// awaitSharedRoom reports whether a client that shares its reader may park tx. It does not wait for a limit.
func (c *Client) awaitSharedRoom(tx *Tx) bool {
	if c.hasSharedRoom(tx) {
		return true
	}
	c.Wait()
	return c.hasSharedRoom(tx)
}

func (c *Client) hasSharedRoom(tx *Tx) bool {
	limit := c.broker.Limits().Memory
	most := int64(sharedParkingBytes)
	if limit > 0 {
		most = min(most, limit/16)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.parking
	if p == nil || len(p.waiting) == p.settlements {
		return true
	}
	parked := p.bytes + int64(len(p.waiting)-p.settlements)*sharedRequestBytes
	cost := tx.size + sharedRequestBytes
	return parked+cost <= most && c.broker.memory.Fits(cost, limit)
}

// parkReply puts a copy of frame behind the answers that are parked, and reports whether there are any.
func (c *Client) parkReply(frame []byte) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.parking
	if p == nil || p.answers == 0 {
		return false
	}
	p.push(parkedItem{kind: parkedReply, reply: slices.Clone(frame)})
	if p.bytes > c.broker.rules.Load().ParkingBytes+p.waiting[0].size()+maxFrameBytes {
		c.refuseParkedLocked()
	}
	return true
}

// refuseParkedIfOwingAcks ends a wait that may need the very acks which the waiting reader cannot get to.
func (c *Client) refuseParkedIfOwingAcks() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.parking != nil && c.sendQueue.unacked > 0 {
		c.refuseParkedLocked()
	}
}

// refuseParkedLocked refuses all that a limit holds back.
func (c *Client) refuseParkedLocked() {
	p := c.parking
	if c.blocked.Load() && p.interrupt != nil {
		p.refusing = true
		p.interrupt()
	}
}

// awaitParked waits for the items that are parked now, and reports whether they have all finished.
// It gives up when ctx ends, or when giveUp, which may be nil, says so.
func (c *Client) awaitParked(ctx context.Context, giveUp func() bool) (finished bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.parking
	if p == nil {
		return true
	}
	last := p.finished + len(p.waiting)
	for p.finished < last {
		if ctx.Err() != nil || giveUp != nil && giveUp() {
			return false
		}
		moved := p.moved.Next()
		c.mu.Unlock()
		c.yield()
		select {
		case <-moved:
		case <-ctx.Done():
		}
		c.mu.Lock()
	}
	return true
}
