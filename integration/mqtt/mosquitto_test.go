//go:build external

package mqtt_test

import (
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

// mosquitto runs mosquitto_pub, _sub or _rr against b. The arguments are split at spaces.
func mosquitto(t *testing.T, b *harness.Broker, program, arguments string) harness.Result {
	t.Helper()
	path := harness.Require(t, "mosquitto_"+program, "mosquitto-clients")
	all := append([]string{"-h", "127.0.0.1", "-p", b.Port("mqtt")}, strings.Fields(arguments)...)
	return harness.Run(t, exec.CommandContext(t.Context(), path, all...))
}

func expectOutput(t *testing.T, r harness.Result, want string) {
	t.Helper()
	if r.Status != 0 || r.Stderr != "" || r.Stdout != want {
		t.Fatalf("got %+v, want %q", r, want)
	}
}

func TestMosquittoClientsInEveryVersion(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, "")
	for _, version := range []string{"31", "311", "5"} {
		run := func(program, arguments string) harness.Result {
			return mosquitto(t, b, program, "-V "+version+" "+arguments)
		}
		session := fmt.Sprintf("-c -i s%s -q 2 -t v%[1]s/#", version)
		expectOutput(t, run("sub", session+" -E"), "")
		for qos := range 3 {
			expectOutput(t, run("pub", fmt.Sprintf("-t v%s/kitchen -q %d -m 21.%[2]d -r", version, qos)), "")
		}
		expectOutput(t, run("sub", session+" -C 3 -F %q:%r:%p"), "1:0:21.1\n2:0:21.2\n2:1:21.2\n")
	}
}

func TestMosquittoClientsSeePropertiesSysAndRefusals(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, "users: [{name: ann, password: secret, admin: true}]")
	const ann = "-V 5 -u ann -P secret "
	expectOutput(t, mosquitto(t, b, "pub", ann+"-t $queue/q -q 1 -m x -D publish user-property k v -D publish content-type text/plain"), "")
	expectOutput(t, mosquitto(t, b, "sub", ann+"-t $queue/q -q 1 -C 1 -D subscribe subscription-identifier 9 -F %t,%P,%C,%S"), "$queue/q,k:v,text/plain,9\n")
	if r := mosquitto(t, b, "sub", ann+"-t $SYS/broker/version -C 1"); !strings.HasPrefix(r.Stdout, "bridge version") {
		t.Errorf("%+v", r)
	}
	if r := mosquitto(t, b, "pub", ann+"-t $SYS/broker/version -q 1 -m x"); !strings.Contains(r.Stderr, "Not authorized") {
		t.Errorf("%+v", r)
	}
	if r := mosquitto(t, b, "pub", "-u ann -P wrong -t t -m x"); !strings.Contains(r.Stderr, "bad user name or password") {
		t.Errorf("%+v", r)
	}
}

func TestMosquittosBridgeConnectsWithoutEchoes(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"mqttv31", "mqttv311", "mqttv50"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			b := harness.Start(t, "")
			ours := connect5(t, b, &paho.Connect{})
			ours.subscribe("t/#", 1)
			ours.subscribe("$SYS/broker/connection/site/state", 1)
			ours.publish(&paho.Publish{Topic: "t/early", QoS: 1, Retain: true, Payload: []byte("x")})
			theirs := startMosquittoBridge(t, b, version)
			check(t, outcome(t, theirs.Subscribe("t/#", 1, nil)))

			// Each message follows the arrival of the one before, so an echo would come before the last.
			seenThere := []string{receive(t, theirs.messages).Topic()}
			var seenHere []string
			awaitHere := func(topic string) {
				for !slices.Contains(seenHere, topic) {
					seenHere = append(seenHere, receive(t, ours.messages).Topic)
				}
			}
			awaitThere := func(topic string) {
				for !slices.Contains(seenThere, topic) {
					seenThere = append(seenThere, receive(t, theirs.messages).Topic())
				}
			}
			check(t, outcome(t, theirs.Publish("t/up", 1, false, "x")))
			awaitHere("t/up")
			ours.publish(&paho.Publish{Topic: "t/down", QoS: 1})
			awaitThere("t/down")
			check(t, outcome(t, theirs.Publish("t/last", 1, false, "x")))
			awaitHere("t/last")
			awaitThere("t/last")

			awaitHere("$SYS/broker/connection/site/state")
			seenHere = slices.DeleteFunc(seenHere, func(topic string) bool { return topic[0] == '$' })
			if want := []string{"t/early", "t/up", "t/down", "t/last"}; !slices.Equal(seenHere, want) || !slices.Equal(seenThere, want) {
				t.Fatalf("here %v, there %v", seenHere, seenThere)
			}
		})
	}
}

// startMosquittoBridge starts a Mosquitto that bridges t/# both ways to b, and returns a client of it.
func startMosquittoBridge(t *testing.T, b *harness.Broker, version string) (c *client3) {
	t.Helper()
	free, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	address := free.Addr().String()
	check(t, free.Close())
	_, port, _ := net.SplitHostPort(address)
	config := b.Write("mosquitto.conf", fmt.Sprintf(`listener %s 127.0.0.1
allow_anonymous true
connection up
address %s
remote_clientid site
bridge_protocol_version %s
topic t/# both 1
`, port, b.Addr("mqtt"), version))
	server := exec.CommandContext(t.Context(), harness.Require(t, "mosquitto", "mosquitto"), "-c", config)
	check(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })
	harness.Eventually(t, "Mosquitto listens", func() bool {
		c, err = try3(t, options("tcp://"+address))
		return err == nil
	})
	return c
}

func TestMosquittoSubThatTakesOneMessageLeavesTheQueue(t *testing.T) {
	t.Parallel()
	const depth = 5000
	b := harness.Start(t, "")
	publisher, ready := peer.Connect(t, b, peer.MQTT5, peer.Options{Name: "shop"}), 0
	// On a busy machine it may be slow to leave, and it then gets more by right.
	harness.Eventually(t, "it leaves with at most ten", func() bool {
		peer.Check(t, publisher.Publish(peer.Numbered(peer.Queue("orders"), 0, depth-ready)...))
		if r := mosquitto(t, b, "sub", "-t $queue/orders -C 1"); r.Status != 0 || r.Stdout == "" {
			t.Fatalf("%+v", r)
		}
		harness.Eventually(t, "it has gone", func() bool {
			q, err := peer.AdminOf(b).Queue("orders")
			peer.Check(t, err)
			ready = q.Ready
			return q.Consumers == 0 && q.Unacked == 0
		})
		return ready >= depth-10
	})
}
