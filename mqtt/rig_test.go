package mqtt_test

import (
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"

	"bridge/core"
	"bridge/core/operator"
	"bridge/deadstore"
	"bridge/mqtt"
	"bridge/store"
)

// A rig is a server on a real broker and store.
type rig struct {
	*testing.T
	settings core.Settings
	options  mqtt.Options
	wrap     func(net.Conn) net.Conn // around the server's end of each new connection

	dir         string
	store, temp *store.Store
	broker      *core.Broker
	server      *mqtt.Server
	handlers    sync.WaitGroup
	clients     []*client
}

// run runs test on a fake clock, where synctest.Wait shows that nothing more is to come.
func run(t *testing.T, test func(*rig), setUp ...func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(newRig(t, setUp...)) })
}

func newRig(t *testing.T, setUp ...func(*rig)) *rig {
	r := &rig{T: t, dir: t.TempDir(), settings: core.Settings{Limits: core.DefaultLimits()}}
	for _, f := range setUp {
		f(r)
	}
	r.start()
	t.Cleanup(func() {
		for _, c := range r.clients {
			_ = c.socket.Close()
		}
		r.stop()
	})
	return r
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) start() {
	r.Helper()
	var err error
	r.store, err = store.Open(filepath.Join(r.dir, "store"), store.Options{})
	r.check(err)
	r.temp, err = store.Open(filepath.Join(r.dir, "temp"), store.Options{Scratch: true})
	r.check(err)
	r.broker, err = core.Open(core.Options{Store: r.store, Temp: r.temp, Settings: r.settings, Letter: deadstore.Letter})
	r.check(err)
	r.server, err = mqtt.NewServer(r.broker, r.options)
	r.check(err)
}

func (r *rig) stop() {
	r.Helper()
	r.broker.Stop()
	r.handlers.Wait()
	r.check(r.server.Close())
	r.check(r.broker.Close())
	r.check(r.store.Close())
	r.check(r.temp.Close())
}

func (r *rig) restart() {
	r.Helper()
	r.stop()
	r.start()
}

// crash goes on from what the store holds at this moment.
func (r *rig) crash() {
	r.Helper()
	dir := filepath.Join(r.dir, "after")
	r.check(os.MkdirAll(filepath.Join(dir, "store"), 0o700))
	file, err := os.Create(filepath.Join(dir, "store", store.FileName))
	r.check(err)
	r.check(r.store.Backup(file, func(int64) {}))
	r.check(file.Close())
	r.stop()
	r.dir = dir
	r.start()
}

// interruptions are the ways in which a stored session loses its connection.
var interruptions = map[string]func(*rig, *client){
	"reconnect": func(_ *rig, c *client) { c.drop() },
	"takeover":  func(*rig, *client) {},
	"restart":   func(r *rig, _ *client) { r.restart() },
	"crash":     func(r *rig, _ *client) { r.crash() },
}

func eachInterruption(t *testing.T, test func(r *rig, interrupt func(*client))) {
	for name, interrupt := range interruptions {
		t.Run(name, func(t *testing.T) {
			run(t, func(r *rig) { test(r, func(c *client) { interrupt(r, c) }) })
		})
	}
}

func (r *rig) stats(queue string) operator.QueueStats {
	r.Helper()
	synctest.Wait()
	q := r.broker.Queue(queue)
	if q == nil {
		r.Fatalf("there is no queue %s", queue)
	}
	return q.Stats()
}

func (r *rig) expectQueue(name string, exists bool) {
	r.Helper()
	synctest.Wait()
	if (r.broker.Queue(name) != nil) != exists {
		r.Fatalf("queue %s: want existing %t", name, exists)
	}
}
