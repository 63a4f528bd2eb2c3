package relay

import (
	"io"
	"net"
	"runtime"
	"sync"
	"testing"

	"github.com/hashicorp/yamux"
	"github.com/nats-io/nats.go"
)

// A natsPipe is the least that yamux needs to run over NATS. Unlike a Session, it
// does not notice a lost message, and does not bound what is under way.
type natsPipe struct {
	nc     *nats.Conn
	to     string
	sub    *nats.Subscription
	unread []byte
	unsent []byte
}

func (p *natsPipe) Read(b []byte) (int, error) {
	if len(p.unread) == 0 {
		m, err := p.sub.NextMsg(1 << 62)
		if err != nil {
			return 0, err
		}
		p.unread = m.Data
	}
	n := copy(b, p.unread)
	p.unread = p.unread[n:]
	return n, nil
}

// Write sends a data frame's header together with its body, which yamux writes apart.
func (p *natsPipe) Write(b []byte) (int, error) {
	const headerSize, typeData = 12, 0
	awaitsBody := len(p.unsent) == 0 && len(b) == headerSize && b[1] == typeData
	p.unsent = append(p.unsent, b...)
	if awaitsBody {
		return len(b), nil
	}
	err := p.nc.Publish(p.to, p.unsent)
	p.unsent = p.unsent[:0]
	return len(b), err
}

func (p *natsPipe) Close() error { return p.sub.Unsubscribe() }

func dialYamux(b *testing.B) (open func() (near, far net.Conn)) {
	nc := connect(b)
	end := func(from, to string, begin func(io.ReadWriteCloser, *yamux.Config) (*yamux.Session, error)) *yamux.Session {
		sub, err := nc.SubscribeSync(from)
		must(b, err)
		config := yamux.DefaultConfig()
		config.LogOutput = io.Discard
		s, err := begin(&natsPipe{nc: nc, to: to, sub: sub}, config)
		must(b, err)
		b.Cleanup(func() { _ = s.Close() })
		return s
	}
	standby, owner := end("out", "in", yamux.Client), end("in", "out", yamux.Server)
	return func() (net.Conn, net.Conn) {
		near, err := standby.Open()
		must(b, err)
		far, err := owner.Accept()
		must(b, err)
		return near, far
	}
}

func dialRelay(b *testing.B) (open func() (near, far net.Conn)) {
	_, openConns := dial(b)
	return func() (net.Conn, net.Conn) { return openConns() }
}

func sideBySide(b *testing.B, load func(b *testing.B, open func() (near, far net.Conn))) {
	b.Run("relay", func(b *testing.B) { load(b, dialRelay(b)) })
	b.Run("yamux", func(b *testing.B) { load(b, dialYamux(b)) })
}

// BenchmarkSmallWrites has 16 connections write 256 bytes at a time.
func BenchmarkSmallWrites(b *testing.B) {
	sideBySide(b, func(b *testing.B, open func() (near, far net.Conn)) {
		const conns, size = 16, 256
		var copying sync.WaitGroup
		for range conns {
			near, far := open()
			writes := b.N/conns + 1
			copying.Go(func() {
				message := make([]byte, size)
				for range writes {
					if _, err := near.Write(message); err != nil {
						b.Error(err)
						return
					}
				}
			})
			copying.Go(func() {
				if _, err := io.CopyN(io.Discard, far, int64(writes*size)); err != nil {
					b.Error(err)
				}
			})
		}
		copying.Wait()
	})
}

// BenchmarkIdleConn reports what both ends of a connection keep after each has read one message of 64 KB.
func BenchmarkIdleConn(b *testing.B) {
	heap := func() float64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.GC() // the first leaves what is pooled
		runtime.ReadMemStats(&m)
		return float64(m.HeapAlloc)
	}
	sideBySide(b, func(b *testing.B, open func() (near, far net.Conn)) {
		const conns = 1000
		message, before := make([]byte, 64<<10), heap()
		var kept []net.Conn
		for range conns {
			near, far := open()
			for from, to := range map[net.Conn]net.Conn{near: far, far: near} {
				_, err := from.Write(message)
				must(b, err)
				_, err = io.ReadFull(to, message)
				must(b, err)
				if stream, ok := to.(*yamux.Stream); ok {
					stream.Shrink()
				}
			}
			kept = append(kept, near, far)
		}
		b.ReportMetric((heap()-before)/conns, "B/conn")
		b.ReportMetric(0, "ns/op")
		runtime.KeepAlive(kept)
	})
}
