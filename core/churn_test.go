package core_test

import (
	"fmt"
	"io"
	"strconv"
	"sync/atomic"
	"testing"

	"bridge/core"
)

// counting permissions count how often a topic's receivers are checked.
type counting struct {
	denying
	checks *atomic.Int64
}

func (c counting) Allows(_ core.Identity, action core.Action, on core.Address) bool {
	if action == core.ActionSubscribe && on == news {
		c.checks.Add(1)
	}
	return true
}

func TestSubscriptionsToOtherTopicsDoNotMakeAPublisherLookForItsReceiversAgain(t *testing.T) {
	permissions := counting{checks: new(atomic.Int64)}
	scenario(t, core.Settings{Permissions: permissions}, func(t *testing.T, r *rig) {
		reader, visitor := r.connect("ann"), r.connect("bob")
		reader.listen(core.ConsumerOptions{}, core.Subscription{Filter: "news/#"})
		for n := range 20 {
			k := visitor.listen(acking, core.Subscription{Filter: fmt.Sprint("+/", n)})
			r.publish(news, "while")
			k.Close()
			r.publish(news, "after")
			reader.expect("while", "after")
		}
		equal(t, "the number of checks", permissions.checks.Load(), 1)
	})
}

func TestAPublisherSeesEachChangeOfTheFiltersThatMatch(t *testing.T) {
	scenario(t, core.Settings{}, func(_ *testing.T, r *rig) {
		ann, bob := r.connect("ann"), r.connect("bob")
		first := ann.listen(core.ConsumerOptions{}, core.Subscription{Filter: "news/+"})
		r.publish(news, "1")
		first.Unsubscribe("news/+") // as many filters match as before
		second := bob.listen(core.ConsumerOptions{Guarantee: core.AtLeastOnce}, core.Subscription{Filter: "+/a"})
		r.publish(news, "2")
		ann.listen(core.ConsumerOptions{}, core.Subscription{Filter: "+/a"}) // the same filters match
		r.publish(news, "3")
		second.Unsubscribe("+/a")
		r.publish(news, "4")
		ann.expect("1", "3", "4")
		bob.expect("2", "3")
	})
}

// BenchmarkChurn has wildcard subscriptions come and go beside those that stay, with a message
// after each. Its round takes as many of both as there are subscriptions that stay.
func BenchmarkChurn(b *testing.B) {
	for _, n := range []int{10_000, 100_000} {
		b.Run(strconv.Itoa(n), func(b *testing.B) {
			l := newLoop(b, 1)
			filters, topics := make([]string, n), make([]core.Address, batchMessages)
			for i := range filters {
				filters[i] = fmt.Sprint("site/+/", i)
			}
			for i := range topics {
				topics[i] = core.TopicAddress(fmt.Sprint("site/a/", i))
			}
			l.subscribe(filters...)
			visitor, err := l.Connect(core.ClientInfo{}, io.Discard, nil)
			l.must(err)
			defer visitor.Close(nil)
			k, err := visitor.Listen(core.ConsumerOptions{Encoder: discarder{}})
			l.must(err)
			for b.Loop() {
				for next := 0; next < n; <-l.sink.batch {
					l.send(func() *core.Message {
						next++
						filter := filters[next%n] + "/state"
						_, err := k.Subscribe(core.Subscription{Filter: filter}, core.NoReplay)
						l.must(err)
						k.Unsubscribe(filter)
						return core.NewMessage(topics[next%batchMessages], l.body)
					})
				}
			}
		})
	}
}
