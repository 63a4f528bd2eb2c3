package cluster

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"bridge/core"
	"bridge/internal/clock"
	"bridge/store"
)

const (
	// followInterval lets a standby skip the records that do not live that long.
	followInterval = 100 * time.Millisecond
	// quietInterval is for a stream that had nothing new.
	quietInterval = time.Second

	// maxMismatches is how often in a row the copy's count may be wrong. Reads from
	// replicas that are not equally far can make it so for a moment.
	maxMismatches = 5
)

// errStreamUnreadable marks a failure to read the stream, which says nothing against the copy.
var errStreamUnreadable = errors.New("the stream cannot be read")

// A follower keeps a node's copy of a partition. The copy is a cache: whenever
// it cannot be trusted, it is read from the stream again.
type follower struct {
	stream         *stream
	store          *store.Store
	partition      int
	checkpointFile string
	log            *slog.Logger
	readFailed     func(error) // is told why a read has failed
	warm           atomic.Bool // the last read reached the stream's end

	replica *store.Replica // nil if it must be rebuilt
	progress
}

type progress struct {
	at          position
	unfolded    unfolded
	assembly    assembly
	intent      []byte // of the commit that is under way, once it is whole
	intentParts int
	mismatches  int
}

// A checkpoint says what a copy holds. It exists only while the copy is synced and closed.
type checkpoint struct {
	Stream string   `json:"stream"`
	At     position `json:"at"`
}

// resume opens the copy, if it was closed cleanly and is of this stream.
func (f *follower) resume() error {
	text, err := os.ReadFile(f.checkpointFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	// No crash may bring the checkpoint back once the copy has changed.
	if err := errors.Join(err, os.Remove(f.checkpointFile), f.store.SyncFolder()); err != nil {
		return err
	}
	var n checkpoint
	err = json.Unmarshal(text, &n)
	switch {
	case err != nil:
	case n.Stream != f.stream.identity || n.At.Sequence > f.stream.js.CachedInfo().State.LastSeq:
		err = errors.New("it is of another stream")
	default:
		f.replica, err = f.store.OpenReplica(f.partition, false)
	}
	f.at = n.At
	if err != nil {
		f.discard(err)
	}
	return nil
}

func (f *follower) close() error {
	if f.replica == nil {
		return nil
	}
	if err := f.replica.Close(); err != nil || f.assembly.name != "" || f.intent != nil {
		return err
	}
	at := f.at
	if len(f.unfolded) > 0 {
		at.Sequence = f.unfolded[0].sequence - 1 // to read a record again does no harm
	}
	text, _ := json.Marshal(checkpoint{f.stream.identity, at}) // it has nothing that could fail
	return os.WriteFile(f.checkpointFile, text, 0o600)
}

func (f *follower) discard(why error) {
	f.log.Warn("the local copy is discarded, and will be read from the stream again", "reason", why)
	if f.replica != nil {
		_ = f.replica.Close() // it may well repeat why
	}
	f.replica, f.progress = nil, progress{}
	f.warm.Store(false)
}

// follow keeps the copy warm until ctx ends.
func (f *follower) follow(ctx context.Context) {
	for {
		wait, before := followInterval, f.at.Sequence
		switch err := f.step(ctx); {
		case errors.Is(err, errStreamUnreadable):
		case err != nil:
			f.log.Error("cannot follow the stream", "error", err)
			wait = 100 * followInterval
		case !f.warm.Load():
			wait = 0
		case f.checkCount() == nil:
			f.mismatches = 0
			if f.at.Sequence == before {
				wait = quietInterval
			}
		case f.mismatches < maxMismatches:
			f.mismatches++
		default:
			f.discard(f.checkCount())
		}
		if !clock.Sleep(ctx, wait) {
			return
		}
	}
}

// step applies one read.
func (f *follower) step(ctx context.Context) (err error) {
	if f.replica == nil {
		if f.replica, err = f.store.OpenReplica(f.partition, true); err != nil {
			return err
		}
	}
	messages, all, readErr := f.stream.read(ctx, f.at.Sequence)
	if err := f.apply(messages); err != nil {
		f.discard(err)
		return err
	}
	if readErr != nil {
		err = fmt.Errorf("%w: %w", errStreamUnreadable, readErr)
		f.readFailed(err)
		return err
	}
	f.warm.Store(all)
	return nil
}

func (f *follower) apply(messages []stored) error {
	var records []store.Record
	for _, m := range messages {
		var err error
		switch {
		case m.Subject == headSubject:
			err = f.takeHead(m.Data)
		case strings.HasPrefix(m.Subject, logSubject):
			f.unfolded.add(m)
		default:
			records, err = f.takePart(records, m.message)
		}
		if err != nil {
			return err
		}
		f.at.Sequence = m.sequence
	}
	if len(records) == 0 {
		return nil
	}
	return f.replica.Apply(records)
}

func (f *follower) takeHead(data []byte) (err error) {
	f.at.Head, err = parseHead(data)
	f.unfolded.dropFolded(f.at.Head.logState)
	if !f.at.Head.Unfinished {
		f.intent, f.intentParts = nil, 0
	}
	return err
}

// takePart adds to records the one that m completes, if any.
func (f *follower) takePart(records []store.Record, m message) ([]store.Record, error) {
	name, part, err := splitSubject(m.Subject)
	if err != nil {
		return nil, err
	}
	value, whole := f.assembly.add(name, part, m)
	if name == intentSubject {
		f.intent, f.intentParts = value, part+1
		return records, nil
	}
	key, err := hex.DecodeString(strings.TrimPrefix(name, recordSubject))
	if whole {
		records = append(records, store.Record{Key: key, Value: value})
	}
	return records, err
}

func (f *follower) checkCount() error {
	count, err := f.replica.Count()
	if want := f.at.Head; err == nil && !want.Unfinished && count != want.Count {
		return fmt.Errorf("it has %d records, and the stream's head says %d", count, want.Count)
	}
	return err
}

// takeOver fences the stream, and returns once the copy is known to equal it.
func (f *follower) takeOver(ctx context.Context, epoch string) (*writer, error) {
	for rebuilt := false; ctx.Err() == nil; {
		if err := f.step(ctx); errors.Is(err, errStreamUnreadable) {
			clock.Sleep(ctx, retryPause)
			continue
		} else if err != nil {
			return nil, err
		} else if !f.warm.Load() {
			continue
		}
		w := &writer{stream: f.stream, epoch: epoch, at: f.at, entries: len(f.unfolded)}
		err := w.fence(ctx)
		f.at = w.at
		if err == nil && f.at.Head.Unfinished {
			err = f.finish(ctx, w) // and read what that wrote
		} else if err == nil {
			wrong := f.checkCount()
			if wrong == nil {
				return w, nil
			}
			f.discard(wrong)
			if rebuilt {
				return nil, fmt.Errorf("the stream %s is damaged: %w", f.stream.name, wrong)
			}
			rebuilt = true
		}
		if errors.Is(err, core.ErrFenced) {
			clock.Sleep(ctx, retryPause) // the replica that answered was behind
		} else if err != nil {
			return nil, err
		}
	}
	return nil, context.Cause(ctx)
}

// finish completes the last owner's commit if its intent is whole. If not, none of it has taken effect.
func (f *follower) finish(ctx context.Context, w *writer) (err error) {
	i := intent{Count: f.at.Head.Count, Log: f.at.Head.logState}
	if f.intent != nil {
		if i, err = parseIntent(f.intent); err != nil {
			return err
		}
	}
	return w.finish(ctx, i, f.intentParts)
}
