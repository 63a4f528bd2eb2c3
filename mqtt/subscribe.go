package mqtt

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"

	"bridge/core"
	"bridge/mapping"
	"bridge/mqtt/internal/codec"
)

const sincePrefix = "$since/"

// replays holds what each value of Retain Handling asks for.
var replays = [...]core.Replay{core.ReplayAlways, core.ReplayIfNew, core.NoReplay}

// A share is a subscription whose messages wait in a queue that others may
// consume too: a shared group's backlog, or a named queue.
type share struct {
	conn     *conn
	filter   codec.Filter
	consumer *core.Consumer
}

func (s *share) inGroup() bool { return strings.HasPrefix(s.filter.Text, codec.SharePrefix) }

func isShare(filter string) bool {
	return strings.HasPrefix(filter, codec.SharePrefix) || mapping.ParsePath(filter).Queue
}

func (c *conn) onSubscribe(body []byte) error {
	id, filters, err := codec.ParseSubscribe(body, c.peer.Version)
	if err == nil {
		c.client.HoldDeliveries(func() { err = c.subscribeAll(id, filters) })
	}
	return err
}

func (c *conn) subscribeAll(id uint16, filters []codec.Filter) error {
	var why string
	var figures []codec.Filter
	codes := make([]byte, len(filters))
	for i, f := range filters {
		existed, err := c.subscribe(f)
		if errors.Is(err, core.ErrUnavailable) || errors.Is(err, core.ErrStopping) || errors.Is(err, errTakenOver) {
			return err // it is not refused, and may even hold
		}
		if err != nil {
			if why == "" {
				c.server.log.Info("subscription refused", "client", c.clientID(), "reason", err)
			}
			codes[i], why = subackCode(err), cmp.Or(why, explain(err))
			continue
		}
		codes[i] = f.Options.QoS()
		replay := replays[f.Options.RetainHandling()]
		if strings.HasPrefix(f.Text, sysRoot) && (replay == core.ReplayAlways || replay == core.ReplayIfNew && !existed) {
			figures = append(figures, f)
		}
	}
	if err := c.answerSubscription(c.peer.Suback(id, codes, why)); err != nil {
		return err
	}
	c.server.sys.replay(c, figures)
	return nil
}

func (c *conn) answerSubscription(frame []byte) error {
	if len(frame) > c.peer.MaxPacket {
		return fmt.Errorf("%w: the answer to so many filters does not fit the client's Maximum Packet Size", packets.ErrPacketTooLarge)
	}
	c.answerOnceStored(frame)
	return nil
}

// answerOnceStored sends frame when the session's state is on disk. It does not
// wait for blocked publishes, which may be waiting for this very client to consume.
func (c *conn) answerOnceStored(frame []byte) {
	var wait core.ReplyWait
	if c.backlog != nil {
		wait = core.OnceStored
	}
	c.client.Reply(frame, wait)
}

func (c *conn) subscribe(f codec.Filter) (existed bool, err error) {
	if isShare(f.Text) {
		err = c.openShare(f)
		if c.shares[f.Text] == nil {
			c.server.groups.leave(f.Text, c.clientID())
		} else if err == nil && c.backlog != nil {
			saveShare(c.backlog, f)
		}
		return false, err
	}
	if c.topics == nil {
		if c.topics, err = c.client.Listen(core.ConsumerOptions{Encoder: c, Guarantee: core.ExactlyOnce}); err != nil {
			return false, err
		}
	}
	s := core.Subscription{
		Filter: f.Text, Guarantee: core.Guarantee(f.Options.QoS()), Tag: f.ID,
		KeepRetain: c.bridge || f.Options&codec.RetainAsPublished != 0,
	}
	if err := readSince(&s); err != nil {
		return false, err
	}
	if c.bridge || f.Options&codec.NoLocal != 0 {
		s.SkipOrigin = c.name
	}
	existed, err = c.topics.Subscribe(s, replays[f.Options.RetainHandling()])
	if f.ID != 0 || c.out.identifiers.used() {
		c.out.identifiers.changed()
	}
	return existed, err
}

// readSince takes the time out of a filter $since/TIME/FILTER. The client goes on knowing the subscription by all of it.
func readSince(s *core.Subscription) (err error) {
	rest, ok := strings.CutPrefix(s.Filter, sincePrefix)
	if !ok {
		return nil
	}
	text, filter, _ := strings.Cut(rest, "/")
	if filter == "" || isShare(filter) || strings.HasPrefix(filter, sincePrefix) {
		return fmt.Errorf("%w filter %.80q: write %sTIME/FILTER, with a filter of topics", core.ErrInvalid, s.Filter, sincePrefix)
	}
	s.Key, s.Filter = s.Filter, filter
	s.Since, err = mapping.ParseTime("time", text)
	return err
}

// openShare starts to consume, in place of any share with the same filter.
func (c *conn) openShare(f codec.Filter) (err error) {
	old := c.shares[f.Text]
	if old != nil && old.filter == f {
		return nil
	}
	s := &share{conn: c, filter: f}
	options := core.ConsumerOptions{Encoder: s, Guarantee: core.Guarantee(f.Options.QoS())}
	if f.Options&codec.NoLocal != 0 {
		options.SkipOrigin = c.name
	}
	if s.inGroup() {
		s.consumer, err = c.server.groups.join(c, f, options)
	} else {
		s.consumer, err = c.client.Consume(mapping.ParsePath(f.Text).Name, options)
	}
	switch {
	case err != nil:
		return err
	case old != nil:
		old.consumer.Stop()
	case c.shares == nil:
		c.shares = make(map[string]*share)
	}
	c.shares[f.Text] = s
	return nil
}

func (c *conn) onUnsubscribe(body []byte) error {
	id, filters, err := codec.ParseUnsubscribe(body, c.peer.Version)
	if err != nil {
		return err
	}
	c.client.Wait() // Stopping a share must not overtake a publish either.
	codes := make([]byte, len(filters))
	for i, filter := range filters {
		if !c.unsubscribe(filter) {
			codes[i] = packets.CodeNoSubscriptionExisted.Code
		}
	}
	return c.answerSubscription(c.peer.Unsuback(id, codes))
}

func (c *conn) unsubscribe(filter string) (existed bool) {
	if s := c.shares[filter]; s != nil {
		s.consumer.Stop()
		c.forgetShare(filter)
		return true
	}
	existed = c.topics != nil && c.topics.Unsubscribe(filter)
	if c.out.identifiers.used() {
		c.out.identifiers.changed()
	}
	return existed
}

func (c *conn) forgetShare(filter string) {
	delete(c.shares, filter)
	if c.backlog != nil {
		c.backlog.Table().Delete(sharePrefix + filter)
	}
	c.server.groups.leave(filter, c.clientID())
}

func (c *conn) stopConsumers() {
	if c.topics != nil {
		c.topics.Stop()
	}
	for _, s := range c.shares {
		s.consumer.Stop()
	}
}

func (c *conn) leaveGroups() {
	for filter := range c.shares {
		c.server.groups.leave(filter, c.clientID())
	}
}
