package stomp_test

import (
	"io"
	"net"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"bridge/core"
	"bridge/integration/stomptest"
	"bridge/stomp"
)

func TestHighestCommonVersionIsAgreed(t *testing.T) {
	f := start(t)
	for opening, want := range map[string]string{
		"CONNECT\n":                                 "1.0",
		"CONNECT\naccept-version:1.0,1.1,2.0\n":     "1.1",
		"STOMP\r\naccept-version:1.2, 1.0\r\n":      "1.2",
		"CONNECT\naccept-version:1.2\nhost:other\n": "1.2",
	} {
		c := f.dial()
		c.Raw(opening + "\n\x00")
		connected := c.Read()
		hasHeaders(t, connected, "version:"+want, "server:Bridge/1.2.3", "heart-beat:0,0")
		if connected.Command != "CONNECTED" || connected.Get("session") == "" {
			t.Errorf("%q is answered with %q", opening, connected)
		}
	}
	c := f.dial()
	c.Write("CONNECT", "accept-version:2.0")
	hasHeaders(t, c.Refused("no version in common"), "version:1.0,1.1,1.2")
}

func TestBadOpeningsAreRefused(t *testing.T) {
	f := start(t)
	for opening, reason := range map[string]string{
		"SEND\ndestination:/queue/a\n\n\x00":                   "the first frame must be CONNECT",
		"SEND\ncontent-length:9999999\n\n":                     "the first frame must be CONNECT",
		"GET / HTTP/1.1\r\n\r\n":                               "not a STOMP command",
		"CONNECT\naccept-version:1.2\nheart-beat:soon\n\n\x00": "two numbers of milliseconds",
		"CONNECT\nclient-id:\xff\n\n\x00":                      "client-id",
		"CONNECT\nlogin:" + strings.Repeat("x", 70<<10):        "CONNECT may have",
	} {
		c := f.dial()
		c.Raw(opening)
		c.Refused(reason)
	}
}

type password string

func (p password) Login(c core.Credentials) (core.Identity, error) {
	if c.Password != string(p) {
		return core.Identity{}, core.ErrDenied
	}
	return core.Identity{Name: c.User}, nil
}

func TestPasscodeIsTakenAsItIsWritten(t *testing.T) {
	f := start(t)
	f.server.Configure(stomp.Options{Auth: password(`pa:s\cs`)})
	f.connect("login:ada", `passcode:pa:s\cs`)
	f.connect("accept-version:1.0", "login: ada", `passcode: pa:s\cs`)
	c := f.dial()
	c.Write("CONNECT", "login:ada", "passcode:pa:s:s")
	c.Refused("not permitted")
}

func TestErrorSaysWhatWasWrongAndClosesOnlyItsConnection(t *testing.T) {
	f := start(t, func(s *core.Settings) { s.Limits.MessageSize = 1000 })
	bystander := f.connect().Subscribe("/topic/calm")
	for frame, reason := range map[string]string{
		"CONNECT":                               "connected already",
		"MESSAGE":                               "only a server sends MESSAGE",
		"SEND":                                  "the destination header is missing",
		"SEND\ndestination:":                    "the name is empty",
		"SEND\ndestination:/elsewhere/logs":     "write /queue/NAME or /topic/NAME",
		"SEND\ndestination:/queue/stomp\\cme/x": "subscription backlog",
		"SEND\ndestination:/topic/$SYS.uptime":  "not permitted",
		"SEND\ndestination:a\nk:\\t":            "has no escape",
		"SEND\ndestination:a\nexpires:soon":     "header expires",
		"SEND\ncontent-length:1001":             "limits.message_size is 1000",
		"SEND\ndestination:a\ntransaction:t":    `transaction "t" is not open`,
		"SEND\ndestination:" + strings.Repeat("a,", 1000) + "a": "may have 1000 parts",
		"SUBSCRIBE\nid:1":                                       "the destination header is missing",
		"SUBSCRIBE\ndestination:a":                              "the id header is missing",
		"SUBSCRIBE\nid:0\ndestination:a":                        `id "0" is in use`,
		"SUBSCRIBE\nid:1\ndestination:a\nack:never":             "write auto, client or client-individual",
		"SUBSCRIBE\nid:1\ndestination:a\nprefetch-count:-1":     "header prefetch-count",
		"SUBSCRIBE\nid:1\ndestination:a\nselector:a =":          "column 4",
		"SUBSCRIBE\nid:1\ndestination:/topic/a\nselector:a ! 1": "column 3",
		"SUBSCRIBE\nid:1\ndestination:/queue/a.>":               "only topics take wildcards",
		"SUBSCRIBE\nid:1\ndestination:/topic/a\nbrowser:true":   "takes a single queue",
		"SUBSCRIBE\nid:1\ndestination:a\nx-max-length:many":     "header x-max-length",
		"UNSUBSCRIBE":       "the id header is missing",
		"UNSUBSCRIBE\nid:9": `no subscription with id "9"`,
		"BEGIN\ntransaction:" + strings.Repeat("t", 1025): "write 1 to 1024 bytes",
		"SEND\ndestination:a\nreply-to:/elsewhere/logs":   "header reply-to: invalid destination",
		"SEND\ndestination:a\nreply-to:/queue/b,\xff":     "header reply-to: invalid",
		"ACK":                   "needs an id header",
		"BEGIN":                 "the transaction header is missing",
		"COMMIT\ntransaction:t": `transaction "t" is not open`,
		"ABORT\ntransaction:t":  `transaction "t" is not open`,
	} {
		c := f.connect().Subscribe("/topic/own")
		c.Write(frame, "receipt:bad")
		hasHeaders(t, c.Refused(reason), "receipt-id:bad", "content-type:text/plain")
	}
	bystander.Send("/topic/calm", "still here")
	bystander.Expect("still here")
}

func TestReceiptsKeepTheirOrderAndComeBeforeAnError(t *testing.T) {
	c := start(t).connect()
	var frames strings.Builder
	for i := range 200 {
		frames.WriteString(stomptest.Encode("SEND", "", "destination:/queue/a", "receipt:"+strconv.Itoa(i), "persistent:"+strconv.FormatBool(i%3 == 0)))
	}
	c.Raw(frames.String() + "NONSENSE\n\n\x00")
	for i := range 200 {
		c.AwaitReceipt(strconv.Itoa(i))
	}
	c.Refused("not a STOMP command")
}

func TestStatedLimitsAreNamed(t *testing.T) {
	f := start(t, func(s *core.Settings) {
		s.Limits.Subscriptions, s.Limits.Transactions, s.Limits.Headers, s.Limits.SelectorSize = 2, 2, 3, 10
	})
	for limit, frames := range map[string][]string{
		"limits.subscriptions": {"SUBSCRIBE\nid:1\ndestination:a", "SUBSCRIBE\nid:2\ndestination:b", "SUBSCRIBE\nid:3\ndestination:c"},
		"limits.transactions":  {"BEGIN\ntransaction:1", "BEGIN\ntransaction:2", "BEGIN\ntransaction:3"},
		"limits.headers":       {"SEND\ndestination:a\na:1\nb:2\nc:3", "SEND\ndestination:a\na:1\nb:2\nc:3\nd:4"},
		"limits.selector_size": {"SUBSCRIBE\nid:1\ndestination:a\nselector:color = 'red'"},
	} {
		c := f.connect()
		for _, frame := range frames[:len(frames)-1] {
			c.Do(frame)
		}
		c.Write(frames[len(frames)-1])
		c.Refused(limit)
	}
}

func TestEvictedClientIsToldWhy(t *testing.T) {
	f := start(t)
	kicked := f.connect("client-id:worker-1")
	if clients := f.broker.Operator().Clients(); len(clients) != 1 || clients[0].Name != "worker-1" {
		t.Fatalf("the clients are %+v", clients)
	} else if found, err := f.broker.Operator().Kick(t.Context(), clients[0].ID); !found {
		t.Fatalf("the client was not found: %v", err)
	}
	kicked.Refused("disconnected by an operator")
	stopped := f.connect()
	f.broker.Stop()
	stopped.Refused("the broker is stopping")
}

// pipe connects without a socket, which would keep a bubble's clock from moving.
func (f *fixture) pipe() (*stomptest.Client, net.Conn) {
	near, far := net.Pipe()
	go f.server.ServeConn(far)
	return stomptest.New(f.t, near), near
}

func TestServerBeatsWithinTheAgreedTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := open(t).pipe()
		c.Write("CONNECT", "accept-version:1.1", "heart-beat:0,5000")
		hasHeaders(t, c.Read(), "heart-beat:5000,0")
		for range 5 {
			before := time.Now()
			c.AwaitBeat()
			if gap := time.Since(before); gap > 5*time.Second || gap < 4*time.Second {
				t.Errorf("a beat came after %v", gap)
			}
		}
	})
}

func TestClientLivesAsLongAsItBeats(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := open(t).pipe()
		c.Connect("heart-beat:5000,0")
		for range 5 {
			time.Sleep(7 * time.Second)
			c.Raw("\n")
		}
		silent := time.Now()
		c.Refused("no heart-beat came")
		if gap := time.Since(silent); gap < 10*time.Second || gap > 15*time.Second {
			t.Errorf("the client was dropped after %v", gap)
		}
	})
}

func TestOnlyTheLoginHasADeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t)
		idle, _ := f.pipe()
		idle.Connect()
		slow, _ := f.pipe()
		slow.Raw("CONNECT\n")
		slow.Refused("limits.login_timeout is 30s")
		time.Sleep(time.Minute)
		idle.Disconnect()
	})
}

func TestIdleConnectionHoldsOneGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const connections = 50
		f := open(t)
		synctest.Wait()
		before := runtime.NumGoroutine()
		for range connections {
			c, _ := f.pipe()
			c.Connect("heart-beat:5000,5000").Subscribe("/topic/t").Subscribe("/queue/q", "id:1", "ack:client")
		}
		synctest.Wait()
		if added := runtime.NumGoroutine() - before; added >= 2*connections {
			t.Errorf("%d connections hold %d goroutines", connections, added)
		}
	})
}

func FuzzConnection(f *testing.F) {
	f.Add("accept-version:1.2", "SUBSCRIBE\nid:0\ndestination:a,/topic/b.>\nack:client\n\n\x00SEND\ndestination:a,/topic/b\nreply-to:/temp-queue/r\n\nx\x00NACK\nid:1-1\n\n\x00")
	f.Add("client-id:c", "SUBSCRIBE\ndestination:/topic/t\nactivemq.subscriptionName:n\nselector:a=1\n\n\x00UNSUBSCRIBE\ndestination:/topic/t\nactivemq.subscriptionName:n\n\n\x00")
	f.Add("accept-version:1.1", "BEGIN\ntransaction:t\n\n\x00SEND\ndestination:q\ntransaction:t\nx-max-length:1\n\n\x00COMMIT\ntransaction:t\n\n\x00SUBSCRIBE\nid:b\ndestination:q\nbrowser:true\n\n\x00")
	f.Fuzz(func(t *testing.T, login, frames string) {
		fixture := open(t)
		_, conn := fixture.pipe()
		go func() { _, _ = io.Copy(io.Discard, conn) }()
		_, _ = io.WriteString(conn, "CONNECT\n"+login+"\n\n\x00"+frames) // the server may hang up on the way
		must(t, conn.Close())
		must(t, fixture.server.Close())
		if clients := fixture.broker.Operator().Clients(); len(clients) > 0 {
			t.Fatalf("%+v is left over", clients)
		}
	})
}
