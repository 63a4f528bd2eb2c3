package transport

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/coder/websocket"
)

var errTextMessage = errors.New("a text message on a binary WebSocket")

// A WebSocket is an http.Handler that upgrades each request and serves it as a net.Conn.
// It checks no origin: put it behind Origins.Guard.
//
// Reading yields the bytes of all messages, whatever their size, as one stream.
// Each write is one message. A read that times out ends only the read side.
type WebSocket struct {
	Subprotocols []string // the preferred one first
	// Text sends what is UTF-8 as text messages, and takes both kinds.
	// Without it, all messages are binary.
	Text  bool
	Serve func(net.Conn)
}

// Wanted reports whether r asks for a WebSocket with one of h's subprotocols.
func (h WebSocket) Wanted(r *http.Request) bool {
	for _, header := range r.Header.Values("Sec-WebSocket-Protocol") {
		for offered := range strings.SplitSeq(strings.ToLower(header), ",") {
			if slices.Contains(h.Subprotocols, strings.TrimSpace(offered)) {
				return true
			}
		}
	}
	return false
}

func (h WebSocket) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	hijacker := &hijacker{ResponseWriter: w}
	ws, err := websocket.Accept(hijacker, r, &websocket.AcceptOptions{Subprotocols: h.Subprotocols, InsecureSkipVerify: true})
	if err != nil {
		return // Accept has answered
	}
	defer Linger(hijacker.conn)
	ws.SetReadLimit(-1) // messages are streamed, and the adapter bounds its own frames
	conn := &webSocketConn{Conn: hijacker.conn, ws: ws, text: h.Text, remote: hijacker.conn.RemoteAddr()}
	if client, err := netip.ParseAddrPort(r.RemoteAddr); err == nil {
		conn.remote = net.TCPAddrFromAddrPort(client) // which a proxy may have named
	}
	defer conn.Close()
	h.Serve(conn)
}

// A hijacker keeps hold of the connection under a WebSocket. Deadlines are set
// on that, because the library's own close both directions.
type hijacker struct {
	http.ResponseWriter
	conn net.Conn
}

func (h *hijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffers, err := http.NewResponseController(h.ResponseWriter).Hijack()
	h.conn = conn
	return heldConn{conn}, buffers, err
}

// A heldConn stays open until its handler returns, so that the listener waits for the handler.
type heldConn struct{ net.Conn }

func (c heldConn) Close() error { return c.SetDeadline(time.Unix(1, 0)) }

type webSocketConn struct {
	net.Conn // for addresses and deadlines
	ws       *websocket.Conn
	remote   net.Addr
	text     bool
	message  io.Reader // nil between messages
	readErr  error     // stays, because a failed read may have stopped inside a frame
}

func (c *webSocketConn) RemoteAddr() net.Addr { return c.remote }

// NetConn returns the connection under the WebSocket.
func (c *webSocketConn) NetConn() net.Conn { return c.Conn }

func (c *webSocketConn) Read(p []byte) (n int, err error) {
	for n == 0 && len(p) > 0 && c.readErr == nil {
		n, c.readErr = c.read(p)
	}
	return n, c.readErr
}

func (c *webSocketConn) read(p []byte) (int, error) {
	if c.message == nil {
		kind, message, err := c.ws.Reader(context.Background())
		switch {
		case websocket.CloseStatus(err) != -1, errors.Is(err, io.EOF):
			return 0, io.EOF
		case err != nil:
			return 0, err
		case kind == websocket.MessageText && !c.text:
			return 0, errTextMessage
		}
		c.message = message
	}
	n, err := c.message.Read(p)
	if err != nil {
		c.message = nil
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return 0, err // the bytes of a frame that was cut short are still masked
	}
	return n, nil
}

func (c *webSocketConn) Write(p []byte) (int, error) {
	kind := websocket.MessageBinary
	if c.text && utf8.Valid(p) {
		kind = websocket.MessageText
	}
	if err := c.ws.Write(context.Background(), kind, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

// NextWriter returns a writer whose writes are the fragments of one message, so that a large one needs no copy.
func (c *webSocketConn) NextWriter(text bool) (io.WriteCloser, error) {
	kind := websocket.MessageBinary
	if c.text && text {
		kind = websocket.MessageText
	}
	return c.ws.Writer(context.Background(), kind)
}

// Close says goodbye and waits for the peer's answer, for a second at most.
func (c *webSocketConn) Close() error {
	_ = c.SetDeadline(time.Now().Add(lingerTime)) // on a closed connection the rest fails at once
	return c.ws.Close(websocket.StatusNormalClosure, "")
}
