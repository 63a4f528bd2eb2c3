package core

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"bridge/core/internal/exchange"
	"bridge/core/internal/fault"
	"bridge/core/internal/policy"
	"bridge/core/internal/smallmap"
)

// A Subscription asks for the messages on the topics that match a filter.
// A durable queue stores its subscriptions under these JSON names.
type Subscription struct {
	Key        string    `json:"key"` // tells a subscriber's subscriptions apart; the default is Filter
	Filter     string    `json:"filter"`
	Pattern    string    `json:"pattern,omitempty"` // narrows Filter: it is one too, but may have # in any place
	Selector   string    `json:"selector,omitempty"`
	Guarantee  Guarantee `json:"guarantee,omitempty"`   // the most that it wants
	SkipOrigin string    `json:"skip_origin,omitempty"` // leaves out messages with this Origin
	KeepRetain bool      `json:"keep_retain,omitempty"` // a live message keeps its retain flag
	Tag        uint32    `json:"tag,omitempty"`         // the adapter's own
	Data       string    `json:"data,omitempty"`        // likewise
	OnlyRaise  bool      `json:"-"`                     // if it replaces one with a higher Guarantee, it takes that
	NoWait     bool      `json:"-"`                     // Subscribe, with NoReplay, returns before the other partitions know of it

	// Since makes a new subscription begin with its topics' history from that time on, in
	// publishing order, in place of the retained messages. It goes on live with no gap and no repeat.
	// If a full history moves past it, its consumers are evicted with an ErrSlow that says so.
	Since Instant `json:"-"`
}

// A Replay says when a subscription gets the retained messages that it matches.
type Replay uint8

// The choices of Replay.
const (
	NoReplay Replay = iota
	ReplayIfNew
	ReplayAlways
)

type subscription struct {
	Subscription
	*Identity      // whose permissions decide what it sees
	Trusted   bool `json:"trusted,omitempty"`

	selector Selector
	owner    *subscriber
	position int // among those with the same filter
}

func (s *subscription) selects(m *Message) bool {
	return (s.SkipOrigin == "" || s.SkipOrigin != m.Origin) && (s.selector == nil || s.selector(m))
}

// covers reports whether s is for a topic that matches its filter.
func (s *subscription) covers(topic string) bool {
	return s.Pattern == "" || exchange.MatchPattern(s.Pattern, topic)
}

// A subscriber is a set of subscriptions with one destination: a queue, or
// else a consumer's send queue. topicIndex.mu guards it.
type subscriber struct {
	id       uint64
	queue    *Queue
	consumer *Consumer                           // nil for a queue's own subscriptions
	subs     smallmap.Map[string, *subscription] // by key
	passive  bool
	closed   bool
}

func (s *subscriber) queueID() uint64 {
	if s.queue == nil {
		return 0
	}
	return s.queue.id
}

// replayQueue returns the queue through which its retained messages go, if it has one yet.
func (s *subscriber) replayQueue() *Queue {
	if s.consumer != nil {
		return s.consumer.currentQueue()
	}
	return s.queue
}

func (s *subscriber) durable() bool { return s.queue != nil && s.queue.durable }

// Subscribe adds a subscription to the queue, or replaces the one with its key.
// It stays until it is removed or the queue is deleted.
func (q *Queue) Subscribe(by *Client, s Subscription, r Replay) (existed bool, err error) {
	by.Wait()
	return by.subscribe(&q.subscriber, s, r)
}

// Unsubscribe removes the subscription with that key and reports whether there was one.
func (q *Queue) Unsubscribe(by *Client, key string) bool {
	by.Wait()
	return by.unsubscribe(&q.subscriber, key)
}

// Subscriptions returns the queue's subscriptions in order of key.
func (q *Queue) Subscriptions() []Subscription { return q.broker.topics.list(&q.subscriber) }

func (c *Client) subscribe(owner *subscriber, want Subscription, when Replay) (existed bool, err error) {
	s, err := c.compile(want)
	if err != nil {
		return false, err
	}
	s.owner = owner
	return c.enter(s, when)
}

// enter makes a subscription take effect in every partition, and starts its replay.
func (c *Client) enter(s *subscription, when Replay) (existed bool, err error) {
	batch := SubscriptionBatch{client: c}
	existed, err = batch.enter(s, when)
	return existed, cmp.Or(err, batch.Finish())
}

// registerWithReplay returns the replay that it has begun, if s is owed one.
func (c *Client) registerWithReplay(s *subscription, when Replay, later *deferredWork) (r *replay, existed bool, err error) {
	b := c.broker
	if when == NoReplay || when == ReplayIfNew && b.topics.has(s.owner, s.Key) {
		existed, err = c.register(s, later)
		return nil, existed, err
	}
	// Under this lock no retained message is published, so each is either replayed or delivered live.
	if b.keepsTopics {
		b.retained.mu.RLock()
		defer b.retained.mu.RUnlock()
	} else {
		b.retained.mu.Lock()
		defer b.retained.mu.Unlock()
	}
	if !b.keepsTopics || b.retained.index.Any(s.Filter) {
		r = b.beginReplay(s, 0, later)
	}
	existed, err = c.register(s, later)
	switch {
	case r == nil:
	case err != nil:
		r.queue.mu.Lock()
		r.queue.cancelReplayLocked(s.Key, later)
		r.queue.dispatchLocked(later)
		r.queue.mu.Unlock()
		return nil, false, err
	case !b.keepsTopics:
		r.live = b.retained.beginWatchLocked()
	}
	return r, existed, err
}

func (x *topicIndex) has(owner *subscriber, key string) bool {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return owner.subs.Get(key) != nil
}

func (x *topicIndex) hasAny(owner *subscriber) bool {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return owner.subs.Len() > 0
}

func (c *Client) compile(s Subscription) (*subscription, error) {
	if err := CheckFilter(s.Filter); err != nil {
		return nil, err
	}
	if err := c.broker.Limits().CheckDepth(s.Filter); err != nil {
		return nil, err
	}
	if err := c.authorize(ActionSubscribe, TopicAddress(s.Filter)); err != nil {
		return nil, err
	}
	if TopicAddress(s.Filter).IsReplyAddress() && !strings.HasPrefix(s.Filter, c.replyPrefix()) {
		return nil, fmt.Errorf("%w: temporary topic %.80q belongs to another connection", ErrDenied, s.Filter)
	}
	s.Key = cmp.Or(s.Key, s.Filter)
	selector, err := c.broker.Selector(s.Selector)
	return &subscription{Subscription: s, Identity: &c.info.Identity, Trusted: c.info.Trusted, selector: selector}, err
}

// register enters s in the index.
func (c *Client) register(s *subscription, later *deferredWork) (existed bool, err error) {
	b, owner := c.broker, s.owner
	if owner.consumer == nil {
		s.Identity = new(s.Lasting()) // A queue's subscription must not keep the client in memory.
	}
	if k := owner.consumer; k != nil && k.needsAck(s.Guarantee) {
		k.spoolBuffer()
	}
	b.topics.mu.Lock()
	defer b.topics.mu.Unlock()
	count := int64(owner.subs.Len())
	if owner.consumer != nil {
		count = int64(c.listening)
	}
	switch limit := b.Limits().Subscriptions; {
	case owner.closed:
		return false, fmt.Errorf("subscribing to %.80q: its queue or consumer is %w", s.Filter, ErrNotFound)
	case owner.subs.Get(s.Key) == nil && policy.Exceeds(count+1, limit):
		return false, fault.LimitReached("limits.subscriptions", limit)
	}
	if old := owner.subs.Get(s.Key); old != nil && s.OnlyRaise {
		s.Guarantee = max(s.Guarantee, old.Guarantee)
	}
	existed = b.topics.addLocked(s)
	if !existed && owner.consumer != nil {
		c.listening++
	}
	if owner.durable() {
		later.await(b.store.Write(nil, stateRecord(subscriptionKey(owner.id, s.Key), s)))
	}
	return existed, nil
}

// reassign makes a user's permissions decide what all of a subscriber's subscriptions see.
func (b *Broker) reassign(owner *subscriber, user Identity) {
	b.topics.mu.Lock()
	defer b.topics.mu.Unlock()
	var outdated []*subscription
	for _, s := range owner.subs.All {
		if !s.Trusted && *s.Identity != user {
			outdated = append(outdated, s)
		}
	}
	for _, old := range outdated {
		s := *old // a copy, since publishers read the old one without the lock
		s.Identity = &user
		b.topics.addLocked(&s)
		if owner.durable() {
			b.store.Write(nil, stateRecord(subscriptionKey(owner.id, s.Key), &s))
		}
	}
}

func (c *Client) unsubscribe(owner *subscriber, key string) bool {
	b := c.broker
	if q := owner.replayQueue(); q != nil {
		q.cancelReplay(key)
	}
	b.topics.mu.Lock()
	defer b.topics.mu.Unlock()
	if !b.topics.removeLocked(owner, key) {
		return false
	}
	if owner.consumer != nil {
		c.listening--
	}
	if owner.durable() {
		c.await(b.store.Write(nil, State{Key: subscriptionKey(owner.id, key)}))
	}
	return true
}

// close removes all of a subscriber's subscriptions, for good, and returns their keys.
func (x *topicIndex) close(owner *subscriber) []string {
	x.mu.Lock()
	owner.closed = true
	keys := owner.subs.Keys()
	x.mu.Unlock()
	for some := range slices.Chunk(keys, workStep) {
		x.mu.Lock()
		for _, key := range some {
			if x.removeLocked(owner, key) && owner.consumer != nil {
				owner.consumer.client.listening--
			}
		}
		x.mu.Unlock()
	}
	x.cache.AddWeight(leaverWeight)
	return keys
}

func (x *topicIndex) list(owner *subscriber) []Subscription {
	x.mu.RLock()
	all := owner.subs.Snapshot()
	x.mu.RUnlock()
	var subs []Subscription
	for _, s := range all {
		subs = append(subs, s.Subscription)
	}
	return sortedByKey(subs)
}

// matching returns those of a subscriber's subscriptions that select m.
func (x *topicIndex) matching(owner *subscriber, m *Message) []Subscription {
	const fewEnoughToTryEach = 32
	if m.To.Queue {
		return nil
	}
	x.mu.RLock()
	defer x.mu.RUnlock()
	var subs []Subscription
	if owner.subs.Len() <= fewEnoughToTryEach {
		for _, s := range owner.subs.All {
			if MatchFilter(s.Filter, m.To.Name) && s.selects(m) {
				subs = append(subs, s.Subscription)
			}
		}
		return sortedByKey(subs)
	}
	x.filters.FiltersOf(m.To.Name, func(f filterEntry) {
		take := func(s *subscription) {
			if s.owner == owner && s.Filter == f.subs[0].Filter && s.selects(m) {
				subs = append(subs, s.Subscription)
			}
		}
		// Either may be long: a fleet shares a filter, and a gateway has many.
		if len(f.subs) <= owner.subs.Len() {
			for _, s := range f.subs {
				take(s)
			}
			return
		}
		for _, s := range owner.subs.All {
			take(s)
		}
	})
	return sortedByKey(subs)
}

// granted returns m's guarantee, but no more than the subscriptions that select it want, if any does.
func (x *topicIndex) granted(owner *subscriber, m *Message) Guarantee {
	subs := x.matching(owner, m)
	if len(subs) == 0 {
		return m.Guarantee
	}
	return min(m.Guarantee, slices.MaxFunc(subs, func(a, b Subscription) int { return cmp.Compare(a.Guarantee, b.Guarantee) }).Guarantee)
}

func sortedByKey(subs []Subscription) []Subscription {
	slices.SortFunc(subs, func(a, b Subscription) int { return cmp.Compare(a.Key, b.Key) })
	return subs
}

// Unbind ends all subscriptions of a named queue, if there is one. Its messages stay.
func (c *Client) Unbind(queue string) error {
	a := QueueAddress(queue)
	if err := cmp.Or(a.Check(), c.authorize(ActionPublish, a), c.authorize(ActionSubscribe, a)); err != nil {
		return err
	}
	return c.broker.topology.unbind(c.ctx, queue)
}

func (b *Broker) unbind(ctx context.Context, name string) error {
	if q := b.Queue(name); q != nil {
		c := b.ownClient(ctx, nil)
		defer c.cancel(nil)
		for _, s := range q.Subscriptions() {
			q.Unsubscribe(c, s.Key)
		}
		q.withLock(q.dispatchLocked) // it may be unused now
	}
	return b.Sync(ctx)
}
