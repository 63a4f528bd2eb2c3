package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"

	"bridge/core"
	"bridge/deadstore"
	"bridge/internal/auth"
	"bridge/internal/config"
	"bridge/internal/fleet"
	"bridge/internal/format"
	"bridge/internal/link"
	"bridge/internal/selector"
)

// primaryPartition runs the links, the operators' API and the adapters that need all
// their clients in one place, besides its share of the rest.
const primaryPartition = 0

// A partition is all that lives while a node owns one: the core, the adapters and their clients.
type partition struct {
	server     *Server
	number     int
	backup     func(ctx context.Context, w io.Writer, size func(int64)) error
	core       *core.Broker
	users      *auth.Directory
	adapters   []runningAdapter
	links      *link.Set              // nil but in the primary partition
	components func() map[string]bool // likewise: the state of the XMPP component

	mu      sync.Mutex // held while it is changed from outside, which may have to wait for another partition
	closed  bool
	stopped context.Context // ends when its clients have been told to go
	stop    context.CancelFunc

	listeners listeners
	opened    closers
	workers   sync.WaitGroup
}

// openPartition recovers the partition of the store that o names.
func (s *Server) openPartition(c *config.Config, o core.Options) (p *partition, err error) {
	p = &partition{server: s, number: o.Partition, users: s.auth.NewDirectory()}
	o.Temp, o.Settings, o.Log, o.PurgeOnStart = s.temp, s.settings(c), s.log, c.PurgeOnStart
	o.ParseSelector, o.ParseFormat, o.Letter = selector.Parse, format.ParseCore, deadstore.Letter
	o.Settings.Permissions, o.UserStored = p.users.Permissions(), p.users.Adopt
	if p.core, err = core.Open(o); err != nil {
		return nil, err
	}
	p.stopped, p.stop = context.WithCancel(context.Background())
	p.opened = append(p.opened, p.core.Close)
	return p, nil
}

func (p *partition) openAdapters(c *config.Config) error {
	var labels []string
	if p.server.node != nil {
		labels = []string{"partition", strconv.Itoa(p.number)}
	}
	p.opened = append(p.opened, fleet.Start(p.core, labels...).Close)
	for _, a := range adapters {
		if !a.everyPartition && p.number != primaryPartition {
			continue
		}
		opened, err := a.open(p, c)
		if err != nil {
			return fmt.Errorf("starting %s: %w", strings.ToUpper(a.name), err)
		}
		p.adapters = append(p.adapters, runningAdapter{a, opened})
		p.opened = append(p.opened, opened.close)
	}
	if p.number == primaryPartition {
		p.links = link.NewSet(p.core, link.Options{Log: p.server.log})
	}
	apply, err := p.prepare(c)
	if err != nil {
		return err
	}
	return apply()
}

// change runs step, unless the partition is closed.
func (p *partition) change(step func() error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil
	}
	return step()
}

// close says goodbye to the clients and commits what is left.
func (p *partition) close() (err error) {
	if !p.mu.TryLock() {
		p.core.Stop() // which ends any wait for a partition, whose start may need this one's next owner
		p.mu.Lock()
	}
	p.closed = true
	p.mu.Unlock()

	p.listeners.stopAccepting()
	if p.links != nil {
		err = p.links.Close()
	}
	p.core.Stop()
	p.stop()
	p.listeners.awaitHandlers()
	p.workers.Wait()
	err = errors.Join(err, p.opened.close())
	if failure := p.core.Err(); failure != nil {
		return fmt.Errorf("the store failed: %w", failure)
	}
	return err
}
