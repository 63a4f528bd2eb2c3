// Package disk is the two files that hold messages: the store, which survives a restart, and temp, which takes
// what memory cannot. It says whether a file has room, and when writers must let its committer catch up.
package disk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/journal"
	"bridge/core/internal/loader"
	"bridge/core/internal/memory"
	"bridge/core/internal/policy"
	"bridge/core/internal/share"
)

// Options tie a Disk to its broker.
type Options struct {
	Store, Temp journal.Store
	Partition   int
	Memory      *memory.Account
	Rules       *atomic.Pointer[policy.Rules]
	Log         *slog.Logger
	Spawn       func(work func(context.Context))

	// Owned says why this node may no longer write.
	Owned func() error
	// Describe names the limit that has a key, for a refusal.
	Describe func(key string) string
	// LimitReached hears each time that a file has no room. The queue is "" unless one is the cause.
	LimitReached func(key, queue string)
	// Weigh is share.Options.Weigh for one file.
	Weigh func(*Volume) (backlogs []share.Backlog, others int64)
}

// A Disk is safe for concurrent use. Its Loader reads from both files.
type Disk struct {
	Store, Temp *Volume
	Failure     *journal.Failure // of either file
	Loader      loader.Loader
}

// Open opens one partition of the store and of temp.
func (d *Disk) Open(o Options) error {
	store, err := o.Store.Open(o.Partition)
	if err != nil {
		return err
	}
	temp, err := o.Temp.Open(o.Partition)
	if err != nil {
		return errors.Join(err, store.Close())
	}
	d.Failure = journal.NewFailure(func(err error) { o.Log.Error("a write failed; nothing more will be confirmed", "error", err) })
	d.Store, d.Temp = newVolume(&o, store, storeName, d.Failure), newVolume(&o, temp, "temp", d.Failure)
	d.Store.Share.Log = o.Log
	d.Loader = loader.Loader{Store: d.Store.Journal, Temp: d.Temp.Journal, Memory: o.Memory}
	return nil
}

// Of returns the file that has a message with these flags, or nil.
func (d *Disk) Of(flags entrylist.Flags) *Volume {
	switch d.Loader.JournalOf(flags) {
	case d.Store.Journal:
		return d.Store
	case d.Temp.Journal:
		return d.Temp
	}
	return nil
}

// Volumes returns the store and temp.
func (d *Disk) Volumes() [2]*Volume { return [...]*Volume{d.Store, d.Temp} }

// Congested reports whether Pace would wait.
func (d *Disk) Congested() bool { return d.Store.congested() || d.Temp.congested() }

// Pace waits while a committer is too far behind. That bounds a batch.
func (d *Disk) Pace(ctx context.Context) {
	for _, v := range d.Volumes() {
		if v.congested() {
			_ = v.Sync(ctx) // an error reaches everybody through Failure
		}
	}
}

// Sync syncs both files. It fails if ctx has ended, even with nothing to sync.
func (d *Disk) Sync(ctx context.Context) error {
	return cmp.Or(d.Store.Sync(ctx), d.Temp.Sync(ctx), context.Cause(ctx))
}

// Close commits what is left, and closes both files.
func (d *Disk) Close() error {
	if err := errors.Join(d.Store.Close(), d.Temp.Close()); err != nil {
		return fmt.Errorf("closing the store: %w", err)
	}
	return d.Failure.Err()
}
