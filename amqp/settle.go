package amqp

import (
	"slices"

	"bridge/amqp/internal/codec"
	"bridge/core"
	"bridge/internal/unacked"
)

// A settler is a client, which settles at once, or a transaction.
type settler interface {
	Ack(*core.Delivery)
	Requeue(*core.Delivery)
	Reject(*core.Delivery)
}

// An action is the method of a settler that an ack, a nack or a reject stands for.
type action func(settler, *core.Delivery)

// A staging says whether the open transaction settles an unacked delivery.
type staging uint8

const (
	unstaged staging = iota
	staged
	stagedThrough // and all before it too
)

func (ch *channel) settle(m codec.Method, arguments []byte) error {
	s, err := codec.ParseSettlement(m, arguments)
	if err != nil {
		return err
	}
	act := settler.Reject
	if m == codec.BasicAck {
		act = settler.Ack
	} else if s.Requeue {
		act = settler.Requeue
	}
	if ch.tx != nil {
		return ch.stageSettlement(s, act)
	}
	if err := ch.take(s); err != nil {
		return err
	}
	for _, d := range ch.settling {
		act(ch.client, d)
	}
	clear(ch.settling)
	return nil
}

// take moves the deliveries that s names into settling.
func (ch *channel) take(s codec.Settlement) error {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	ch.settling = ch.settling[:0]
	last, err := ch.findLocked(s)
	switch {
	case last == nil:
	case s.Multiple:
		ch.settling = ch.unacked.RemoveThrough(ch.settling, last)
	default:
		ch.settling = append(ch.settling, ch.unacked.Remove(last))
	}
	return err
}

// findLocked returns the last delivery that s names. Tag 0 with Multiple names all, which may be none.
func (ch *channel) findLocked(s codec.Settlement) (last *unacked.Entry[uint64, staging], err error) {
	if s.Multiple && s.Tag == 0 {
		for f := range ch.unacked.All() {
			last = f
		}
		return last, nil
	}
	last = ch.unacked.Find(s.Tag)
	if last == nil || last.Value != unstaged {
		return nil, raise(preconditionFailed, "unknown delivery tag %d", s.Tag)
	}
	return last, nil
}

func (ch *channel) stageSettlement(s codec.Settlement, act action) error {
	before := len(ch.tx.settlements)
	ch.mu.Lock()
	f, err := ch.findLocked(s)
	for ; f != nil && f.Value != stagedThrough; f = f.Earlier() {
		if f.Value == unstaged {
			ch.tx.settlements = append(ch.tx.settlements, stagedSettlement{f.Key(), act})
		}
		if !s.Multiple {
			f.Value = staged
			break
		}
		f.Value = stagedThrough
	}
	ch.mu.Unlock()
	if err != nil {
		return err
	}
	added := ch.tx.settlements[before:]
	slices.Reverse(added)
	return ch.charge(int64(len(added)) * stagedSettlementBytes)
}

// recover gives back all that the channel has not settled. That counts as no failure.
func (ch *channel) recover(r codec.Recover, noWait bool) error {
	if !r.Requeue {
		return raise(notImplemented, "requeue=false")
	}
	var returned []*core.Delivery
	ch.mu.Lock()
	for f := range ch.unacked.All() {
		if f.Value == unstaged {
			returned = append(returned, ch.unacked.Remove(f))
		}
	}
	ch.mu.Unlock()
	for _, d := range returned {
		ch.client.Return(d)
	}
	ch.answer(noWait, ch.method(codec.BasicRecoverOK))
	return nil
}
