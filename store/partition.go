package store

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	bolt "go.etcd.io/bbolt"

	"bridge/core"
)

// copySuffix marks a file that is being written. It gets its real name only when it is whole.
const copySuffix = ".new"

// A partition is one bbolt file and its log.
type partition struct {
	store   *Store
	number  int
	path    string
	used    atomic.Int64
	started sync.Once
	stop    chan struct{}
	stopped sync.WaitGroup

	writeMu    sync.Mutex // taken before dbMu
	editor     editor
	meta       metaRecord
	filed      int64       // the bytes of the bbolt file that are not free
	peak       int64       // of filed, since the last look at compaction
	gapsClosed time.Time   // when the last pass over them began
	copy       *compaction // the one under way, or nil
	backups    int
	failure    error // of a write; what is on disk is unknown from then on

	wal        *wal             // nil until the first commit, and for a file that is never synced
	leader     *leaderPartition // set while a Replica leads, whose log takes the place of wal
	walRefused bool             // it could not be made
	recent     recent
	folded     time.Time     // when recent was last emptied
	logged     *core.Message // the last of the last batch that went to the log
	lastID     uint64        // of the last message committed; recent can merge only what follows it

	dbMu sync.RWMutex // held for reading while db is read; replacing db takes both locks
	db   *bolt.DB
}

func openPartition(s *Store, number int, path string) (*partition, error) {
	p := &partition{store: s, number: number, path: path, stop: make(chan struct{}), gapsClosed: time.Now()}
	p.editor.sparse = make(map[uint64]struct{})
	if err := p.open(); err != nil {
		return nil, p.describe(err)
	}
	return p, nil
}

func (p *partition) open() (err error) {
	if err := os.Remove(p.path + copySuffix); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	if _, err := os.Stat(p.path); errors.Is(err, os.ErrNotExist) {
		if err := p.create(); err != nil {
			return err
		}
	}
	if p.meta, err = inspect(p.path); err != nil {
		return err
	}
	if err := readWAL(walPath(p.path), p.meta.generation, &p.recent); errors.Is(err, errTorn) {
		p.store.log.Warn("the log's last commit is left out; a power failure has cut it short, or it is damaged", "file", walPath(p.path))
	} else if err != nil {
		return err
	}
	if p.meta.generation != (walGeneration{}) {
		if p.wal, err = resumeWAL(walPath(p.path), p.meta.generation); err != nil {
			return err
		}
	}
	if p.db, err = p.store.openFile(p.path); err != nil {
		return errors.Join(err, p.closeWAL())
	}
	if p.failure = cmp.Or(p.syncFound(), p.remeasure()); p.failure != nil {
		return errors.Join(p.failure, p.closeWAL(), p.db.Close())
	}
	return nil
}

// syncFound syncs what a killed process may have left in the page cache alone.
// Answers can rest on it with no commit of their own, such as that to a repeated QoS 2 publish.
func (p *partition) syncFound() error {
	if p.store.scratch {
		return nil
	}
	err := p.db.Sync()
	if p.wal != nil {
		err = errors.Join(err, syncData(p.wal.file))
	}
	return errors.Join(err, p.store.SyncFolder())
}

// create makes the file under another name first, so that a crash leaves none that looks truncated.
func (p *partition) create() error {
	db, err := p.store.createFile(p.path + copySuffix)
	if err != nil {
		return err
	}
	if err := errors.Join(checkpoint(db, metaRecord{}), db.Sync(), db.Close()); err != nil {
		return err
	}
	if err := os.Rename(p.path+copySuffix, p.path); err != nil {
		return err
	}
	return p.store.SyncFolder()
}

// describe names the file, and says what to do if it is damaged.
func (p *partition) describe(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, errDamaged):
		return fmt.Errorf("%s: %w; the file is left as it is: restore a backup, or copy out what is whole with verify --salvage", p.path, err)
	default:
		return fmt.Errorf("%s: %w", p.path, err)
	}
}

func (p *partition) read(step func(*bolt.Tx) error) error {
	p.dbMu.RLock()
	defer p.dbMu.RUnlock()
	return p.describe(catchDamage(func() error { return p.db.View(step) }))
}

func (p *partition) State() (all []core.State, err error) {
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	err = p.read(func(tx *bolt.Tx) error {
		err := tx.Bucket(bucketNames[stateBucket]).ForEach(func(key, record []byte) error {
			s, err := readState(key, record)
			all = append(all, s)
			return err
		})
		if err != nil {
			return err
		}
		return checkCount("state records", uint64(len(all)), p.meta.states)
	})
	o := p.recent.overlay()
	return slices.AppendSeq(slices.DeleteFunc(all, o.replaces), o.states()), err
}

func (p *partition) Messages(visit func(*core.Summary)) error {
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	var summary core.Summary
	o := p.recent.overlay()
	err := p.read(func(tx *bolt.Tx) error {
		var b block
		var blocks uint64
		err := tx.Bucket(bucketNames[indexBucket]).ForEach(func(key, record []byte) error {
			if err := b.read(key, record); err != nil {
				return err
			}
			blocks++
			if sparse(b.length()) {
				p.editor.sparse[b.id] = struct{}{}
			}
			for i := range b.members {
				m := &b.members[i]
				m.holds = o.current(m.id, m.holds)
				if len(m.holds) > 0 {
					summary = m.summary()
					visit(&summary)
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
		return checkCount("blocks of messages", blocks, p.meta.blocks)
	})
	if err != nil {
		return err
	}
	for s := range o.added() {
		summary = newMember(s.Message, s.Holds).summary()
		visit(&summary)
	}
	p.startMaintenance()
	return nil
}

func checkCount(what string, found, written uint64) error {
	if found != written {
		return fmt.Errorf("%w: it holds %d %s, and should hold %d", errDamaged, found, what, written)
	}
	return nil
}

// layouts are blocks for reuse. A load of one small message reads the layout of up to a thousand.
var layouts = sync.Pool{New: func() any { return new(block) }}

func (p *partition) Load(ids []uint64, into []*core.Message) error {
	clear(into)
	p.recent.load(ids, into) // first, because a message leaves it only once bbolt has it
	return p.read(func(tx *bolt.Tx) error {
		index := tx.Bucket(bucketNames[indexBucket]).Cursor()
		bodies := bodyReader{bodies: tx.Bucket(bucketNames[bodyBucket]).Cursor()}
		b, _ := layouts.Get().(*block)
		defer layouts.Put(b)
		b.reset(0)
		var record []byte
		var failure error
		for i, id := range ids {
			if into[i] != nil {
				continue
			}
			var err error
			m := b.find(id)
			if m == nil {
				if key, layout := seekBlock(index, id); key != nil {
					_, err = b.readLayout(key, layout)
					m = b.find(id)
				}
			}
			if err == nil && m != nil {
				into[i], record, err = bodies.message(record, b.id, m)
			}
			if err != nil {
				failure = err
			}
		}
		return failure
	})
}

func (p *partition) ReadBody(id uint64, fromEnd int, into []byte) error {
	var recent [1]*core.Message
	p.recent.load([]uint64{id}, recent[:])
	if m := recent[0]; m != nil {
		copy(into, m.Body[len(m.Body)-fromEnd:])
		return nil
	}
	return p.read(func(tx *bolt.Tx) error {
		var b block
		if key, layout := seekBlock(tx.Bucket(bucketNames[indexBucket]).Cursor(), id); key != nil {
			if _, err := b.readLayout(key, layout); err != nil {
				return err
			}
		}
		m := b.find(id)
		if m == nil {
			return fmt.Errorf("message %d: %w", id, core.ErrNotFound)
		}
		// The body is the end of the record.
		part := member{id: id, offset: m.offset + m.length - fromEnd, length: len(into)}
		bodies := bodyReader{bodies: tx.Bucket(bucketNames[bodyBucket]).Cursor()}
		_, err := bodies.append(into[:0], b.id, &part)
		return err
	})
}

func (p *partition) Used() int64 { return p.used.Load() }

func (p *partition) Close() error {
	close(p.stop)
	p.stopped.Wait()
	defer func() {
		p.store.mu.Lock()
		defer p.store.mu.Unlock()
		delete(p.store.partitions, p.number)
	}()
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	var err error
	if p.failure == nil && p.editor.commits > 0 {
		if err = p.completeLocked(); err == nil {
			err = p.describe(checkpoint(p.db, p.meta))
		}
	}
	err = errors.Join(err, p.describe(errors.Join(p.closeWAL(), p.db.Close())))
	if p.store.scratch {
		err = errors.Join(err, os.Remove(p.path))
	}
	return err
}
