package cluster

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sync/errgroup"

	"bridge/core"
	"bridge/store"
)

// A Pause is core.Broker.Pause.
type Pause func(context.Context) (resume func() error, err error)

// Backup writes a consistent copy of all partitions, in the format of a single node. It calls size first.
func (e *Epoch) Backup(ctx context.Context, pause Pause, w io.Writer, size func(int64)) (err error) {
	n := e.local.node
	if len(n.partitions) == 1 {
		return e.replica.Backup(w, size)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(e.leaving, func() { cancel(context.Cause(e.leaving)) })()
	scratch, err := n.newScratch()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, scratch.close()) }()
	if err := e.fetchCopies(ctx, pause, scratch); err != nil {
		return fmt.Errorf("copying the partitions: %w", err)
	}
	var copies []core.Partition
	for _, lp := range n.partitions {
		_, p, err := scratch.open(strconv.Itoa(lp.number))
		if err != nil {
			return err
		}
		copies = append(copies, p)
	}
	whole, p, err := scratch.open("whole")
	if err != nil {
		return err
	}
	if err := core.Repartition(copies, []core.Partition{interruptible{p, ctx}}); err != nil {
		return err
	}
	return whole.Backup(w, size)
}

// An interruptible partition keeps a long merge from holding up the end of an epoch.
type interruptible struct {
	core.Partition
	ctx context.Context
}

func (p interruptible) Commit(b *core.Batch) error {
	if err := context.Cause(p.ctx); err != nil {
		return err
	}
	return p.Partition.Commit(b)
}

// fetchCopies pauses only until each owner has taken its snapshot.
func (e *Epoch) fetchCopies(ctx context.Context, pause Pause, into *scratch) error {
	resume, err := pause(ctx)
	if err != nil {
		return err
	}
	partitions := e.local.node.partitions
	conns, sizes := make([]net.Conn, len(partitions)), make([]int64, len(partitions))
	var fetching errgroup.Group
	for i, lp := range partitions {
		fetching.Go(func() (err error) {
			if conns[i], err = lp.dial(ctx, ConnInfo{Service: backupService}, open); err != nil {
				return err
			}
			return binary.Read(conns[i], binary.BigEndian, &sizes[i])
		})
	}
	err = fetching.Wait()
	for _, conn := range conns {
		if conn != nil {
			defer conn.Close()
		}
	}
	if err = errors.Join(err, resume()); err != nil {
		return err
	}
	for i, conn := range conns {
		fetching.Go(func() error { return into.save(ctx, strconv.Itoa(i), conn, sizes[i]) })
	}
	return fetching.Wait()
}

// sendBackup sends the size of a copy of the partition, and then the copy.
func (e *Epoch) sendBackup(rc *routedConn) {
	defer rc.Close()
	defer context.AfterFunc(e.leaving, func() { _ = rc.Close() })()
	// Whoever asked finds it short if a write fails.
	_ = e.replica.Backup(rc, func(size int64) { _ = binary.Write(rc, binary.BigEndian, size) })
}

// A scratch is a folder of single nodes' stores that are needed for a while.
type scratch struct {
	dir    string
	opened []io.Closer // the last first
}

func (n *Node) newScratch() (*scratch, error) {
	parent := scratchDir(n.options.DataDir)
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(parent, "")
	return &scratch{dir: dir}, err
}

func (s *scratch) path(name string) string { return filepath.Join(s.dir, name) }

func (s *scratch) save(ctx context.Context, name string, from io.ReadCloser, size int64) error {
	defer context.AfterFunc(ctx, func() { _ = from.Close() })()
	if err := os.Mkdir(s.path(name), 0o700); err != nil {
		return err
	}
	file, err := os.Create(filepath.Join(s.path(name), store.FileName))
	if err != nil {
		return err
	}
	_, err = io.CopyN(file, from, size)
	return errors.Join(err, file.Close())
}

func (s *scratch) open(name string) (*store.Store, core.Partition, error) {
	folder, err := store.Open(s.path(name), store.Options{})
	if err != nil {
		return nil, nil, err
	}
	s.opened = append([]io.Closer{folder}, s.opened...)
	p, err := folder.Open(0)
	if err == nil {
		s.opened = append([]io.Closer{p}, s.opened...)
	}
	return folder, p, err
}

func (s *scratch) close() (err error) {
	for _, c := range s.opened {
		err = errors.Join(err, c.Close())
	}
	return errors.Join(err, os.RemoveAll(s.dir))
}
