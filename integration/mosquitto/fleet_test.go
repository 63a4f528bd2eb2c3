//go:build external

package mosquitto_test

import (
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

var devices = flag.Int("devices", 500, "how many devices move from Mosquitto behind HAProxy")

const (
	commandsEach = 3
	revoked      = 15
)

// A fleet reaches its broker only through HAProxy, whose address never changes.
type fleet struct {
	*site
	front string
}

func deviceName(i int) string { return fmt.Sprintf("dev%04d", i) }

func (f *fleet) dial(name, password string) (*peer.Client, error) {
	return peer.Dial(peer.MQTT3, f.front, peer.Options{Name: name, User: name, Password: password, Durable: true})
}

// each logs all devices in, many at a time, and returns them still connected.
func (f *fleet) each(step func(name string, c *peer.Client) error) []*peer.Client {
	f.t.Helper()
	var group errgroup.Group
	group.SetLimit(200)
	clients := make([]*peer.Client, *devices)
	for i := range clients {
		group.Go(func() (err error) {
			name := deviceName(i)
			if clients[i], err = f.dial(name, "secret-"+name); err == nil {
				f.t.Cleanup(clients[i].Drop)
				err = step(name, clients[i])
			}
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			return nil
		})
	}
	peer.Check(f.t, group.Wait())
	return clients
}

func (f *fleet) backend() *peer.Client {
	c, err := peer.Dial(peer.MQTT3, f.front, peer.Options{Name: "backend", User: "backend", Password: "secret-backend"})
	peer.Check(f.t, err)
	f.t.Cleanup(c.Drop)
	return c
}

func (f *fleet) command(backend *peer.Client, first, count int) {
	for i := range *devices {
		peer.Check(f.t, backend.Publish(peer.Numbered(peer.Topic("cmd/"+deviceName(i)), first, count)...))
	}
}

func (f *fleet) startProxy(broker, option string) (stop func()) {
	config := fmt.Sprintf("global\n maxconn %d\ndefaults\n mode tcp\n timeout connect 1m\n timeout client 5m\n timeout server 5m\n"+
		"listen mqtt\n bind %s\n server broker %s %s\n", *devices+100, f.front, broker, option)
	return f.run(f.front, "haproxy", "-db", "-f", f.write("haproxy.cfg", config))
}

func TestAFleetBehindHAProxyMovesWithItsStateAndItsQueuedMessages(t *testing.T) {
	t.Parallel()
	f, addr := &fleet{newSite(t), harness.FreeAddr(t)}, harness.FreeAddr(t)
	var users strings.Builder
	for i := range *devices {
		fmt.Fprintf(&users, "%s:secret-%[1]s\n", deviceName(i))
	}
	f.passwd("-U", f.write("passwd", users.String()+"backend:secret-backend\n"))
	f.write("acl", "pattern write state/%u\npattern read cmd/%c\n\nuser backend\ntopic read state/#\ntopic write cmd/#\n")
	f.write("conf.d/fleet.conf", fmt.Sprintf("listener %s 127.0.0.1\npassword_file %s\nacl_file %s\n", portOf(addr), f.path("passwd"), f.path("acl")))
	f.configure("set_tcp_nodelay true\ninclude_dir " + f.path("conf.d") + "\n")
	stopMosquitto, stopProxy := f.startMosquitto(addr), f.startProxy(addr, "")
	for _, c := range f.each(func(name string, c *peer.Client) error {
		if err := c.Subscribe(peer.Subscription{From: peer.Topic("cmd/" + name)}); err != nil {
			return err
		}
		return c.Publish(peer.Message{To: peer.Topic("state/" + name), Body: []byte(name), Retain: true})
	}) {
		c.Close()
	}
	f.command(f.backend(), 0, commandsEach)

	stopProxy()
	stopMosquitto()
	began := time.Now()
	_, notes := f.move("trusted_proxies: [127.0.0.1]\n")
	t.Logf("from Mosquitto's stop to the broker's start: %v\n%s", time.Since(began), notes)
	f.startProxy(addr, "send-proxy-v2")

	backend := f.backend()
	f.command(backend, commandsEach, 1) // a subscription works before its device is back
	var retrying errgroup.Group
	for i := range revoked {
		retrying.Go(func() error {
			if _, err := f.dial(deviceName(*devices+i), "revoked"); err == nil {
				return fmt.Errorf("revoked device %d got in", i)
			}
			return nil
		})
	}
	f.each(takeCommands)
	peer.Check(t, retrying.Wait())

	peer.Check(t, backend.Subscribe(peer.Subscription{From: peer.Topic("#")}))
	states := map[string]bool{}
	for len(states) < *devices {
		d := backend.Take(t)
		if d.To.Name != "state/"+string(d.Body) || !d.Retain || states[d.To.Name] {
			t.Fatalf("got %+v", d)
		}
		states[d.To.Name] = true
	}
}

func takeCommands(name string, c *peer.Client) error {
	for _, want := range peer.Numbered(peer.Topic("cmd/"+name), 0, commandsEach+1) {
		d, err := c.Next()
		if err != nil {
			return err
		}
		if d.To != want.To || string(d.Body) != string(want.Body) {
			return fmt.Errorf("got %s on %s, want %s", d.Body, d.To.Name, want.Body)
		}
		if err := c.Ack(d); err != nil {
			return err
		}
	}
	return nil
}
