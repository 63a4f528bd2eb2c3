package mqtt

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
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
	outcomes, err := c.subscribeEach(filters)
	if err != nil {
		return err
	}
	var why string
	var figures []codec.Filter
	codes := make([]byte, len(filters))
	for i, f := range filters {
		existed, err := outcomes[i].existed, outcomes[i].err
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

// A subscribed is what became of one filter.
type subscribed struct {
	existed bool
	err     error
}

// subscribeEach takes as many rounds between the nodes of a cluster for many filters as for one.
func (c *conn) subscribeEach(filters []codec.Filter) ([]subscribed, error) {
	outcomes := make([]subscribed, len(filters))
	var shares []codec.Filter
	var places []int
	c.subscribeSince(filters)
	batch := c.client.NewSubscriptionBatch()
	for i, f := range filters {
		if isShare(f.Text) {
			shares, places = append(shares, f), append(places, i)
		} else {
			outcomes[i].existed, outcomes[i].err = c.subscribe(batch, f)
		}
	}
	if err := batch.Finish(); err != nil {
		return nil, err
	}
	var refused []string
	for i, err := range c.openShares(shares) {
		f := shares[i]
		outcomes[places[i]].err = err
		if c.shares[f.Text] == nil {
			refused = append(refused, f.Text)
		} else if err == nil && c.backlog != nil {
			saveShare(c.backlog, f)
		}
	}
	c.server.groups.leave(c.clientID(), refused...)
	return outcomes, nil
}

func (c *conn) subscribe(batch *core.SubscriptionBatch, f codec.Filter) (existed bool, err error) {
	s, err := c.prepareSubscription(f)
	if err != nil {
		return false, err
	}
	existed, err = batch.Add(c.topics, s, replays[f.Options.RetainHandling()])
	c.out.noteSubscriptions(f.ID != 0)
	return existed, err
}

// subscribeSince begins a packet's replays together, so that they come in one order.
// It reports nothing: subscribe takes each filter again, and finds that it holds or why it is refused.
func (c *conn) subscribeSince(filters []codec.Filter) {
	var all []core.Subscription
	for _, f := range filters {
		if !strings.HasPrefix(f.Text, sincePrefix) {
			continue
		}
		if s, err := c.prepareSubscription(f); err == nil {
			all = append(all, s)
		}
	}
	if len(all) > 1 {
		_ = c.topics.SubscribeSince(all)
	}
}

// prepareSubscription returns what f asks for, and makes sure of the consumer that takes it.
func (c *conn) prepareSubscription(f codec.Filter) (s core.Subscription, err error) {
	if c.topics == nil {
		if c.topics, err = c.client.Listen(core.ConsumerOptions{Encoder: c, Guarantee: core.ExactlyOnce}); err != nil {
			return s, err
		}
	}
	s = core.Subscription{
		Filter: f.Text, Guarantee: core.Guarantee(f.Options.QoS()), Tag: f.ID,
		KeepRetain: c.bridge || f.Options&codec.RetainAsPublished != 0,
	}
	if c.bridge || f.Options&codec.NoLocal != 0 {
		s.SkipOrigin = c.name
	}
	err = readSince(&s)
	return s, err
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

// openShares starts to consume from each, in place of any share with the same filter, or returns why not.
func (c *conn) openShares(filters []codec.Filter) []error {
	opened, errs := make([]*share, len(filters)), make([]error, len(filters))
	last := make(map[string]int) // A filter that comes again replaces the earlier one, which so need not be opened.
	for i, f := range filters {
		last[f.Text] = i
	}
	c.server.broker.Overlap(len(filters), func(i int) {
		f := filters[i]
		if old := c.shares[f.Text]; last[f.Text] == i && (old == nil || old.filter != f) {
			opened[i], errs[i] = c.openShare(f)
		}
	})
	for i, f := range filters {
		errs[i] = errs[last[f.Text]]
		if opened[i] == nil || errs[i] != nil {
			continue
		}
		if old := c.shares[f.Text]; old != nil {
			old.consumer.Stop()
		} else if c.shares == nil {
			c.shares = make(map[string]*share)
		}
		c.shares[f.Text] = opened[i]
	}
	return errs
}

// openShare changes nothing in c, so that several can run at once.
func (c *conn) openShare(f codec.Filter) (s *share, err error) {
	s = &share{conn: c, filter: f}
	options := core.ConsumerOptions{Encoder: s, Guarantee: core.Guarantee(f.Options.QoS())}
	if f.Options&codec.NoLocal != 0 {
		options.SkipOrigin = c.name
	}
	if s.inGroup() {
		s.consumer, err = c.server.groups.join(c, f, options)
	} else {
		s.consumer, err = c.client.Consume(mapping.ParsePath(f.Text).Name, options)
	}
	return s, err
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
	c.server.groups.leave(c.clientID(), filters...)
	return c.answerSubscription(c.peer.Unsuback(id, codes))
}

func (c *conn) unsubscribe(filter string) (existed bool) {
	if s := c.shares[filter]; s != nil {
		s.consumer.Stop()
		c.forgetShare(filter)
		return true
	}
	existed = c.topics != nil && c.topics.Unsubscribe(filter)
	c.out.noteSubscriptions(false)
	return existed
}

// forgetShare leaves it to the caller to leave the group.
func (c *conn) forgetShare(filter string) {
	delete(c.shares, filter)
	if c.backlog != nil {
		c.backlog.Table().Delete(sharePrefix + filter)
	}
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
	c.server.groups.leave(c.clientID(), slices.Collect(maps.Keys(c.shares))...)
}
