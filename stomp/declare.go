package stomp

import (
	"context"
	"fmt"
	"math"
	"reflect"
	"strings"
	"time"

	"bridge/core"
	"bridge/internal/stompframe"
	"bridge/mapping"
)

// declare applies RabbitMQ's queue arguments, if f has any, to the queues among
// addresses. Changing a queue's rule takes the permission to manage it.
func (c *connection) declare(f *stompframe.Frame, addresses ...core.Address) error {
	if !hasArguments(f) {
		return nil
	}
	broker := c.server.broker
	for _, address := range addresses {
		if !address.Queue || c.aliasOf(address) != "" {
			continue
		}
		if err := c.amend(f, address); err != nil {
			return err
		}
		declared, _ := broker.Declared(address)
		rule, err := c.withArguments(declared, f)
		if err != nil {
			return err
		}
		if reflect.DeepEqual(rule, declared) {
			continue
		}
		if err := c.authorizeRule(address, rule); err != nil {
			return err
		}
		c.reader.Yield()
		if err := broker.Operator().Declare(context.Background(), address, rule); err != nil {
			return err
		}
	}
	return nil
}

// amend gives a named queue the lifetime and the dead-letter exchange that f asks for.
func (c *connection) amend(f *stompframe.Frame, queue core.Address) (err error) {
	terms := core.QueueTerms{Name: queue.Name, AutoDelete: isSet(f, "auto-delete")}
	durable, said := flag(f, "durable")
	transient := said && !durable
	// By itself, exclusive asks for an exclusive consumer, whose queue must not end with it.
	terms.Exclusive = isSet(f, "exclusive") && (terms.AutoDelete || transient)
	terms.Durable = !transient && !terms.Exclusive
	arguments := make(map[string]any)
	if text, ok := f.Lookup("x-expires"); ok {
		arguments["x-expires"], _ = stompframe.ParseNumber(text)
	}
	if exchange := f.Get("x-dead-letter-exchange"); exchange != "" {
		arguments["x-dead-letter-exchange"] = exchange
		if key, ok := f.Lookup("x-dead-letter-routing-key"); ok {
			arguments["x-dead-letter-routing-key"] = string(key)
		}
	}
	if len(arguments) == 0 && !terms.AutoDelete && !terms.Exclusive || strings.HasPrefix(queue.Name, backlogPrefix) {
		return nil
	}
	if terms.Rule, err = c.withArguments(core.Rule{}, f); err != nil {
		return err
	}
	if err := mapping.ApplyQueueArguments(&terms, arguments); err != nil {
		return err
	}
	return c.client.Declarer().AmendQueue(terms)
}

func (c *connection) authorizeRule(queue core.Address, rule core.Rule) error {
	err := c.server.broker.Authorize(c.user, core.ActionManage, queue)
	if err == nil && rule.DeadStore != nil && !rule.DeadStore.IsZero() {
		err = c.server.broker.Authorize(c.user, core.ActionPublish, *rule.DeadStore)
	}
	return err
}

func hasArguments(f *stompframe.Frame) bool {
	for _, h := range f.Headers {
		switch string(h.Name) {
		case "x-message-ttl", "x-max-length", "x-max-length-bytes", "x-overflow", "x-dead-letter-routing-key", "x-single-active-consumer",
			"x-expires", "x-dead-letter-exchange", "auto-delete", "exclusive":
			return true
		}
	}
	return false
}

func (c *connection) withArguments(rule core.Rule, f *stompframe.Frame) (_ core.Rule, err error) {
	number := func(name string) *int64 {
		text, present := f.Lookup(name)
		n, _ := stompframe.ParseNumber(text)
		if present && n == 0 {
			err = fmt.Errorf("%w header %s: %.40q is not a whole number from 1 up", core.ErrInvalid, name, text)
		}
		if n == 0 {
			return nil
		}
		return &n
	}
	if n := number("x-message-ttl"); n != nil {
		rule.TTL = new(time.Duration(min(*n, math.MaxInt64/int64(time.Millisecond))) * time.Millisecond)
	}
	if n := number("x-max-length"); n != nil {
		rule.MaxMessages, rule.WhenFull = n, new(core.DropOldest)
	}
	if n := number("x-max-length-bytes"); n != nil {
		rule.MaxBytes, rule.WhenFull = n, new(core.DropOldest)
	}
	switch overflow := f.Get("x-overflow"); overflow {
	case "":
	case "drop-head":
		rule.WhenFull = new(core.DropOldest)
	case "reject-publish", "reject-publish-dlx":
		rule.WhenFull = new(core.Reject)
	default:
		err = fmt.Errorf("%w header x-overflow %.40q: write drop-head or reject-publish", core.ErrInvalid, overflow)
	}
	// The default exchange's routing keys are the names of queues.
	if queue := f.Get("x-dead-letter-routing-key"); queue != "" && f.Get("x-dead-letter-exchange") == "" {
		rule.DeadStore = new(c.enter(core.QueueAddress(queue)))
	}
	if isSet(f, "x-single-active-consumer") {
		rule.Router = new(core.Exclusive)
	}
	return rule, err
}
