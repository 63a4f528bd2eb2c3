package transport

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/coder/websocket"
)

// upgrade serves h over TLS and returns its listener, and a client of it that has dev1's certificate.
func upgrade(t *testing.T, h WebSocket, subprotocols ...string) (*Listener, *websocket.Conn) {
	t.Helper()
	serverTLS, clientTLS := mutualTLS()
	l := listen(t, "tls://127.0.0.1:0", ListenOptions{TLS: serverTLS})
	go func() { _ = (&http.Server{Handler: h, ReadHeaderTimeout: patience}).Serve(l) }()
	ws, _, err := websocket.Dial(t.Context(), "wss://"+l.Addr().String(), &websocket.DialOptions{
		Subprotocols: subprotocols,
		HTTPClient:   &http.Client{Transport: &http.Transport{TLSClientConfig: clientTLS}},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = ws.CloseNow() })
	return l, ws
}

func send(t *testing.T, ws *websocket.Conn, kind websocket.MessageType, message []byte) {
	t.Helper()
	if err := ws.Write(t.Context(), kind, message); err != nil {
		t.Fatal(err)
	}
}

func expect(t *testing.T, ws *websocket.Conn, wantKind websocket.MessageType, want string) {
	t.Helper()
	if kind, got, err := ws.Read(t.Context()); kind != wantKind || string(got) != want {
		t.Fatalf("got %v %q (%v), want %v %q", kind, got, err, wantKind, want)
	}
}

func TestWebSocketIsOneStreamWhateverTheMessages(t *testing.T) {
	received := make(chan []byte, 1)
	_, ws := upgrade(t, WebSocket{Text: true, Serve: func(conn net.Conn) { received <- must(io.ReadAll(conn)) }})
	large := bytes.Repeat([]byte("large"), 200_000)
	send(t, ws, websocket.MessageText, []byte("a"))
	send(t, ws, websocket.MessageBinary, nil)
	send(t, ws, websocket.MessageBinary, large)
	_ = ws.Close(websocket.StatusNormalClosure, "")
	if got := <-received; !bytes.Equal(got, append([]byte("a"), large...)) {
		t.Fatalf("got %d bytes", len(got))
	}
}

func TestTextWebSocketSendsOtherBytesAsBinary(t *testing.T) {
	_, ws := upgrade(t, WebSocket{Text: true, Subprotocols: []string{"v2", "v1"}, Serve: func(conn net.Conn) {
		_, _ = conn.Write([]byte("é"))
		_, _ = conn.Write([]byte("\xff"))
	}}, "v1", "v2")
	expect(t, ws, websocket.MessageText, "é")
	expect(t, ws, websocket.MessageBinary, "\xff")
	if ws.Subprotocol() != "v2" {
		t.Fatal(ws.Subprotocol())
	}
}

func TestBinaryWebSocketRefusesText(t *testing.T) {
	_, ws := upgrade(t, WebSocket{Serve: func(conn net.Conn) {
		_, err := io.ReadAll(conn)
		_, _ = io.WriteString(conn, err.Error())
	}})
	send(t, ws, websocket.MessageText, []byte("a"))
	expect(t, ws, websocket.MessageBinary, errTextMessage.Error())
}

func TestWebSocketCanSayFarewellAfterAnInterrupt(t *testing.T) {
	_, ws := upgrade(t, WebSocket{Serve: func(conn net.Conn) {
		r := NewReader(conn)
		r.BeforeRead = func() { go r.Interrupt(errors.New("farewell")) }
		_, _ = io.WriteString(conn, r.Fill().Error())
		Linger(conn)
	}})
	expect(t, ws, websocket.MessageBinary, "farewell")
	if _, _, err := ws.Read(t.Context()); websocket.CloseStatus(err) != websocket.StatusNormalClosure {
		t.Fatal(err)
	}
}

func TestWebSocketKnowsItsPeer(t *testing.T) {
	_, ws := upgrade(t, WebSocket{Serve: func(conn net.Conn) {
		if remote, ok := conn.RemoteAddr().(*net.TCPAddr); ok && remote.IP.IsLoopback() {
			tellPeerName(conn)
		}
	}})
	send(t, ws, websocket.MessageBinary, []byte{1})
	expect(t, ws, websocket.MessageBinary, "dev1, encrypted: true")
}

func TestShutdownWaitsForAWebSocketsHandler(t *testing.T) {
	t.Parallel()
	var returned atomic.Bool
	l, ws := upgrade(t, WebSocket{Serve: func(conn net.Conn) {
		greet(conn)
		returned.Store(true)
	}})
	expect(t, ws, websocket.MessageBinary, "\x01")
	l.Shutdown()
	if !returned.Load() {
		t.Fatal("the handler still runs")
	}
}
