//go:build !race

// The race detector makes sync.Pool lossy and stacks larger, so these counts hold only without it.

package mqtt_test

import (
	"net"
	"runtime"
	"strconv"
	"strings"
	"testing"
)

// overTCP returns a subscriber on a real socket, which the test reads itself.
func (r *rig) overTCP(l net.Listener, h hello, filter string, qos byte, properties ...string) *client {
	r.Helper()
	near, err := new(net.Dialer).DialContext(r.Context(), "tcp", l.Addr().String())
	r.check(err)
	far, err := l.Accept()
	r.check(err)
	r.handlers.Add(1)
	go r.server.StartConn(far, r.handlers.Done)
	return r.over(near, h, filter, qos, properties...)
}

func (r *rig) listen() net.Listener {
	l, err := new(net.ListenConfig).Listen(r.Context(), "tcp", "127.0.0.1:0")
	r.check(err)
	r.Cleanup(func() { _ = l.Close() })
	return l
}

func TestAMessageTakesOneAllocationAndItsDeliveriesNone(t *testing.T) {
	const batch, subscribers = 500, 4
	for _, level := range []byte{4, 5} {
		for qos := range byte(2) {
			r := newRig(t)
			l := r.listen()
			publisher := r.overTCP(l, hello{level: level}, "other", 0)
			var all []*client
			for range subscribers {
				all = append(all, r.overTCP(l, hello{level: level}, "a/+", qos, identifier(1)))
			}
			m := message{topic: "a/b", qos: qos, id: 1}
			sent := []byte(strings.Repeat(publisher.encode(m), batch))
			m.properties = identifier(1)
			size := len(publisher.encode(m))
			arrived, acks := make([]byte, batch*size), make([]byte, 4*batch*int(qos))

			perBatch := testing.AllocsPerRun(20, func() {
				_, _ = publisher.socket.Write(sent)
				publisher.fill(acks)
				for _, c := range all {
					c.fill(arrived)
					for i := range len(acks) / 4 {
						copy(acks[4*i+2:4*i+4], arrived[i*size+7:])
					}
					_, _ = c.socket.Write(acks)
				}
			})
			// The core cuts deliveries from slabs, and a batch has its costs.
			if perMessage := perBatch / batch; perMessage > 1.1+0.3*float64(qos) {
				t.Errorf("level %d, QoS %d: %.2f allocations for a message and its %d deliveries", level, qos, perMessage, subscribers)
			}
		}
	}
}

func TestAnIdleConnectionTakesOneGoroutineAndLittleMemory(t *testing.T) {
	const connections = 400
	r := newRig(t)
	l := r.listen()
	measure := func() (bytes int64, goroutines int) {
		var m runtime.MemStats
		runtime.GC()
		runtime.GC() // empties the pools
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc + m.StackInuse), runtime.NumGoroutine()
	}
	bytesBefore, goroutinesBefore := measure()
	for i := range connections {
		r.overTCP(l, hello{level: 4, keepAlive: 600}, "devices/"+strconv.Itoa(i), 0)
	}
	bytes, goroutines := measure()
	each := (bytes - bytesBefore) / connections
	t.Log(each, "bytes each, the test's end of it included")
	if each > 10<<10 || (goroutines-goroutinesBefore)*10/connections > 10 {
		t.Errorf("%d bytes each, and %d goroutines for %d", each, goroutines-goroutinesBefore, connections)
	}
}
