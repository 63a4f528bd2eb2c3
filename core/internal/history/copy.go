package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"bridge/core/internal/fault"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
	"bridge/core/internal/replay"
	"bridge/core/internal/subscription"
	"bridge/core/operator"
)

// Copy gives commit copies of the messages that c asks for and selects, which may be nil, accepts. It returns how many
// were taken. commit takes all or none. Copy stops at the first message for which it has no room, and at a gap.
func (r *Reader) Copy(ctx context.Context, c operator.HistoryCopy, selects policy.Selector, commit func([]*message.Message) error) (copied int64, err error) {
	cursor := replay.Cursor{Filter: c.Filter, Since: max(c.Since, 1), UpTo: r.IDs.Next()}
	defer func() { r.Close(cursor) }()
	for !cursor.Done && err == nil {
		page, damage := r.page(&cursor, PageBytes, r.visibleTo(&subscription.Compiled{Identity: &c.User}))
		var wanted []*message.Message
		for _, en := range page {
			if m := en.Message; (c.Until == 0 || m.Time < c.Until) && (selects == nil || selects(m)) {
				wanted = append(wanted, m)
			}
		}
		var n int
		n, err = commitAsManyAsFit(wanted, commit)
		copied += int64(n)
		err = cmp.Or(err, damage, context.Cause(ctx))
		if err == nil && cursor.Overtaken {
			err = replay.GapError{Filter: c.Filter}
		}
	}
	r.Log.Info("history copied", "filter", c.Filter, "queue", c.Queue, "user", c.User, "copied", copied)
	if err != nil {
		err = fmt.Errorf("replaying %.200q stopped after %d messages: %w", c.Filter, copied, err)
	}
	return copied, err
}

func commitAsManyAsFit(messages []*message.Message, commit func([]*message.Message) error) (copied int, err error) {
	if len(messages) == 0 {
		return 0, nil
	}
	twins := make([]*message.Message, len(messages))
	for i, m := range messages {
		twins[i] = m.Copy()
		twins[i].Retain, twins[i].Due, twins[i].Guarantee = false, 0, max(m.Guarantee, message.AtLeastOnce)
	}
	switch err := commit(twins); {
	case err == nil:
		return len(messages), nil
	case !errors.Is(err, fault.ErrFull):
		return 0, err
	case len(messages) == 1:
		return 0, fmt.Errorf("there is no room for the message of %s: %w", messages[0].Time.Time().UTC().Format(time.RFC3339Nano), err)
	}
	for half := range slices.Chunk(messages, (len(messages)+1)/2) {
		n, err := commitAsManyAsFit(half, commit)
		copied += n
		if err != nil {
			return copied, err
		}
	}
	return copied, nil
}
