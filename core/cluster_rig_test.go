package core_test

import (
	"fmt"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"bridge/core"
	"bridge/core/operator"
)

const partitions = 3

// A cluster is a rig for each partition, with pipes as their connections.
type cluster struct {
	t       *testing.T
	rigs    []*rig
	pipes   map[[2]int]*pipe
	running sync.WaitGroup
}

// A pipe counts what its first end is sent.
type pipe struct {
	net.Conn
	mu    sync.Mutex
	bytes int
	held  chan struct{}

	latency time.Duration
	late    chan struct{} // closes once the last write that has a latency is through
}

// delay makes each write take that long to arrive, however many are on their way.
func (p *pipe) delay(latency time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.latency = latency
}

// hold keeps back what is written, until release.
func (p *pipe) hold() (release func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.held = make(chan struct{})
	return sync.OnceFunc(func() { close(p.held) })
}

func (p *pipe) Write(b []byte) (int, error) {
	p.mu.Lock()
	p.bytes += len(b)
	held, latency, earlier := p.held, p.latency, p.late
	if latency > 0 {
		p.late = make(chan struct{})
	}
	through := p.late
	p.mu.Unlock()
	write := func() (int, error) {
		for _, wait := range []chan struct{}{held, earlier} {
			if wait != nil {
				<-wait
			}
		}
		return p.Conn.Write(b)
	}
	if latency == 0 {
		return write()
	}
	b = slices.Clone(b)
	time.AfterFunc(latency, func() {
		defer close(through)
		_, _ = write() // the reader finds that the pipe has ended
	})
	return len(b), nil
}

// clusterScenario is scenario on three partitions.
func clusterScenario(t *testing.T, s core.Settings, test func(*testing.T, *cluster)) {
	t.Helper()
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, s, t.TempDir(), t.TempDir(), t.TempDir())
		defer c.stop()
		test(t, c)
		for _, r := range c.rigs {
			r.checkAccounts()
		}
	})
}

func newCluster(t *testing.T, s core.Settings, dirs ...string) *cluster {
	c := &cluster{t: t, pipes: make(map[[2]int]*pipe)}
	if s.Limits == (core.Limits{}) {
		s.Limits = core.DefaultLimits()
	}
	for n, dir := range dirs {
		r := &rig{t: t, dir: dir, settings: s, partition: n, partitions: len(dirs)}
		r.start()
		c.rigs = append(c.rigs, r)
	}
	for n := range c.rigs {
		c.rejoin(n)
	}
	for _, r := range c.rigs {
		<-r.Member().Joined()
	}
	return c
}

func (c *cluster) stop() {
	for _, r := range c.rigs {
		r.stop()
	}
	c.running.Wait()
}

// rejoin gives a partition the connections that it lacks.
func (c *cluster) rejoin(n int) {
	for other := range c.rigs {
		if other == n || c.pipes[[2]int{n, other}] != nil {
			continue
		}
		near, far := net.Pipe()
		for ends, conn := range map[[2]int]net.Conn{{n, other}: near, {other, n}: far} {
			p, b := &pipe{Conn: conn}, c.rigs[ends[0]].Broker
			c.pipes[ends] = p
			c.running.Go(func() { _ = b.Member().ServePeer(ends[1], p) })
		}
	}
	synctest.Wait()
}

// cut ends a partition's connections.
func (c *cluster) cut(n int) {
	for ends, p := range c.pipes {
		if ends[0] == n || ends[1] == n {
			_ = p.Close()
			delete(c.pipes, ends)
		}
	}
	synctest.Wait()
}

// crash restarts a partition with only what it had synced, and leaves it cut off.
func (c *cluster) crash(n int) {
	c.rigs[n].deposed.Store(true)
	c.rigs[n].disk.release(errDisk)
	c.cut(n)
	c.rigs[n].stop()
	c.rigs[n].deposed.Store(false)
	c.rigs[n].start()
}

// sent returns the bytes that one partition has sent to another.
func (c *cluster) sent(from, to int) int {
	synctest.Wait()
	p := c.pipes[[2]int{from, to}]
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.bytes
}

// in returns a name that starts with prefix and lives in a partition.
func in(partition int, prefix string) string {
	for n := 0; ; n++ {
		if name := fmt.Sprint(prefix, n); core.Home(name, partitions) == partition {
			return name
		}
	}
}

func queueIn(partition int, prefix string) core.Address {
	return core.QueueAddress(in(partition, prefix))
}

func (c *cluster) connect(partition int) *peer { return c.rigs[partition].connect("") }

func (c *cluster) home(queue string) *rig { return c.rigs[core.Home(queue, partitions)] }

func (c *cluster) holds(queue string, want ...string) {
	c.t.Helper()
	c.home(queue).holds(queue, want...)
}

func (c *cluster) stats(queue string) operator.QueueStats {
	c.t.Helper()
	return c.home(queue).stats(queue)
}

// publish sends persistent messages from a partition, which must all be confirmed.
func (c *cluster) publish(from int, to core.Address, texts ...string) {
	c.t.Helper()
	p := c.connect(from)
	for _, text := range texts {
		p.send(persistent(to, text))
	}
	p.rig.must(p.Drain())
	p.confirmed(len(texts))
}

// confirmed checks that the socket has got so many confirmations, and nothing else.
func (p *peer) confirmed(n int) {
	p.rig.t.Helper()
	want := make([]byte, n)
	for i := range want {
		want[i] = '+'
	}
	p.wrote(string(want))
}

// submit is send for a transaction.
func (p *peer) submit(tx *core.Tx) {
	p.rig.must(p.Submit(core.Request{Tx: tx, Answers: true, Done: answerEither}))
	p.Flush()
	synctest.Wait()
}

func (c *cluster) checkNothingLeaks() {
	c.t.Helper()
	for _, r := range c.rigs {
		for _, p := range r.peers {
			p.Close(nil)
		}
	}
	pass(time.Second)
	for _, r := range c.rigs {
		r.checkNothingLeaks()
	}
}
