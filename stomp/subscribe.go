package stomp

import (
	"cmp"
	"fmt"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"bridge/core"
	"bridge/internal/stompframe"
	"bridge/mapping"
)

const defaultPrefetch = 1000

// A request is a SUBSCRIBE, read.
type request struct {
	*subscription
	frame     *stompframe.Frame
	from      []core.Address
	selector  string
	since     core.Instant
	exclusive bool
	noLocal   bool
}

func (c *connection) subscribe(f *stompframe.Frame) error {
	r, err := c.readRequest(f)
	if err != nil {
		return err
	}
	c.client.Wait() // Browsing and declaring must not overtake a SEND either.
	if isSet(f, "browser") {
		return c.browse(r)
	}
	if err := c.prepare(r); err != nil {
		return err
	}
	// Clients that wait for the receipt take the next frame for it.
	c.client.HoldDeliveries(func() {
		if err = c.open(r); err != nil {
			r.end() // before any part of it has delivered
			return
		}
		c.confirm(f)
	})
	return err
}

func (c *connection) readRequest(f *stompframe.Frame) (*request, error) {
	destination, err := required(f, "destination")
	if err != nil {
		return nil, err
	}
	id := f.Get("id")
	if id != "" {
		err = checkName("subscription id", id)
	} else if c.version > stompframe.V10 {
		err = fmt.Errorf("%w SUBSCRIBE: the id header is missing", core.ErrInvalid)
	}
	if err != nil {
		return nil, err
	}
	mode, err := parseAckMode(f.Get("ack"))
	if err != nil {
		return nil, err
	}
	if err := readConsumerOptions(f, string(destination)); err != nil {
		return nil, err
	}
	if _, ok := f.Lookup("x-stream-offset"); ok || f.Get("x-queue-type") == "stream" {
		return nil, fmt.Errorf("%w SUBSCRIBE: there are no streams, and a queue's consumer would take the messages from other readers; use browser:true", core.ErrInvalid)
	}
	r := &request{
		frame: f, selector: f.Get("selector"),
		exclusive: isSet(f, "activemq.exclusive") || isSet(f, "exclusive"), noLocal: isSet(f, "activemq.noLocal"),
	}
	prefetch, err := readPrefetch(f, mode)
	if err != nil {
		return nil, err
	}
	if r.from, err = c.sourcesOf(string(destination)); err != nil {
		return nil, err
	}
	if err := c.readSince(r); err != nil {
		return nil, err
	}
	c.claimTemporaries(r.from)
	if r.subscription, err = c.newSubscription(id, string(destination), mode); err != nil {
		return nil, err
	}
	r.prefetch, r.rabbitMQ = prefetch, f.Get("prefetch-count") != "" && f.Get("activemq.prefetchSize") == ""
	return r, nil
}

// readSince reads where in the topics' history the subscription begins.
func (c *connection) readSince(r *request) (err error) {
	if _, ok := r.frame.Lookup("since"); !ok {
		return nil
	}
	_, bound := c.readBoundQueue(r.frame)
	if bound || slices.ContainsFunc(r.from, func(a core.Address) bool { return a.Queue }) {
		return fmt.Errorf("%w header since: only topics have a history; bridge replay copies it into a queue", core.ErrInvalid)
	}
	r.since, err = mapping.ParseTime("header since", r.frame.Get("since"))
	return err
}

// sourcesOf returns none for an exchange, whose keys need not be filters.
func (c *connection) sourcesOf(destination string) ([]core.Address, error) {
	if _, _, ok := c.exchangeOf(destination); ok && !strings.Contains(destination, ",") {
		return nil, nil
	}
	return c.resolve(nil, destination, parseSource)
}

// consumerOptions are those of JMS that decide what a consumer gets, with the headers that say the same.
var consumerOptions = map[string]string{
	"consumer.selector": "selector", "consumer.exclusive": "activemq.exclusive", "consumer.prefetchSize": "activemq.prefetchSize",
}

// readConsumerOptions turns the options after a queue's name into headers. They come last, so the frame's own win.
func readConsumerOptions(f *stompframe.Frame, destination string) error {
	start := strings.Index(destination, "?consumer.")
	if start < 0 || !strings.HasPrefix(destination, "/queue/") {
		return nil
	}
	options, err := url.ParseQuery(destination[start+1:])
	if err != nil {
		return fmt.Errorf("%w options in the destination: %w", core.ErrInvalid, err)
	}
	for option, header := range consumerOptions {
		if options.Has(option) {
			f.Headers = append(f.Headers, stompframe.Header{Name: []byte(header), Value: []byte(options.Get(option))})
		}
	}
	return nil
}

func readPrefetch(f *stompframe.Frame, mode ackMode) (int, error) {
	for _, name := range []string{"activemq.prefetchSize", "prefetch-count"} {
		text, ok := f.Lookup(name)
		if !ok {
			continue
		}
		n, ok := stompframe.ParseNumber(text)
		switch {
		case !ok:
			return 0, fmt.Errorf("%w header %s: %.40q is not a whole number from 0 up", core.ErrInvalid, name, text)
		case n == 0 && name == "activemq.prefetchSize":
			n = 1 // ActiveMQ's 0 is the smallest, and RabbitMQ's is no limit
		}
		if mode != ackAuto {
			return int(min(n, math.MaxInt32/2)), nil
		}
	}
	if mode == ackAuto {
		return 0, nil
	}
	return defaultPrefetch, nil
}

func (c *connection) newSubscription(id, destination string, mode ackMode) (*subscription, error) {
	if c.subscriptions[id] != nil {
		return nil, fmt.Errorf("%w SUBSCRIBE: id %.80q is in use on this connection", core.ErrInvalid, id)
	}
	if err := c.roomFor(len(c.subscriptions)); err != nil {
		return nil, err
	}
	key := id
	if id == "" {
		c.unnamed++
		key = "\x00" + strconv.Itoa(c.unnamed) // no header holds a NUL
	}
	if c.subscriptions == nil {
		c.subscriptions = map[string]*subscription{}
	}
	s := &subscription{connection: c, id: id, destination: destination, mode: mode}
	s.hold()
	c.subscriptions[key] = s
	return s, nil
}

func (c *connection) roomFor(held int) error {
	if limit := c.server.broker.Limits().Subscriptions; limit > 0 && int64(held) >= limit {
		return fmt.Errorf("%w: limits.subscriptions is %d", core.ErrFull, limit)
	}
	return nil
}

// prepare does what must come before the first delivery, and may wait for the disk.
func (c *connection) prepare(r *request) error {
	if r.noLocal && c.origin == "" {
		c.origin = "stomp:" + c.session
	}
	if queue, ok := c.readBoundQueue(r.frame); ok && len(r.from) > 0 {
		// What the queue is bound to flows into it, as if the client had sent it there.
		if err := c.server.broker.Authorize(c.user, core.ActionPublish, queue); err != nil {
			return err
		}
		return c.declare(r.frame, queue)
	}
	return c.declare(r.frame, r.from...)
}

func (c *connection) open(r *request) error {
	if exchange, key, ok := c.exchangeOf(r.destination); ok {
		return c.bind(r, exchange, key)
	}
	var filters []string
	for _, from := range r.from {
		var err error
		switch {
		case from.Queue:
			err = c.consume(r, from.Name, c.feedOf(from)...)
		case c.isExchange(from):
			err = errCompositeExchange
		case c.aliasOf(from) != "":
			err = c.listen(r, c.aliasOf(from), from.Name)
		default:
			filters = append(filters, from.Name)
		}
		if err != nil {
			return err
		}
	}
	if len(filters) == 0 {
		return nil
	}
	if queue, ok := c.readBoundQueue(r.frame); ok {
		return c.consume(r, queue.Name, filters...)
	}
	if name, ok := readDurableName(r.frame); ok {
		return c.resume(r, name, filters)
	}
	if name := r.frame.Get("x-queue-name"); name != "" {
		return c.share(r, name, filters)
	}
	return c.listen(r, "", filters...)
}

// consume takes from a named queue, which from now on gets what matches filters too.
func (c *connection) consume(r *request, queue string, filters ...string) error {
	o := r.consumerOptions(c.aliasOf(core.QueueAddress(queue)))
	o.Selector = r.selector
	consumer, err := c.client.Consume(queue, o)
	if err != nil {
		return err
	}
	r.consumers = append(r.consumers, consumer)
	for _, filter := range filters {
		_, err := consumer.Subscribe(core.Subscription{Filter: filter, Guarantee: core.AtLeastOnce}, core.NoReplay)
		// Only binding takes a permission on the topic. Workers need none once somebody has done it.
		bound := slices.ContainsFunc(consumer.Subscriptions(), func(s core.Subscription) bool { return s.Filter == filter })
		if !bound {
			return err
		}
	}
	return nil
}

func (c *connection) listen(r *request, alias string, filters ...string) error {
	consumer, err := c.client.Listen(r.consumerOptions(alias))
	if err != nil {
		return err
	}
	return r.follow(consumer, filters)
}

func (r *request) follow(consumer *core.Consumer, filters []string) error {
	r.consumers = append(r.consumers, consumer)
	s := core.Subscription{Selector: r.selector, Guarantee: core.AtLeastOnce, Since: r.since}
	if r.noLocal {
		// Such a client is often a link, which must pass the retain flag on.
		s.SkipOrigin, s.KeepRetain = r.connection.origin, true
	}
	var all []core.Subscription
	for _, s.Filter = range filters {
		all = append(all, s)
	}
	if r.since != 0 { // those that are new begin together, so that they come in one order
		if err := consumer.SubscribeSince(all); err != nil {
			return err
		}
	}
	batch := r.connection.client.NewSubscriptionBatch()
	for _, s := range all {
		if _, err := batch.Add(consumer, s, core.ReplayIfNew); err != nil {
			return cmp.Or(batch.Finish(), err)
		}
	}
	return batch.Finish()
}

func (r *request) consumerOptions(alias string) core.ConsumerOptions {
	o := core.ConsumerOptions{Encoder: &encoder{subscription: r.subscription, alias: alias}, Prefetch: r.prefetch, Exclusive: r.exclusive}
	if r.mode != ackAuto {
		o.Guarantee, o.AckAll = core.AtLeastOnce, true
	}
	return o
}

// parseSource lets a virtual topic's queue hold wildcards, and leaves out the
// options that JMS consumers append to a queue's name.
func parseSource(destination string) (core.Address, error) {
	if strings.HasPrefix(destination, "/queue/") {
		destination, _, _ = strings.Cut(destination, "?consumer.")
	}
	if queue, err := mapping.ParseDestination(destination); err == nil && queue.Queue && virtualTopic(queue.Name) != nil {
		return queue, nil
	}
	return mapping.ParseDestinationFilter(exchangeAsTopic(destination, true))
}

// feedOf is virtualTopic for the core's names.
func (c *connection) feedOf(queue core.Address) (filters []string) {
	for _, filter := range virtualTopic(c.leave(queue).Name) {
		filters = append(filters, c.enter(core.TopicAddress(filter)).Name)
	}
	return filters
}

// virtualTopic returns the filter that feeds a queue named Consumer.GROUP.VirtualTopic.NAME, or none.
func virtualTopic(queue string) []string {
	rest, isConsumer := strings.CutPrefix(queue, "Consumer.")
	_, topic, _ := strings.Cut(rest, ".")
	if !isConsumer || !strings.HasPrefix(topic, "VirtualTopic.") {
		return nil
	}
	filter, err := mapping.ParseDestinationFilter("/topic/" + topic)
	if err != nil {
		return nil
	}
	return []string{filter.Name}
}
