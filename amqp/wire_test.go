package amqp_test

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"runtime"
	"strings"
	"testing"
	"time"

	"bridge/amqp"
	"bridge/amqp/internal/codec"
	"bridge/core"
	"bridge/integration/coretest"
)

func frame(t codec.FrameType, channel uint16, payload string) string {
	return string(codec.AppendPrefix(nil, codec.Prefix{Type: t, Channel: channel, Size: uint32(len(payload))})) + payload + "\xce"
}

func method(channel uint16, m codec.Method, arguments string) string {
	return frame(codec.MethodFrame, channel, string(binary.BigEndian.AppendUint32(nil, uint32(m)))+arguments)
}

func header(size uint64, properties string) string {
	return frame(codec.HeaderFrame, 1, "\x00\x3c\x00\x00"+string(binary.BigEndian.AppendUint64(nil, size))+properties)
}

func startOK(mechanism, response string) string {
	return codec.ProtocolHeader + method(0, codec.ConnectionStartOK, string(new(codec.Writer).Long(0).ShortString(mechanism).LongString(response).ShortString("").B))
}

func tuned(channels uint16, frameMax uint32, heartbeat uint16) string {
	return startOK("PLAIN", "\x00a\x00b") + method(0, codec.ConnectionTuneOK, string(new(codec.Writer).Short(channels).Long(frameMax).Short(heartbeat).B))
}

var (
	openHost = method(0, codec.ConnectionOpen, "\x01/\x00\x00")
	opened   = tuned(9, 4096, 0) + openHost + method(1, codec.ChannelOpen, "\x00")
	declareQ = method(1, codec.QueueDeclare, "\x00\x00\x01q\x00\x00\x00\x00\x00")
	publishQ = method(1, codec.BasicPublish, "\x00\x00\x00\x01q\x00")
	consumeQ = method(1, codec.BasicConsume, "\x00\x00\x01q\x01c\x00\x00\x00\x00\x00")
)

// A wire is a connection on which the test writes the bytes itself.
type wire struct {
	t testing.TB
	net.Conn
	in      *bufio.Reader
	payload []byte
}

func (f *fixture) dial(bytes string) *wire {
	f.t.Helper()
	conn, err := net.Dial("tcp", f.addr)
	must(f.t, err)
	f.t.Cleanup(func() { conn.Close() })
	must(f.t, conn.SetDeadline(time.Now().Add(patience)))
	_, err = io.WriteString(conn, bytes)
	must(f.t, err)
	return &wire{t: f.t, Conn: conn, in: bufio.NewReader(conn), payload: make([]byte, 8<<10)}
}

func (w *wire) next() (codec.FrameType, []byte) {
	_, err := io.ReadFull(w.in, w.payload[:codec.PrefixBytes])
	prefix := codec.ParsePrefix(w.payload)
	if err == nil {
		_, err = io.ReadFull(w.in, w.payload[:prefix.Size+1])
	}
	if err != nil {
		w.t.Fatal(err)
	}
	return prefix.Type, w.payload[:prefix.Size]
}

// await skips to a method, and returns its arguments.
func (w *wire) await(want codec.Method) []byte {
	for {
		kind, payload := w.next()
		if m, arguments, _ := codec.SplitMethod(payload); kind == codec.MethodFrame && m == want {
			return arguments
		}
	}
}

func TestBadInputGetsTheSpecificationsError(t *testing.T) {
	f := start(t)
	for what, c := range map[string]struct {
		bytes string
		code  uint16
	}{
		"an unknown mechanism":       {startOK("ODD", ""), 503},
		"PLAIN with no password":     {startOK("PLAIN", "a"), 502},
		"EXTERNAL without TLS":       {startOK("EXTERNAL", ""), 403},
		"a channel before the login": {codec.ProtocolHeader + method(1, codec.ChannelOpen, "\x00"), 503},
		"a tiny frame_max":           {tuned(0, 4095, 0), 530},
		"a huge frame_max":           {tuned(0, 1<<20, 0), 530},
		"too many channels":          {tuned(2048, 0, 0), 530},
		"an unlisted vhost":          {tuned(0, 0, 0) + method(0, codec.ConnectionOpen, "\x01x\x00\x00"), 530},
		"a channel past the limit":   {opened + method(10, codec.ChannelOpen, "\x00"), 530},
		"a second channel.open":      {opened + method(1, codec.ChannelOpen, "\x00"), 504},
		"a channel that is not open": {opened + method(2, codec.TxSelect, ""), 504},
		"a frame past the limit":     {opened + "\x03\x00\x01\x7f\xff\xff\xff", 501},
		"a wrong end":                {opened + strings.TrimSuffix(declareQ, "\xce") + "!", 501},
		"an unknown type of frame":   {opened + frame(9, 0, ""), 501},
		"a short method":             {opened + method(1, codec.QueueDeclare, "\x00\x00\x09q"), 501},
		"an unknown method":          {opened + method(1, 77<<16, ""), 540},
		"immediate":                  {opened + method(1, codec.BasicPublish, "\x00\x00\x00\x01q\x02"), 540},
		"a prefetch in bytes":        {opened + method(1, codec.BasicQoS, "\x00\x00\x00\x01\x00\x00\x00"), 540},
		"a header out of turn":       {opened + header(0, "\x00\x00"), 505},
		"a body out of turn":         {opened + publishQ + frame(codec.BodyFrame, 1, "a"), 505},
		"a method out of turn":       {opened + publishQ + declareQ, 505},
		"a body past its size":       {opened + publishQ + header(1, "\x00\x00") + frame(codec.BodyFrame, 1, "ab"), 501},
		"bad properties":             {opened + publishQ + header(0, "\x80\x00"), 501},
		"a consumer tag twice":       {opened + declareQ + consumeQ + consumeQ, 530},
	} {
		if got := f.dial(c.bytes).await(codec.ConnectionClose); binary.BigEndian.Uint16(got) != c.code {
			t.Errorf("%s: got %d %q, want %d", what, binary.BigEndian.Uint16(got), got[3:], c.code)
		}
	}
	if got, _ := io.ReadAll(f.dial("AMQP\x00\x01\x00\x00").in); string(got) != codec.ProtocolHeader {
		t.Errorf("a client of AMQP 1.0 is told %q", got)
	}
}

func TestMethodBehindTheCloseOKOfAFailedChannelIsPassedOver(t *testing.T) {
	w := start(t).dial(opened + consumeQ + method(1, codec.ChannelCloseOK, "") + declareQ + method(1, codec.ChannelOpen, "\x00") + method(1, codec.TxSelect, ""))
	w.await(codec.ChannelClose)
	w.await(codec.TxSelectOK)
}

func TestSilentClientGetsHeartbeatsAndIsThenDropped(t *testing.T) {
	f := start(t)
	w := f.dial(tuned(0, 0, 1) + openHost)
	w.await(codec.ConnectionOpenOK)
	if kind, _ := w.next(); kind != codec.HeartbeatFrame {
		t.Errorf("a frame of type %d came", kind)
	}
	if got := w.await(codec.ConnectionClose); !strings.Contains(string(got), "heartbeat") {
		t.Errorf("the reason is %q", got)
	}
}

func TestRemovedVirtualHostEndsItsConnections(t *testing.T) {
	f := start(t)
	w := f.dial(tuned(0, 0, 0) + method(0, codec.ConnectionOpen, "\x04shop\x00\x00"))
	w.await(codec.ConnectionOpenOK)
	f.server.Configure(amqp.Options{})
	if got := w.await(codec.ConnectionClose); !strings.Contains(string(got), "amqp.vhosts") {
		t.Errorf("the reason is %q", got)
	}
}

func TestMessageAllocatesOnceOnItsWayInAndNotOnItsWayOut(t *testing.T) {
	const batch, rounds = 200, 20
	broker, _ := coretest.Open(t, t.TempDir())
	w := serve(t, broker).dial(opened + declareQ + consumeQ)
	w.await(codec.BasicConsumeOK)
	messages := []byte(strings.Repeat(publishQ+header(2, "\xa0\x00\x03a/b\x00\x00\x00\x08\x01aS\x00\x00\x00\x01b")+frame(codec.BodyFrame, 1, "hi"), batch))
	ackAll := []byte(method(1, codec.BasicAck, "\x00\x00\x00\x00\x00\x00\x00\x00\x01"))
	var before, after runtime.MemStats
	for round := range rounds + 1 {
		if round == 1 {
			runtime.ReadMemStats(&before)
		}
		_, err := w.Write(messages)
		must(t, err)
		for range batch {
			w.await(codec.BasicDeliver)
		}
		_, err = w.Write(ackAll)
		must(t, err)
	}
	runtime.ReadMemStats(&after)
	if each := float64(after.Mallocs-before.Mallocs) / (batch * rounds); each > 1.9 {
		t.Errorf("each message takes %.2f allocations", each)
	}
}

func FuzzConnection(f *testing.F) {
	f.Add(declareQ + consumeQ + publishQ + header(2, "\x00\x00") + frame(codec.BodyFrame, 1, "h") + frame(codec.BodyFrame, 1, "i"))
	f.Add(declareQ + method(1, codec.TxSelect, "") + method(1, codec.BasicGet, "\x00\x00\x00\x00") +
		method(1, codec.BasicNack, "\x00\x00\x00\x00\x00\x00\x00\x00\x01") + method(1, codec.TxCommit, "") + method(1, codec.ChannelClose, ""))
	f.Add(declareQ + method(1, codec.QueueBind, "\x00\x00\x00\x09amq.topic\x03#.a\x00\x00\x00\x00\x00") + method(1, codec.QueueDelete, "\x00\x00\x00\x00"))
	broker, _ := coretest.Open(f, f.TempDir())
	server, err := amqp.NewServer(broker, amqp.Options{})
	must(f, err)
	f.Fuzz(func(t *testing.T, input string) {
		near, far := net.Pipe()
		go io.Copy(io.Discard, near) //nolint:errcheck // it ends with the pipe
		go func() {
			_, _ = io.WriteString(near, opened+input) // The server may stop reading.
			near.Close()
		}()
		server.ServeConn(far)
		if left := broker.Operator().Clients(); len(left) > 0 {
			t.Fatalf("%v is left", left)
		}
		if q := broker.Queue("q"); q != nil {
			if stats := q.Stats(); stats.Unacked+stats.Consumers > 0 {
				t.Fatalf("the queue is left with %+v", stats)
			}
			q.Delete()
		}
	})
}

func TestLargeHeaderCountsInTheMemoryLimitWhileItArrives(t *testing.T) {
	const size = 100 << 10
	f := start(t)
	properties := new(codec.Writer).Short(uint16(codec.HasHeaders)).LongString(string(new(codec.Writer).Field("a", codec.String).LongString(strings.Repeat("b", size)).B))
	large := header(0, string(properties.B))
	w := f.dial(tuned(0, 0, 0) + openHost + method(1, codec.ChannelOpen, "\x00") + publishQ + large[:size/2])
	f.eventually("the frame is counted", func() bool { return f.broker.Usage().Memory.Used > size })
	_, err := io.WriteString(w, large[size/2:]+declareQ)
	must(t, err)
	w.await(codec.QueueDeclareOK)
	f.eventually("its memory is free", func() bool { return f.broker.Usage().Memory.Used < size })
}

// tokens is a login whose password is a user, a space, and how long it holds.
type tokens struct{}

func (tokens) Login(c core.Credentials) (core.Identity, error) {
	user, span, _ := strings.Cut(c.Password, " ")
	lasts, err := time.ParseDuration(span)
	return core.Identity{Name: user, Expires: core.Now().Add(lasts)}, err
}

func TestNewSecretGivesTheConnectionItsEnd(t *testing.T) {
	f := start(t)
	f.server.Configure(amqp.Options{Auth: tokens{}})
	update := func(secret string) string {
		return method(0, codec.ConnectionUpdateSecret, string(new(codec.Writer).LongString(secret).ShortString("").B))
	}
	login := startOK("PLAIN", "\x00\x00ann 1h") + method(0, codec.ConnectionTuneOK, strings.Repeat("\x00", 8)) + openHost
	for secret, reason := range map[string]string{"ann 1ms": "has expired", "bob 1h": "another user", "ann": "is refused"} {
		w := f.dial(login + update("ann 2h"))
		w.await(codec.ConnectionUpdateSecretOK)
		_, err := io.WriteString(w, update(secret))
		must(t, err)
		if got := w.await(codec.ConnectionClose); !strings.Contains(string(got), reason) {
			t.Errorf("%s: the reason is %q", secret, got)
		}
	}
}
