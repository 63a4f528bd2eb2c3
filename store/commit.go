package store

import (
	"errors"
	"os"
	"time"

	bolt "go.etcd.io/bbolt"

	"bridge/core"
)

func (p *partition) Commit(batch *core.Batch) error {
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	if err := p.commitLocked(batch); err != nil {
		return err
	}
	if p.wal != nil {
		p.failure = p.describe(p.wal.sync())
	}
	return p.failure
}

// CommitLazily leaves the sync of the log to the next Commit, or to the next fold.
func (p *partition) CommitLazily(batch *core.Batch) (synced bool, err error) {
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	err = p.commitLocked(batch)
	return p.wal == nil || !p.wal.unsynced, err
}

// commitLocked syncs what goes to bbolt, but not what goes to the log.
func (p *partition) commitLocked(batch *core.Batch) error {
	p.startMaintenance()
	if p.failure != nil || len(batch.Messages)+len(batch.Changes)+len(batch.State) == 0 {
		return p.failure
	}
	var last *core.Message
	rising := true
	if n := len(batch.Messages); n > 0 {
		last = batch.Messages[n-1].Message
		if last == p.logged {
			return nil // the same batch again
		}
		rising, p.lastID = batch.Messages[0].Message.ID > p.lastID, last.ID
	}
	if weight := estimateBytes(batch); rising && p.suitsLogLocked(batch, weight) {
		if logged, err := p.logLocked(batch, weight); logged || err != nil {
			p.logged = last
			return err
		}
		p.growLogLocked()
	}
	return p.foldLocked(batch, p.nextGenerationLocked())
}

// logLocked reports false if the log is full.
func (p *partition) logLocked(batch *core.Batch, weight int64) (logged bool, err error) {
	switch {
	case p.recent.weight+weight > p.logSizeLocked():
		return false, nil
	case p.leader != nil:
		logged, err = p.leader.append(batch)
	default:
		logged, err = p.wal.append(batch)
	}
	if err != nil {
		p.failure = p.describe(err)
		return false, p.failure
	}
	if logged {
		p.recent.add(batch)
		p.account()
	}
	return logged, nil
}

// logSizeLocked returns 0 if there is no log.
func (p *partition) logSizeLocked() int64 {
	if p.leader != nil {
		return p.store.growthStep()
	}
	return p.meta.generation.size
}

// growLogLocked doubles a log that has filled quickly, since each fold holds up the commits behind it.
func (p *partition) growLogLocked() {
	if p.wal == nil {
		return
	}
	if size := 2 * p.wal.generation.size; size <= p.store.largestLog() && time.Since(p.folded) < maintenanceInterval/2 {
		_ = p.wal.grow(size) // On a full disk it stays as it is, and the fold reports any other fault.
	}
}

// suitsLogLocked reports whether a batch gains from going to the log first. A small one spares a sync. A larger one is worth
// it while consumers keep up, since most of it then never reaches bbolt. Near the limit none does: a release makes room only in bbolt.
func (p *partition) suitsLogLocked(batch *core.Batch, weight int64) bool {
	size := p.logSizeLocked()
	if size == 0 || p.crowded() {
		return false
	}
	keepingUp := p.leader == nil && len(batch.Changes) > len(batch.Messages)/4
	return weight <= min(size, p.store.growthStep())/4 || keepingUp && weight <= p.store.largestLog()/3
}

// crowded reports whether the file is over half of its limit, so that room counts for more than speed.
func (p *partition) crowded() bool {
	limit := p.store.limit.Load()
	return limit > 0 && p.Used() > limit/2
}

// nextGenerationLocked makes the log if need be. Without one, every commit goes to bbolt.
func (p *partition) nextGenerationLocked() walGeneration {
	if p.wal == nil && !p.db.NoSync && !p.walRefused {
		var err error
		if p.wal, err = p.store.createWAL(walPath(p.path), p.store.growthStep()); err != nil {
			p.walRefused = true
			p.store.log.Warn("cannot make the write-ahead log; commits are slower until the next start", "error", err)
		}
	}
	if p.wal == nil {
		return walGeneration{}
	}
	return p.wal.restart()
}

// foldLocked commits the recent batches to bbolt, and one more. That ends the log's generation.
func (p *partition) foldLocked(batch *core.Batch, next walGeneration) error {
	err := p.writeLocked(func(e *editor) error {
		p.meta.generation, e.folds = next, true
		return errors.Join(e.apply(&p.recent.Batch), e.apply(batch))
	})
	if err == nil {
		p.recent.forget()
		p.folded = time.Now()
		if p.wal != nil {
			p.wal.unsynced = false // bbolt has it all
		}
		p.account()
	}
	return err
}

// foldInterval is how long a few small commits stay in the log. A fold takes two syncs and several
// pages, which would soon wear out a gateway's flash. It also bounds what a power failure can take of lazy commits.
const foldInterval = 5 * time.Second

// foldRecent gives back the room of what was released since the last fold, if that is due.
func (p *partition) foldRecent() {
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	const much = 64 << 10
	if w := p.recent.weight; w >= much || w > 0 && time.Since(p.folded) >= foldInterval {
		_ = p.foldLocked(new(core.Batch), p.nextGenerationLocked()) // the next Commit reports a failure
	}
}

// completeLocked makes the bbolt file whole by itself, until the next commit.
func (p *partition) completeLocked() error {
	if p.meta.generation == (walGeneration{}) && p.recent.weight == 0 {
		return nil
	}
	return p.foldLocked(new(core.Batch), walGeneration{})
}

// closeWAL also removes the log, unless the bbolt file may need it.
func (p *partition) closeWAL() error {
	if p.wal == nil {
		return nil
	}
	err := p.wal.file.Close()
	if p.failure == nil && p.meta.generation == (walGeneration{}) {
		err = errors.Join(err, os.Remove(walPath(p.path)))
	}
	return err
}

// maxSyncedFreelist is the most free pages whose list is written with each
// commit. A longer list is left out, and found again by a scan after a crash.
const maxSyncedFreelist = 2048

// writeLocked makes one synced bbolt commit.
func (p *partition) writeLocked(edit func(*editor) error) error {
	if p.failure != nil {
		return p.failure
	}
	e, before := &p.editor, p.meta
	p.meta.freelistOmitted = p.store.scratch || p.db.Stats().FreePageN > maxSyncedFreelist
	p.db.NoFreelistSync, p.db.AllocSize = p.meta.freelistOmitted, int(p.store.growthStep())
	err := catchDamage(func() error {
		return p.db.Update(func(tx *bolt.Tx) error {
			e.begin(tx, &p.meta, p.repackBudget(), p.copy != nil)
			e.eager = p.crowded()
			if err := edit(e); err != nil {
				return err
			}
			return e.end()
		})
	})
	if err == nil {
		err = p.remeasure()
	} else {
		p.meta = before
	}
	p.failure = p.describe(err)
	if err == nil && p.copy != nil {
		p.copy.mirror(e.edits)
	}
	e.forget()
	return p.failure
}

// repackBudget bounds the bytes that one commit moves to close gaps. They exist
// twice until it is synced, and a file at its limit has little room for that.
func (p *partition) repackBudget() int { return int(max(p.store.growthStep(), blockBytes)) }

// remeasure works out Used.
func (p *partition) remeasure() error {
	var end int64 // of the pages that were ever in use
	if err := p.db.View(func(tx *bolt.Tx) error { end = tx.Size(); return nil }); err != nil {
		return err
	}
	stats := p.db.Stats()
	free := stats.FreePageN
	if p.backups == 0 {
		free += stats.PendingPageN // free from the next commit on, unless a backup still reads them
	}
	p.filed = end - int64(free)*pageSize
	p.peak = max(p.peak, p.filed)
	p.account()
	return nil
}

// account counts the recent batches as what they will take in bbolt.
func (p *partition) account() { p.used.Store(p.filed + p.recent.weight) }
