package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"bridge/core/internal/replay"
	"bridge/core/internal/subscription"
	"bridge/core/operator"
)

func (o localOperator) CopyHistory(ctx context.Context, c operator.HistoryCopy) (copied int64, err error) {
	b := o.broker
	to := QueueAddress(c.Queue)
	selects, err := b.Selector(c.Selector)
	err = cmp.Or(err, CheckFilter(c.Filter), to.Check(),
		b.Authorize(c.User, ActionSubscribe, TopicAddress(c.Filter)), b.Authorize(c.User, ActionPublish, to))
	if err != nil {
		return 0, err
	}
	if err := b.topology.makeQueue(ctx, c.Queue); err != nil {
		return 0, err
	}
	cursor := replay.Cursor{Filter: c.Filter, Since: max(c.Since, 1), UpTo: b.ids.Next()}
	defer func() { b.histories.Close(cursor) }()
	for !cursor.Done && err == nil {
		page, damage := b.histories.Page(&cursor, pageBytes, b.visibleTo(&subscription.Compiled{Identity: &c.User}))
		var wanted []*Message
		for _, en := range page {
			if m := en.Message; (c.Until == 0 || m.Time < c.Until) && (selects == nil || selects(m)) {
				wanted = append(wanted, m)
			}
		}
		var n int
		n, err = b.copyInto(ctx, c.Queue, wanted)
		copied += int64(n)
		err = cmp.Or(err, damage, context.Cause(ctx))
		if err == nil && cursor.Overtaken {
			err = replay.GapError{Filter: c.Filter}
		}
	}
	b.log.Info("history copied", "filter", c.Filter, "queue", c.Queue, "user", c.User, "copied", copied)
	if err != nil {
		err = fmt.Errorf("replaying %.200q stopped after %d messages: %w", c.Filter, copied, err)
	}
	return copied, errors.Join(err, b.operator.SyncAll(ctx))
}

// copyInto commits as many of the messages as fit, and returns how many.
func (b *Broker) copyInto(ctx context.Context, queue string, messages []*Message) (copied int, err error) {
	if len(messages) == 0 {
		return 0, nil
	}
	tx := &Tx{mode: moving}
	for _, m := range messages {
		twin := m.Copy()
		twin.Retain, twin.Due, twin.Guarantee = false, 0, max(m.Guarantee, AtLeastOnce)
		tx.Enqueue(queue, twin)
	}
	switch err := b.Commit(ctx, tx); {
	case err == nil:
		return len(messages), nil
	case !errors.Is(err, ErrFull):
		return 0, err
	case len(messages) == 1:
		return 0, fmt.Errorf("there is no room for the message of %s: %w", messages[0].Time.Time().UTC().Format(time.RFC3339Nano), err)
	}
	for half := range slices.Chunk(messages, (len(messages)+1)/2) {
		n, err := b.copyInto(ctx, queue, half)
		copied += n
		if err != nil {
			return copied, err
		}
	}
	return copied, nil
}
