package purge_test

import (
	"errors"
	"testing"

	"bridge/core"
	"bridge/core/operator"
	"bridge/integration/coretest"
	"bridge/purge"
)

var orders = core.QueueAddress("orders")

// withOrders returns a broker in which two orders wait, and dead holds one order and one invoice.
func withOrders(t *testing.T) *core.Broker {
	b, _ := coretest.Open(t, t.TempDir())
	coretest.Reject(t, b, "orders", "bad order")
	coretest.Reject(t, b, "invoices", "bad invoice")
	coretest.Publish(t, b, orders, "first", "second")
	return b
}

func TestOptionsDecideWhatGoes(t *testing.T) {
	for name, c := range map[string]struct {
		options      purge.Options
		report       purge.Report
		orders, dead []string
	}{
		"the queue and its own letters": {report: purge.Report{Purged: 2, DeadPurged: 1}, dead: []string{"bad invoice"}},
		"only the queue with KeepDead": {
			options: purge.Options{KeepDead: true}, report: purge.Report{Purged: 2}, dead: []string{"bad order", "bad invoice"},
		},
		"no letter with a selector": {
			options: purge.Options{Selector: "body <> 'first'"}, report: purge.Report{Purged: 1},
			orders: []string{"first"}, dead: []string{"bad order", "bad invoice"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := withOrders(t)
			if report, err := purge.Queue(t.Context(), b, "orders", c.options); err != nil || report != c.report {
				t.Errorf("got %+v and %v, want %+v", report, err, c.report)
			}
			coretest.Holds(t, b, "orders", c.orders...)
			coretest.Holds(t, b, "dead", c.dead...)
		})
	}
}

func TestRefusedPurgeRemovesNothing(t *testing.T) {
	b := withOrders(t)
	refused := func(queue string, o purge.Options, want error) {
		t.Helper()
		if _, err := purge.Queue(t.Context(), b, queue, o); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
	refused("unknown", purge.Options{}, core.ErrNotFound)
	refused("orders", purge.Options{Selector: "body ="}, core.ErrInvalid)
	coretest.Configure(t, b, core.Settings{Permissions: coretest.Forbid{Action: core.ActionPurge, On: orders}})
	refused("orders", purge.Options{}, core.ErrDenied)
	coretest.Holds(t, b, "orders", "first", "second")
	coretest.Holds(t, b, "dead", "bad order", "bad invoice")
}

func TestPurgeReachesAQueueInAnotherPartition(t *testing.T) {
	pair := coretest.OpenPair(t)
	far := pair.FarQueue()
	coretest.Reject(t, pair.Broker, far, "bad")
	coretest.Publish(t, pair.Broker, core.QueueAddress(far), "waiting")
	report, err := purge.Queue(t.Context(), pair.Broker, far, purge.Options{})
	if want := (purge.Report{Purged: 1, DeadPurged: 1}); err != nil || report != want {
		t.Errorf("got %+v and %v, want %+v", report, err, want)
	}
	coretest.Holds(t, pair.Broker, far)
	coretest.Holds(t, pair.Broker, "dead")
}

func TestTopicPurgeSparesTheTopicsThatTheUserMayNotPurge(t *testing.T) {
	b, _ := coretest.Open(t, t.TempDir())
	secret := core.TopicAddress("site/secret")
	coretest.Publish(t, b, core.TopicAddress("site/open"), "open")
	coretest.Publish(t, b, secret, "secret")
	coretest.Configure(t, b, core.Settings{Permissions: coretest.Forbid{Action: core.ActionPurge, On: secret}})
	if purged, err := purge.Topic(t.Context(), b, "site/#", core.Identity{}, operator.Unbounded()); err != nil || purged != 1 {
		t.Errorf("purged %d with %v, want 1", purged, err)
	}
	var left string
	for m := range b.History().Retained("#") {
		left += m.To.Name
	}
	if left != secret.Name {
		t.Errorf("%q is still retained, want %q", left, secret.Name)
	}
}

func TestPurgeTakesNoMoreThanItsDryRunCounted(t *testing.T) {
	pair := coretest.OpenPair(t)
	b, far := pair.Broker, core.QueueAddress(pair.FarQueue())
	coretest.Reject(t, b, far.Name, "bad", "worse")
	coretest.Publish(t, b, far, "first", "second")
	q, err := b.Operator().Describe(t.Context(), far.Name)
	if err != nil {
		t.Fatal(err)
	}
	coretest.Publish(t, b, far, "later")
	o := purge.Options{UpTo: q.LastID, DeadLimit: new(int64(1))}
	for _, o.DryRun = range []bool{true, false} {
		if report, err := purge.Queue(t.Context(), b, far.Name, o); err != nil || report != (purge.Report{Purged: 2, DeadPurged: 1}) {
			t.Errorf("dry run %v: got %+v and %v", o.DryRun, report, err)
		}
	}
	if report, err := purge.Queue(t.Context(), b, far.Name, purge.Options{Limit: new(int64(0)), KeepDead: true}); err != nil || report.Purged != 0 {
		t.Errorf("a limit of 0 gave %+v and %v", report, err)
	}
	coretest.Holds(t, b, far.Name, "later")
	coretest.Holds(t, b, "dead", "worse")
}

func TestPurgeTakesTheLettersOfAQueueThatIsGone(t *testing.T) {
	b := withOrders(t)
	b.Queue("invoices").Delete()
	if report, err := purge.Queue(t.Context(), b, "invoices", purge.Options{}); err != nil || report.DeadPurged != 1 {
		t.Errorf("got %+v and %v", report, err)
	}
	coretest.Holds(t, b, "dead", "bad order")
}
