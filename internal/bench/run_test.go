package bench

import (
	"bufio"
	"bytes"
	"net"
	"strings"
	"sync"
	"testing"
	"time"
)

// A faultyServer speaks just enough STOMP to pass messages to one subscriber, each as often as copies says.
type faultyServer struct {
	copies func(n int) int

	mu         sync.Mutex
	subscriber net.Conn
	passed     int
}

func (s *faultyServer) start(t *testing.T) Target {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var handlers sync.WaitGroup
	t.Cleanup(func() { listener.Close(); handlers.Wait() })
	handlers.Go(func() {
		for c, err := listener.Accept(); err == nil; c, err = listener.Accept() {
			handlers.Go(func() { s.serve(c) })
		}
	})
	target, err := ParseTarget("stomp://" + listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	return target
}

func (s *faultyServer) serve(c net.Conn) {
	defer c.Close()
	for reader := bufio.NewReader(c); ; {
		frame, err := reader.ReadString(0)
		frame = strings.TrimLeft(frame, "\n")
		if err != nil || strings.HasPrefix(frame, "DISCONNECT") {
			return
		}
		s.mu.Lock()
		switch command, _, _ := strings.Cut(frame, "\n"); command {
		case "CONNECT":
			_, _ = c.Write([]byte("CONNECTED\n\n\x00"))
		case "SUBSCRIBE":
			s.subscriber = c
			_, _ = c.Write([]byte("RECEIPT\nreceipt-id:subscribed\n\n\x00"))
		case "SEND":
			_, _ = s.subscriber.Write(bytes.Repeat([]byte("MESSAGE"+frame[len(command):]), s.copies(s.passed)))
			s.passed++
		}
		s.mu.Unlock()
	}
}

func TestRepeatDoesNotHideALoss(t *testing.T) {
	server := &faultyServer{copies: func(n int) int { return []int{1, 0, 2, 1}[n] }}
	load := DefaultLoad()
	load.Publish = server.start(t)
	load.Subscribe, load.Duration, load.Count, load.Patience = load.Publish, 0, 4, time.Second

	result, err := Run(t.Context(), load, func(Progress) {})
	if err != nil || result.Sent != 4 || result.Delivered != 3 || result.Lost != 1 || result.Repeated != 1 || result.Fault() == nil {
		t.Errorf("got %+v and %v, want one lost and one repeated", result, err)
	}
}

func TestBadTargetIsRefusedWithoutItsPassword(t *testing.T) {
	for _, text := range []string{"nats://u:secret@h", "mqtt://u:secret@h:port", "mqtt://u:secret@h/a/#", "room://u:secret@h/service", "stomp://u:secret@h/a%0Ab"} {
		if _, err := ParseTarget(text); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

// FuzzProtocolClients holds that whatever a server sends, each client takes whole frames from it or gives an error.
func FuzzProtocolClients(f *testing.F) {
	f.Add([]byte("\x32\x07\x00\x01a\x00\x01hi\x40\x02\x00\x01"))
	f.Add([]byte("\nMESSAGE\nack:1\n\nbody\x00RECEIPT\n\n\x00"))
	f.Add([]byte("<?xml?><stream:stream> <message id='1'><body>~RUN01</body></message><iq type='get'/>"))
	f.Fuzz(func(t *testing.T, data []byte) {
		for name, s := range schemes {
			c := &conn{protocolClient: s.newClient(), load: &Load{Size: 4}, mark: []byte("~RUN01"), subscriber: len(data)%2 == 0, unread: data}
			err := c.events(func(e event) {
				if !bytes.Contains(data, e.payload) {
					t.Errorf("%s made up the payload %q", name, e.payload)
				}
			})
			if rest, _ := c.cut(c.unread); err == nil && rest > 0 {
				t.Errorf("%s left a whole frame unread", name)
			}
		}
	})
}
