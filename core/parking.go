package core

import (
	"context"
	"fmt"
	"slices"
	"time"

	"bridge/core/internal/fault"
	"bridge/core/internal/journal"
	"bridge/core/internal/message"
	"bridge/core/internal/parking"
	"bridge/core/internal/sendqueue"
)

// A request that cannot take effect at once is parked, with all that must not overtake it. This
// file parks, and bounds what is parked. unpark.go works through the list.

const (
	// A client that shares its reader may park this many bytes, and each request counts
	// for sharedRequestBytes besides its own, for what the adapter keeps of it.
	sharedParkingBytes = 256 << 10
	sharedRequestBytes = 1<<10 - message.Overhead
)

var errTooManyWaiting = fmt.Errorf("%w: too many of your messages are waiting for room", ErrFull)

// parked has the one field set that its item's kind names.
type parked struct {
	request    *waitingRequest
	settlement settlement
	reply      []byte
}

type (
	parkedItem = parking.Item[parked]
	parkedList = parking.List[parked] // Client.mu guards it. Its goroutine ends when it is empty.
)

// freed returns the bytes on disk that the settlement of a delivery will free.
func (s settlement) freed() int64 { return journal.DiskCost(s.delivery.entry.Size, 1) }

type waitingRequest struct {
	Request
	tx       *Tx       // It is Request.Tx, or else holds Request.Message.
	deadline time.Time // It is zero if the request may wait for ever.
}

// parkLocked appends an item, and starts the parking's goroutine if it is the first.
func (c *Client) parkLocked(item parkedItem) *parkedList {
	if c.parking == nil {
		c.parking = new(parkedList)
		c.parked.Store(true)
		c.conn.SetBlocked(!c.forwards())
		go c.unpark(c.parking)
	}
	c.parking.Push(item)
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
	item := parkedItem{Kind: parking.Request, Value: parked{request: request}, Bytes: tx.size + int64(len(r.Data)), Answers: r.Answers}
	for i := 0; len(tx.sends) == 0 && i < len(tx.settlements); i++ {
		item.Frees += tx.settlements[i].freed()
	}

	c.mu.Lock()
	p := c.parkLocked(item)
	c.mu.Unlock()
	if !c.conn.Info.SharesReader {
		c.awaitRoom(p)
	}
}

// awaitRoom holds the reader back while too much is parked.
func (c *Client) awaitRoom(p *parkedList) {
	for {
		moved := p.Moved.Next()
		if c.hasRoom(p) {
			return
		}
		c.refuseParkedIfOwingAcks()
		c.Flush()
		c.conn.Yield()
		select {
		case <-moved:
		case <-time.After(fault.Recheck):
		case <-c.conn.Context.Done():
			return
		}
	}
}

func (c *Client) hasRoom(p *parkedList) bool {
	rules := c.broker.rules.Load()
	c.mu.Lock()
	defer c.mu.Unlock()
	return p.Len() <= 1 || p.Bytes() <= rules.ParkingBytes && c.broker.memory.Fits(0, rules.Limits.Memory)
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
	if p == nil || p.Len() == p.Settlements() {
		return true
	}
	bytes := p.Bytes() + int64(p.Len()-p.Settlements())*sharedRequestBytes
	cost := tx.size + sharedRequestBytes
	return bytes+cost <= most && c.broker.memory.Fits(cost, limit)
}

// parkReply puts a copy of frame behind the answers that are parked, and reports whether there are any.
func (c *Client) parkReply(frame []byte) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.parking
	if p == nil || !p.Answers() {
		return false
	}
	p.Push(parkedItem{Kind: parking.Reply, Value: parked{reply: slices.Clone(frame)}, Bytes: int64(len(frame)) + stepOverhead, Answers: true})
	if p.BytesBehindFirst() > c.broker.rules.Load().ParkingBytes+sendqueue.MaxFrameBytes {
		c.refuseParkedLocked()
	}
	return true
}

// refuseParkedIfOwingAcks ends a wait that may need the very acks which the waiting reader cannot get to.
func (c *Client) refuseParkedIfOwingAcks() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.parking != nil && c.sendQueue.Unacked() > 0 {
		c.refuseParkedLocked()
	}
}

// refuseParkedLocked refuses all that a limit holds back.
func (c *Client) refuseParkedLocked() {
	if c.conn.Block.Active() {
		c.parking.Refuse()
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
	for passed := p.Mark(); !passed(); {
		if ctx.Err() != nil || giveUp != nil && giveUp() {
			return false
		}
		moved := p.Moved.Next()
		c.mu.Unlock()
		c.conn.Yield()
		select {
		case <-moved:
		case <-ctx.Done():
		}
		c.mu.Lock()
	}
	return true
}
