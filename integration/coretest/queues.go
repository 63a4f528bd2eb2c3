package coretest

import (
	"errors"
	"io"
	"slices"
	"testing"

	"bridge/core"
)

// Publish publishes persistent messages. Each has its body in the header "body" too, for selectors.
func Publish(t testing.TB, b *core.Broker, to core.Address, bodies ...string) {
	t.Helper()
	for _, body := range bodies {
		m := core.NewMessage(to, []byte(body))
		m.Guarantee, m.Retain = core.AtLeastOnce, !to.Queue
		m.Headers = []core.Header{{Name: "body", Value: body}}
		check(t, b.Publish(t.Context(), core.ClientInfo{Trusted: true}, m))
	}
}

// Reject publishes messages to an empty queue and rejects them. It returns once their letters have arrived.
func Reject(t testing.TB, b *core.Broker, queue string, bodies ...string) {
	t.Helper()
	c, err := b.Connect(core.ClientInfo{Trusted: true}, io.Discard, func(error) {})
	check(t, err)
	deliveries := make(collector, len(bodies))
	_, err = c.Consume(queue, core.ConsumerOptions{Encoder: deliveries, Guarantee: core.AtLeastOnce, AckAll: true})
	check(t, err)
	Publish(t, b, core.QueueAddress(queue), bodies...)
	for range bodies {
		c.Reject(<-deliveries)
	}
	c.Flush()
	check(t, c.Sync(t.Context()))
	c.Close(nil)
	check(t, b.Operator().SyncAll(t.Context()))
}

type collector chan *core.Delivery

func (c collector) Encode(_ *core.Buffer, d *core.Delivery) error {
	c <- d
	return nil
}

// Holds fails the test unless just these bodies wait in a queue. One that does not exist is empty.
func Holds(t testing.TB, b *core.Broker, queue string, want ...string) {
	t.Helper()
	var got []string
	for m, err := range b.Operator().Browse(t.Context(), queue, 0) {
		if errors.Is(err, core.ErrNotFound) {
			break
		}
		check(t, err)
		got = append(got, string(m.Body))
	}
	if !slices.Equal(got, want) {
		t.Errorf("%s holds %q, want %q", queue, got, want)
	}
}

// Forbid is the core.Permissions under which anybody may do anything, except one action on one address.
type Forbid struct {
	Action core.Action
	On     core.Address
}

// Allows implements core.Permissions.
func (f Forbid) Allows(_ core.Identity, a core.Action, on core.Address) bool {
	return f != Forbid{a, on}
}

// Admits implements core.Permissions.
func (Forbid) Admits(core.Identity) bool { return true }

// Limits implements core.Permissions.
func (Forbid) Limits(core.Identity) core.UserLimits { return core.UserLimits{} }

// Gone implements core.Permissions.
func (Forbid) Gone(core.Identity) bool { return false }

// Configure replaces b's settings, and keeps the default limits.
func Configure(t testing.TB, b *core.Broker, s core.Settings) {
	t.Helper()
	s.Limits = core.DefaultLimits()
	check(t, b.Configure(s))
}
