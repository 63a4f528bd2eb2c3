package disk

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/fault"
	"bridge/core/internal/journal"
	"bridge/core/internal/journal/journaltest"
	"bridge/core/internal/memory"
	"bridge/core/internal/policy"
)

// A file is a store whose one partition takes so many bytes.
type file int64

func (f file) Open(int) (journal.Partition, error) {
	d := journaltest.NewDisk()
	d.Bytes = int64(f)
	return d, nil
}

// open returns a disk whose store has 900 of 1,000 bytes, and whose temp is empty. It lists the limits that it reaches.
func open(t *testing.T, whenFull policy.Overflow) (d *Disk, reached *[]string) {
	d, reached = new(Disk), new([]string)
	var rules atomic.Pointer[policy.Rules]
	rules.Store(&policy.Rules{Settings: policy.Settings{Limits: policy.Limits{Store: 1000, Temp: 400, WhenFull: whenFull}}})
	err := d.Open(Options{
		Store: file(900), Temp: file(0), Memory: new(memory.Account), Rules: &rules, Log: slog.New(slog.DiscardHandler),
		Spawn: func(func(context.Context)) {}, Owned: func() error { return nil }, Describe: strings.ToUpper,
		LimitReached: func(key, _ string) { *reached = append(*reached, key) },
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = d.Close() })
	return d, reached
}

func TestFileHasRoomUpToItsOwnLimitAndItsOvershoot(t *testing.T) {
	d, reached := open(t, policy.Reject)
	for _, c := range []struct {
		flags entrylist.Flags
		bytes int64
		over  Overshoot
		want  error
	}{
		{entrylist.Stored, 100, Overshoot{}, nil},
		{entrylist.Stored, 101, Overshoot{}, fault.ErrFull},
		{entrylist.Stored, 120, Overshoot{Percent: 2}, nil},
		{entrylist.Stored, 150, Overshoot{Percent: 2, Bytes: 50}, nil},
		{entrylist.Spooled, 400, Overshoot{}, nil},
		{entrylist.Spooled, 401, Overshoot{}, fault.ErrTooLarge},
	} {
		if err := d.Of(c.flags).CheckRoom(c.bytes, c.over); !errors.Is(err, c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
	if !slices.Equal(*reached, []string{"limits.store"}) || d.Of(0) != nil {
		t.Errorf("it reached %q, and a message in memory is in %v", *reached, d.Of(0))
	}
}

func TestReservedRoomMakesAPublisherWaitWithTheLimitsName(t *testing.T) {
	d, _ := open(t, policy.Block)
	d.Store.Reserved.Add(100)
	err := d.Store.CheckRoom(1, Overshoot{})
	if !errors.Is(err, fault.ErrBlocked) || fault.RefusalOf(err).Error() != "limit reached: LIMITS.STORE is 1000" {
		t.Errorf("got %v", err)
	}
}
