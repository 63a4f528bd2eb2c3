package mqtt_test

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"

	"bridge/integration/coretest"
	"bridge/internal/auth"
	"bridge/mqtt"
)

func TestSubscriptionThatMeetsAnOutageIsNotCalledRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const (
			connect   = "\x10\x0d\x00\x04MQTT\x04\x02\x00\x00\x00\x01a"
			connack   = "\x20\x02\x00\x00"
			subscribe = "\x82\x09\x00\x01\x00\x04news\x01"
		)
		pair := coretest.OpenPair(t)
		s, err := mqtt.NewServer(pair.Broker, mqtt.Options{Auth: auth.New(nil, nil).NewDirectory()})
		if err != nil {
			t.Fatal(err)
		}
		defer s.Close()
		pair.Cut()
		near, far := net.Pipe()
		go s.ServeConn(far)
		_, _ = io.Copy(near, strings.NewReader(connect+subscribe))
		if got, _ := io.ReadAll(near); string(got) != connack {
			t.Errorf("got %q", got)
		}
	})
}

// writesUntil lets the writes to the other partition through one at a time, and returns how many step has needed.
// A round takes one, or two if the first has left before all its requests were made.
func writesUntil(pair *coretest.Pair, step func(), done func() bool) (writes int) {
	release := pair.Hold()
	go step()
	for synctest.Wait(); !done(); synctest.Wait() {
		writes++
		next := pair.Hold()
		release()
		release = next
	}
	release()
	return writes
}

func TestRoundsBetweenPartitionsDoNotGrowWithTheFilters(t *testing.T) {
	for prefix, rounds := range map[string]int{"news/": 1, "$queue/jobs": 1, "$share/g/news/": 3} {
		synctest.Test(t, func(t *testing.T) {
			pair := coretest.OpenPair(t)
			r := &rig{T: t}
			var err error
			r.server, err = mqtt.NewServer(pair.Broker, mqtt.Options{Auth: auth.New(nil, nil).NewDirectory()})
			r.check(err)
			defer r.server.Close()
			id := "device"
			for !pair.IsHome("mqtt:" + id) {
				id += "x"
			}
			var filters, withOptions string
			for i := range 100 {
				filters += field(fmt.Sprint(prefix, i))
				withOptions += field(fmt.Sprint(prefix, i)) + u8(1)
			}
			c := r.connect(stored(id))
			exchange := func(what, request, answer string) {
				writes := writesUntil(pair, func() { c.send(request) }, func() bool { return len(c.arrived) > 0 })
				c.expect(answer)
				if writes > 2*(rounds+1) { // one more round syncs what the answer vouches for
					t.Errorf("%s with %s took %d writes", what, prefix, writes)
				}
			}
			subscribe := packet(0x82, u16(1), c.properties(), withOptions)
			exchange("SUBSCRIBE", subscribe, "SUBACK"+strings.Repeat(" 01", 100))
			exchange("UNSUBSCRIBE", packet(0xa2, u16(1), c.properties(), filters), "UNSUBACK"+strings.Repeat(" 00", 100))
			exchange("a second SUBSCRIBE", subscribe, "SUBACK"+strings.Repeat(" 01", 100))
			for _, h := range []hello{stored(id), {id: id}} {
				c.leave()
				h.level = 5
				c = r.dial(h.level)
				exchange("CONNECT", c.connect(h), "CONNACK 00"+strings.Repeat(" present", int(bit(h.resume, 1))))
			}
			c.leave()
			r.handlers.Wait()
		})
	}
}
