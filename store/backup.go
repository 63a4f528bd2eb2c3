package store

import (
	"errors"
	"io"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"
)

// remapPatience is how long a commit may wait for a backup, at least; it waits three times that at most.
const remapPatience = 250 * time.Millisecond

var errOutgrown = errors.New("the file has outgrown its map, and the backup was ended so that commits go on; make it again")

func (p *partition) backup(w io.Writer, size func(int64)) error {
	// Through a pipe, so that the snapshot can end while a write to w is stuck.
	from, to := io.Pipe()
	sizes := make(chan int64, 1)
	var copying sync.WaitGroup
	var err error
	copying.Go(func() {
		defer close(sizes)
		err = p.snapshot(to, sizes, func() { from.CloseWithError(errOutgrown) })
		to.CloseWithError(err)
	})
	var refused error
	if n, ok := <-sizes; ok {
		size(n)
		_, refused = io.Copy(w, from)
	}
	from.CloseWithError(refused)
	copying.Wait()
	if err != nil {
		return err
	}
	return refused
}

// snapshot sends the size of the file as it is now, and writes it to w. It calls giveWay if it holds up a commit.
func (p *partition) snapshot(w io.Writer, size chan<- int64, giveWay func()) (err error) {
	defer func() {
		p.writeMu.Lock()
		defer p.writeMu.Unlock()
		p.backups--
		err = errors.Join(err, p.remeasure()) // blocked publishers may be waiting for the pages that it held
	}()
	p.writeMu.Lock()
	p.backups++
	resume := sync.OnceFunc(p.writeMu.Unlock)
	defer resume()
	if err := p.completeLocked(); err != nil {
		return err
	}
	var watching sync.WaitGroup
	defer watching.Wait()
	return p.read(func(tx *bolt.Tx) error {
		resume()
		done, db := make(chan struct{}), tx.DB()
		defer close(done)
		watching.Go(func() { watchForRemap(db, done, giveWay) })
		size <- tx.Size()
		_, err := tx.WriteTo(w)
		return err
	})
}

// watchForRemap calls giveWay if a commit waits to enlarge the map, which bbolt cannot do while
// a transaction reads. The only sign of that is that no new transaction can begin.
func watchForRemap(db *bolt.DB, done <-chan struct{}, giveWay func()) {
	ticker := time.NewTicker(remapPatience)
	defer ticker.Stop()
	for {
		select {
		case <-done:
			return
		case <-ticker.C:
		}
		began := make(chan error, 1)
		go func() { began <- db.View(func(*bolt.Tx) error { return nil }) }()
		// Two ticks, since one may be due only to a pause of the whole process.
		for ticks := 0; began != nil; {
			select {
			case <-began:
				began = nil
			case <-ticker.C:
				ticks++
				if ticks == 2 {
					giveWay()
				}
			}
		}
	}
}
