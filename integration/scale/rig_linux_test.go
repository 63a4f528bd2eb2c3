package scale

import (
	"encoding/binary"
	"flag"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"bridge/core"
	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
	"bridge/internal/fleet"
	"bridge/mqtt"
	"bridge/store"
)

var bystander = flag.Bool("bystander", false, "also report the longest wait of another client, whose work then counts too")

// atBothSizes runs a benchmark for n and for ten times n.
func atBothSizes(b *testing.B, n int, run func(b *testing.B, n int)) {
	for _, size := range []int{n, 10 * n} {
		b.Run(strconv.Itoa(size), func(b *testing.B) { run(b, size) })
	}
}

// cpuTime returns what the broker has used since it started.
func cpuTime(b *testing.B, broker *harness.Broker) time.Duration {
	var t unix.Timespec
	peer.Check(b, unix.ClockGettime(int32(^broker.PID()<<3|2), &t)) // as clock_getcpuclockid(3) makes it
	return time.Duration(t.Nano())
}

func reportCPU(b *testing.B, spent time.Duration) {
	b.ReportMetric(spent.Seconds()*1000/float64(b.N), "cpu-ms")
}

// measure reports the broker's CPU time for each round of work.
func measure(b *testing.B, broker *harness.Broker, work func()) {
	if *bystander {
		defer watch(b, broker)()
	}
	before := cpuTime(b, broker)
	for b.Loop() {
		work()
	}
	reportCPU(b, cpuTime(b, broker)-before)
}

// watch has a client connect, subscribe and publish over and over, and reports its longest round.
func watch(b *testing.B, broker *harness.Broker) (stop func()) {
	stopped := make(chan struct{})
	var watching sync.WaitGroup
	var longest time.Duration
	watching.Go(func() {
		for {
			began := time.Now()
			c := connect(b, broker, "bystander")
			c.exchange(subscribe("bystander/+"), retain("other"), publish("$queue/bystander"))
			c.close()
			longest = max(longest, time.Since(began))
			select {
			case <-stopped:
				return
			case <-time.After(5 * time.Millisecond):
			}
		}
	})
	return func() {
		close(stopped)
		watching.Wait()
		b.ReportMetric(longest.Seconds()*1000, "longest-wait-ms")
	}
}

// storeSessions gives a broker that is not running n absent devices, each with one subscription.
func storeSessions(b *testing.B, broker *harness.Broker, n int) {
	durable, err := store.Open(filepath.Join(broker.DataDir(), "store"), store.Options{})
	peer.Check(b, err)
	defer durable.Close()
	temp, err := store.Open(b.TempDir(), store.Options{Scratch: true})
	peer.Check(b, err)
	defer temp.Close()
	engine, err := core.Open(core.Options{Store: durable, Temp: temp, Settings: core.Settings{Limits: core.DefaultLimits()}})
	peer.Check(b, err)
	for i := range n {
		id := fmt.Sprint("Device-", i)
		session, err := mqtt.RestoreSession(b.Context(), engine, mqtt.StoredSession{Owner: core.Identity{Client: id}, Expiry: 1<<32 - 1})
		peer.Check(b, err)
		peer.Check(b, session.Subscribe(mqtt.StoredSubscription{Filter: "devices/" + id, QoS: core.AtLeastOnce}))
		session.Close()
		fleet.Expect(engine, core.ClientInfo{Protocol: "mqtt", StableName: id, Remote: "127.0.0.1:50000"}, "it said goodbye")
	}
	peer.Check(b, engine.Close())
}

// A client speaks MQTT 3.1.1 with no goroutine and no buffer, so that there can be many.
type client struct {
	b    *testing.B
	conn net.Conn
}

func connect(b *testing.B, broker *harness.Broker, id string) client {
	conn, err := new(net.Dialer).DialContext(b.Context(), "tcp", broker.Addr("mqtt"))
	peer.Check(b, err)
	c := client{b, conn}
	c.exchange(packet(0x10, text("MQTT"), []byte{4, 2, 0, 0}, text(id)))
	return c
}

// exchange sends packets, and returns once the broker has handled them.
func (c client) exchange(packets ...[]byte) {
	const pingreq, pingresp = 0xc0, 0xd0
	_, err := c.conn.Write(slices.Concat(append(packets, packet(pingreq))...))
	peer.Check(c.b, err)
	for first := byte(0); first != pingresp; {
		first, err = c.ReadByte()
		peer.Check(c.b, err)
		length, err := binary.ReadUvarint(c)
		peer.Check(c.b, err)
		_, err = io.CopyN(io.Discard, c.conn, int64(length))
		peer.Check(c.b, err)
	}
}

func (c client) ReadByte() (byte, error) {
	var one [1]byte
	_, err := io.ReadFull(c.conn, one[:])
	return one[0], err
}

// close returns once the broker has closed its end.
func (c client) close() {
	_, err := c.conn.Write(packet(0xe0))
	peer.Check(c.b, err)
	_, _ = io.Copy(io.Discard, c.conn)
	_ = c.conn.Close()
}

func packet(first byte, fields ...[]byte) []byte {
	body := slices.Concat(fields...)
	return append(binary.AppendUvarint([]byte{first}, uint64(len(body))), body...)
}

func text(s string) []byte { return append(binary.BigEndian.AppendUint16(nil, uint16(len(s))), s...) }

func publish(topic string) []byte { return packet(0x30, text(topic), []byte("21.5")) }
func retain(topic string) []byte  { return packet(0x31, text(topic), []byte("21.5")) }

func subscribe(filters ...string) []byte {
	body := []byte{0, 1}
	for _, filter := range filters {
		body = append(append(body, text(filter)...), 1)
	}
	return packet(0x82, body)
}

// each returns what f makes of n names.
func each[T any](n int, format string, f func(string) T) []T {
	all := make([]T, n)
	for i := range all {
		all[i] = f(fmt.Sprintf(format, i))
	}
	return all
}
