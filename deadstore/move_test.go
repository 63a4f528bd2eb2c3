package deadstore_test

import (
	"errors"
	"testing"

	"bridge/core"
	"bridge/deadstore"
	"bridge/integration/coretest"
)

// move makes a dry run and then the move, and expects the same of both.
func move(t *testing.T, b *core.Broker, from string, o deadstore.Options, want int64, wantErr error) {
	t.Helper()
	for _, o.DryRun = range []bool{true, false} {
		if moved, err := deadstore.Move(t.Context(), b, from, o); moved != want || !errors.Is(err, wantErr) {
			t.Errorf("dry run %v: moved %d with %v, want %d with %v", o.DryRun, moved, err, want, wantErr)
		}
	}
}

func TestMoveDisplacesNothingInAnotherPartition(t *testing.T) {
	pair := coretest.OpenPair(t)
	b, far := pair.Broker, core.QueueAddress(pair.FarQueue())
	if err := b.Operator().Declare(t.Context(), far, core.Rule{MaxMessages: new(int64(3)), WhenFull: new(core.DropOldest)}); err != nil {
		t.Fatal(err)
	}
	coretest.Publish(t, b, far, "live")
	coretest.Publish(t, b, orders, "a", "b", "c")
	move(t, b, "orders", deadstore.Options{To: far}, 2, core.ErrFull)
	coretest.Holds(t, b, far.Name, "live", "a", "b")
	move(t, b, far.Name, deadstore.Options{To: orders, Selector: "body <> 'live'", Limit: new(int64(1))}, 1, nil)
	coretest.Holds(t, b, "orders", "c", "a")
}

func TestRedriveLeavesWhatIsNoLetterAndAMovedLetterStaysOne(t *testing.T) {
	b := withLetters(t)
	coretest.Publish(t, b, dead, "no letter")
	move(t, b, "dead", deadstore.Options{To: spare}, 4, nil)
	if moved, err := deadstore.Redrive(t.Context(), b, "spare", deadstore.Options{To: orders}); moved != 3 || err != nil {
		t.Errorf("redrove %d with %v, want 3", moved, err)
	}
	coretest.Holds(t, b, "spare", "no letter")
}

func TestDryRunForeseesTheBrokersLimitsItsRoutesAndATopicWithNoReceiver(t *testing.T) {
	b, _ := coretest.Open(t, t.TempDir())
	coretest.Publish(t, b, orders, "a", "b", "c", "long")
	limit := func(l core.Limits) {
		if err := b.Configure(core.Settings{Limits: l}); err != nil {
			t.Fatal(err)
		}
	}
	limit(core.Limits{Queues: 1})
	move(t, b, "orders", deadstore.Options{To: spare}, 0, core.ErrFull)

	news := core.TopicAddress("news")
	move(t, b, "orders", deadstore.Options{To: news}, 0, core.ErrNoReceiver)
	coretest.Configure(t, b, core.Settings{
		Routes: []core.Route{{From: news, To: []core.Address{spare}}},
		Queues: []core.Rule{{Match: "spare", MaxMessages: new(int64(2))}},
	})
	move(t, b, "orders", deadstore.Options{To: news}, 2, core.ErrFull)

	limit(core.Limits{MessageSize: 3})
	move(t, b, "orders", deadstore.Options{To: spare}, 1, core.ErrTooLarge)
}

func TestRefusedMoveMovesNothing(t *testing.T) {
	b, _ := coretest.Open(t, t.TempDir())
	coretest.Publish(t, b, orders, "a")
	move(t, b, "orders", deadstore.Options{}, 0, core.ErrInvalid)
	move(t, b, "orders", deadstore.Options{To: orders}, 0, core.ErrInvalid)
	move(t, b, "unknown", deadstore.Options{To: spare}, 0, core.ErrNotFound)
	for _, forbidden := range []coretest.Forbid{{Action: core.ActionManage, On: orders}, {Action: core.ActionBrowse, On: orders}, {Action: core.ActionPublish, On: spare}} {
		coretest.Configure(t, b, core.Settings{Permissions: forbidden})
		move(t, b, "orders", deadstore.Options{To: spare}, 0, core.ErrDenied)
	}
	coretest.Holds(t, b, "orders", "a")
}
