package store

import (
	"bytes"
	"errors"
	"os"
	"runtime"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"
)

const (
	maintenanceInterval = 500 * time.Millisecond
	copyStepBytes       = 1 << 20
)

// A compaction gives disk space back, which a bbolt file never does. It copies
// the live keys to a new file in steps, between commits. Each commit meanwhile
// is repeated on the part that is already copied.
type compaction struct {
	db     *bolt.DB
	bucket int    // those before it are copied
	last   []byte // and in it, the keys up to this one
	behind int    // bytes that commits have added ahead of the copy since its last step
	err    error
}

var errCalledOff = errors.New("called off")

// startMaintenance is called once the file is known to be whole, so that a damaged one is left as it is.
func (p *partition) startMaintenance() { p.started.Do(func() { p.stopped.Go(p.maintain) }) }

// maintain empties the log, closes gaps and compacts, until the partition is closed.
func (p *partition) maintain() {
	ticker := time.NewTicker(maintenanceInterval)
	defer ticker.Stop()
	for {
		select {
		case <-p.stop:
			return
		case <-ticker.C:
		}
		p.foldRecent()
		p.closeGapsIfDue()
		if err := p.compact(); err != nil && !errors.Is(err, errCalledOff) {
			p.store.log.Warn("cannot give disk space back; will try again", "file", p.path, "error", err)
			ticker.Reset(60 * maintenanceInterval)
		} else {
			ticker.Reset(maintenanceInterval)
		}
	}
}

func (p *partition) running() bool {
	select {
	case <-p.stop:
		return false
	default:
		return true
	}
}

func (p *partition) closeGapsIfDue() {
	for due := p.gapsAreDue(); due && p.running() && p.closeGaps(); {
		runtime.Gosched() // let a commit have the lock
	}
}

// gapsAreDue reports whether to close the gaps now. While more open, that waits for up to longestGaps: consumers that take
// messages out of order, by priority or by group, would otherwise have each block rewritten many times before it is empty.
func (p *partition) gapsAreDue() bool {
	const longestGaps = 30 * time.Second
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	opening := p.editor.gapsLeft > 0
	p.editor.gapsLeft = 0
	if opening && !p.crowded() && time.Since(p.gapsClosed) < longestGaps {
		return false
	}
	p.gapsClosed = time.Now()
	return true
}

// closeGaps repacks some sparse blocks and reports whether there were any.
func (p *partition) closeGaps() bool {
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	return len(p.editor.sparse) > 0 && p.writeLocked((*editor).repackSparse) == nil
}

// compact shrinks the file if that is due.
func (p *partition) compact() error {
	c, err := p.startCompaction()
	if err != nil {
		return err
	}
	var old *bolt.DB
	for old == nil && err == nil {
		old, err = p.advance(c)
	}
	if old != nil {
		// Freeing a large file takes a while, so it happens outside the locks.
		return errors.Join(err, old.Close())
	}
	return errors.Join(err, c.db.Close(), os.Remove(p.path+copySuffix))
}

func (p *partition) startCompaction() (*compaction, error) {
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	// By the peak, so that a file which traffic fills and drains is left alone.
	peak := p.peak
	p.peak = p.filed
	if p.size() <= 2*peak+2*p.store.growthStep()+16*pageSize || !p.mayCompactLocked() {
		return nil, errCalledOff
	}
	db, err := p.store.createFile(p.path + copySuffix)
	if err != nil {
		return nil, err
	}
	p.copy = &compaction{db: db}
	return p.copy, nil
}

func (p *partition) size() int64 {
	info, err := os.Stat(p.path)
	if err != nil {
		return 0
	}
	return info.Size()
}

// mayCompactLocked reports whether both files fit in the limit and a tenth, and nothing else is in the way.
func (p *partition) mayCompactLocked() bool {
	limit := p.store.limit.Load()
	size, copied := p.size()+p.meta.generation.size, p.Used()+2*p.store.growthStep()+8*pageSize
	// A file that is over its limit, because that was lowered, must be able to shrink too.
	fits := limit == 0 || size+copied <= limit+limit/10 || size > limit+limit/20 && copied <= size/2
	return fits && p.backups == 0 && p.failure == nil && p.running()
}

// advance copies one step. After the last, it swaps the files and returns the old one.
func (p *partition) advance(c *compaction) (old *bolt.DB, err error) {
	runtime.Gosched() // let a commit have the lock
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	switch {
	case c.err != nil:
		err = c.err
	case !p.mayCompactLocked():
		err = errCalledOff
	case c.bucket < bucketCount:
		err = p.read(c.step)
	default:
		old, err = p.swapLocked(c.db)
	}
	if old != nil || err != nil {
		p.copy = nil
	}
	return old, err
}

func (c *compaction) step(from *bolt.Tx) error {
	budget := copyStepBytes + 2*c.behind
	c.behind = 0
	return c.db.Update(func(tx *bolt.Tx) error {
		to := openBuckets(tx)
		for ; c.bucket < bucketCount; c.bucket, c.last = c.bucket+1, nil {
			cursor := from.Bucket(bucketNames[c.bucket]).Cursor()
			for key, value := cursor.Seek(c.last); key != nil; key, value = cursor.Next() {
				if err := to[c.bucket].Put(key, value); err != nil {
					return err
				}
				// A step starts with the last one's key, which could take the whole budget again.
				budget -= len(key) + len(value)
				if budget <= 0 && !bytes.Equal(key, c.last) {
					c.last = slices.Clone(key)
					return nil
				}
			}
		}
		return nil
	})
}

// mirror repeats a commit's edits on what is copied already.
func (c *compaction) mirror(edits []edit) {
	if c.err != nil {
		return
	}
	c.err = c.db.Update(func(tx *bolt.Tx) error {
		buckets := openBuckets(tx)
		for _, ed := range edits {
			if ed.bucket > c.bucket || ed.bucket == c.bucket && bytes.Compare(ed.key, c.last) > 0 {
				c.behind += len(ed.value)
			} else if err := ed.apply(buckets); err != nil {
				return err
			}
		}
		return nil
	})
}

// swapLocked makes the copy the partition's file, and returns the old one once it has done so.
func (p *partition) swapLocked(next *bolt.DB) (old *bolt.DB, err error) {
	if err := checkpoint(next, p.meta); err != nil {
		return nil, err
	}
	next.NoSync = p.db.NoSync
	if !next.NoSync {
		if err := next.Sync(); err != nil {
			return nil, err
		}
	}
	p.dbMu.Lock()
	defer p.dbMu.Unlock()
	old = p.db
	if runtime.GOOS == "windows" { // which renames no open file
		renamed := errors.Join(old.Close(), next.Close(), os.Rename(p.path+copySuffix, p.path))
		if next, err = p.store.openFile(p.path); err != nil {
			p.failure = p.describe(err)
			return nil, err
		}
		p.db = next
		return old, renamed
	}
	if err := os.Rename(p.path+copySuffix, p.path); err != nil {
		return nil, err
	}
	p.db = next
	// Until the folder is synced, a crash could bring back the old file, without the commits that follow.
	p.failure = p.describe(p.store.SyncFolder())
	return old, errors.Join(p.failure, p.remeasure())
}
