//go:build !race

// The race detector makes values larger, so these sizes hold only without it.

package core_test

import (
	"io"
	"strconv"
	"testing"

	"bridge/core"
)

// heapEach returns how much the heap grows for each of n calls. A test that uses it must not be parallel.
func heapEach(n int, add func(i int)) int {
	before := heapBytes()
	for i := range n {
		add(i)
	}
	return int(heapBytes()-before) / n
}

func TestSubscriberWithoutAcksTakesUnderAKilobyte(t *testing.T) {
	l := newLoop(t, 1)
	clients := make([]*core.Client, 2000)
	for i := range clients {
		c, err := l.Connect(core.ClientInfo{}, io.Discard, nil)
		l.must(err)
		defer c.Close(nil)
		clients[i] = c
	}
	each := heapEach(len(clients), func(i int) {
		k, err := clients[i].Listen(core.ConsumerOptions{Encoder: discarder{}})
		l.must(err)
		_, err = k.Subscribe(core.Subscription{Filter: "devices/" + strconv.Itoa(i)}, core.ReplayAlways)
		l.must(err)
	})
	t.Log(each, "bytes each")
	if each > 1000 {
		t.Errorf("a consumer with one subscription takes %d bytes", each)
	}
}

func TestAnAbsentSessionTakesLittleOfItsTwoKilobytes(t *testing.T) {
	const sessions = 2000
	r := newRig(t, t.TempDir(), core.Settings{})
	defer r.stop()
	p := r.connect("")
	for i := range sessions {
		p.backlog("mqtt:device-"+strconv.Itoa(i), "devices/"+strconv.Itoa(i))
	}
	r.restart()
	before := heapBytes()
	for _, q := range r.Queues() {
		q.Delete()
	}
	r.restart()
	each := int(before-heapBytes()) / sessions
	t.Log(each, "bytes each")
	if each > 1700 {
		t.Errorf("a session with one subscription takes %d bytes", each)
	}
}
