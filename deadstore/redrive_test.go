package deadstore_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"bridge/core"
	"bridge/deadstore"
	"bridge/integration/coretest"
)

var (
	dead  = core.QueueAddress("dead")
	spare = core.QueueAddress("spare")
)

// withLetters returns a broker whose queue dead holds two orders and an invoice.
func withLetters(t *testing.T) *core.Broker {
	b, _ := coretest.Open(t, t.TempDir())
	coretest.Reject(t, b, "orders", "a", "b")
	coretest.Reject(t, b, "invoices", "c")
	return b
}

func redrive(t *testing.T, b *core.Broker, o deadstore.Options, want int64, wantErr error) (said string) {
	t.Helper()
	moved, err := deadstore.Redrive(t.Context(), b, dead.Name, o)
	if moved != want || !errors.Is(err, wantErr) {
		t.Errorf("moved %d with %v, want %d with %v", moved, err, want, wantErr)
	}
	return fmt.Sprint(err)
}

func TestEachLetterReturnsToWhereItDiedAsItWas(t *testing.T) {
	b := withLetters(t)
	coretest.Publish(t, b, dead, "no letter")
	redrive(t, b, deadstore.Options{}, 3, nil)
	coretest.Holds(t, b, "orders", "a", "b")
	coretest.Holds(t, b, "invoices", "c")
	coretest.Holds(t, b, "dead", "no letter")
	for m := range b.Operator().Browse(t.Context(), "invoices", 0) {
		if m.Death != nil || len(m.Headers) != 1 {
			t.Errorf("it is still marked as a letter: %+v", m)
		}
	}
}

func TestSelectedLettersGoWhereTheyAreSent(t *testing.T) {
	b := withLetters(t)
	redrive(t, b, deadstore.Options{Selector: "body <> 'a'", To: spare}, 2, nil)
	coretest.Holds(t, b, "spare", "b", "c")
	coretest.Holds(t, b, "dead", "a")
}

func TestRedriveDisplacesNothingAndSaysHowFarItGot(t *testing.T) {
	b := withLetters(t)
	coretest.Configure(t, b, core.Settings{Queues: []core.Rule{{Match: spare.Name, MaxMessages: new(int64(2)), WhenFull: new(core.DropOldest)}}})
	coretest.Publish(t, b, spare, "live")
	said := redrive(t, b, deadstore.Options{To: spare}, 1, core.ErrFull)
	if !strings.Contains(said, "stopped after 1 ") {
		t.Errorf("%q does not say how far it got", said)
	}
	coretest.Holds(t, b, "spare", "live", "a")
	coretest.Holds(t, b, "dead", "b", "c")
}

func TestLettersStayIfNothingWouldReceiveThem(t *testing.T) {
	b := withLetters(t)
	redrive(t, b, deadstore.Options{To: core.TopicAddress("nobody")}, 0, core.ErrNoReceiver)
	coretest.Holds(t, b, "dead", "a", "b", "c")
}

func TestRedriveNeedsItsPermissionAndThatOfTheDestination(t *testing.T) {
	b := withLetters(t)
	for _, forbidden := range []coretest.Forbid{{Action: core.ActionRedrive, On: dead}, {Action: core.ActionPublish, On: spare}} {
		coretest.Configure(t, b, core.Settings{Permissions: forbidden})
		redrive(t, b, deadstore.Options{To: spare}, 0, core.ErrDenied)
	}
	coretest.Holds(t, b, "dead", "a", "b", "c")
}

func TestALetterReturnsPastTheRoutesOfAQueueThatIsGone(t *testing.T) {
	b := withLetters(t)
	b.Queue("invoices").Delete()
	coretest.Configure(t, b, core.Settings{Routes: []core.Route{{From: core.QueueAddress("invoices"), To: []core.Address{spare}}}})
	redrive(t, b, deadstore.Options{}, 3, nil)
	coretest.Holds(t, b, "invoices", "c")
	if b.Queue(spare.Name) != nil {
		t.Error("the route has made a second copy")
	}
}
