// Package stomptest is a STOMP client for tests. It shares no code with the
// broker and escapes nothing, so a test sees and says what is on the wire.
package stomptest

import (
	"bufio"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// patience bounds every wait. Only a failing test uses it up.
const patience = time.Minute

// A Frame is what the server sent.
type Frame struct {
	Command string
	Headers []string // as NAME:VALUE
	Body    string
}

// Get returns the value of the first header with that name, or "".
func (f Frame) Get(name string) string {
	for _, h := range f.Headers {
		if value, ok := strings.CutPrefix(h, name+":"); ok {
			return value
		}
	}
	return ""
}

// ID returns the header with which a 1.2 client acks f.
func (f Frame) ID() string { return "id:" + f.Get("ack") }

// A Client fails its test when the server does not answer as a method expects.
type Client struct {
	t        testing.TB
	conn     net.Conn
	reader   *bufio.Reader
	receipts int
	messages []Frame // those that came before an awaited receipt
}

// Dial opens a connection and sends nothing.
func Dial(t testing.TB, addr string) *Client {
	t.Helper()
	conn, err := net.DialTimeout("tcp", addr, patience)
	if err != nil {
		t.Fatal(err)
	}
	return New(t, conn)
}

// New is Dial for a connection that is open already. The end of the test closes it.
func New(t testing.TB, conn net.Conn) *Client {
	c := &Client{t: t, conn: conn, reader: bufio.NewReader(conn)}
	t.Cleanup(c.Drop)
	return c
}

// Connect logs in with STOMP 1.2, unless headers give an accept-version.
func (c *Client) Connect(headers ...string) *Client {
	c.t.Helper()
	c.Write("CONNECT", append(slices.Clip(headers), "accept-version:1.2")...)
	if f := c.Read(); f.Command != "CONNECTED" {
		c.t.Fatalf("got %q, want CONNECTED", f)
	}
	return c
}

// Raw writes bytes as they are.
func (c *Client) Raw(text string) {
	c.t.Helper()
	_ = c.conn.SetWriteDeadline(time.Now().Add(patience)) // on a closed connection the write fails
	if _, err := io.WriteString(c.conn, text); err != nil {
		c.t.Fatal(err)
	}
}

// Encode returns a frame's bytes.
func Encode(command, body string, headers ...string) string {
	return strings.Join(append([]string{command}, headers...), "\n") + "\n\n" + body + "\x00"
}

// Write sends a frame with no body, and does not wait.
func (c *Client) Write(command string, headers ...string) {
	c.t.Helper()
	c.Raw(Encode(command, "", headers...))
}

// Do sends a frame with no body, and waits for its receipt.
func (c *Client) Do(command string, headers ...string) {
	c.t.Helper()
	c.request(command, "", headers)
}

// Send publishes a message and waits for its receipt.
func (c *Client) Send(destination, body string, headers ...string) {
	c.t.Helper()
	c.request("SEND", body, append([]string{"destination:" + destination, "content-length:" + strconv.Itoa(len(body))}, headers...))
}

// Subscribe waits for the receipt. The id is 0, unless headers give one.
func (c *Client) Subscribe(destination string, headers ...string) *Client {
	c.t.Helper()
	c.Do("SUBSCRIBE", append(slices.Clip(headers), "id:0", "destination:"+destination)...)
	return c
}

func (c *Client) request(command, body string, headers []string) {
	c.t.Helper()
	c.receipts++
	id := "r" + strconv.Itoa(c.receipts)
	c.Raw(Encode(command, body, append(slices.Clip(headers), "receipt:"+id)...))
	c.AwaitReceipt(id)
}

// AwaitReceipt keeps the messages that come first for Next.
func (c *Client) AwaitReceipt(id string) {
	c.t.Helper()
	f := c.Read()
	for ; f.Command == "MESSAGE"; f = c.Read() {
		c.messages = append(c.messages, f)
	}
	if f.Command != "RECEIPT" || f.Get("receipt-id") != id {
		c.t.Fatalf("got %.200q, want the RECEIPT for %s", f, id)
	}
}

// Next returns the next MESSAGE.
func (c *Client) Next() Frame {
	c.t.Helper()
	if len(c.messages) > 0 {
		f := c.messages[0]
		c.messages = c.messages[1:]
		return f
	}
	f := c.Read()
	if f.Command != "MESSAGE" {
		c.t.Fatalf("got %.200q, want a MESSAGE", f)
	}
	return f
}

// Expect returns the next messages, which must have these bodies.
func (c *Client) Expect(bodies ...string) []Frame {
	c.t.Helper()
	frames := make([]Frame, len(bodies))
	for i, body := range bodies {
		if frames[i] = c.Next(); frames[i].Body != body {
			c.t.Fatalf("got %.200q, want the body %.200q", frames[i], body)
		}
	}
	return frames
}

// Refused expects an ERROR whose text holds reason, after any messages, and then the end of the connection.
func (c *Client) Refused(reason string) Frame {
	c.t.Helper()
	f := c.Read()
	for f.Command == "MESSAGE" {
		f = c.Read()
	}
	if f.Command != "ERROR" || f.Get("message") == "" || !strings.Contains(f.Body, reason) {
		c.t.Fatalf("got %.300q, want an ERROR that says %s", f, reason)
	}
	c.awaitEnd()
	return f
}

// Disconnect leaves in the orderly way, and waits until the server has closed the connection.
func (c *Client) Disconnect() {
	c.t.Helper()
	c.Do("DISCONNECT")
	c.awaitEnd()
}

func (c *Client) awaitEnd() {
	c.t.Helper()
	if rest, err := io.ReadAll(c.reader); err != nil || strings.Trim(string(rest), "\n") != "" {
		c.t.Fatalf("got %.200q, %v; want the end of the connection", rest, err)
	}
	c.Drop()
}

// Drop closes the connection without a word.
func (c *Client) Drop() { _ = c.conn.Close() }

// HalfClose says that the client will write no more. It needs a TCP connection.
func (c *Client) HalfClose() {
	c.t.Helper()
	if conn, ok := c.conn.(*net.TCPConn); !ok || conn.CloseWrite() != nil {
		c.t.Fatal("cannot close the connection for writing")
	}
}

// AwaitBeat waits for a heart-beat.
func (c *Client) AwaitBeat() {
	c.t.Helper()
	if line := c.until('\n'); line != "" {
		c.t.Fatalf("got %q, want a heart-beat", line)
	}
}

// Read returns the next frame of any kind.
func (c *Client) Read() Frame {
	c.t.Helper()
	var f Frame
	for f.Command == "" {
		f.Command = c.until('\n')
	}
	for line := c.until('\n'); line != ""; line = c.until('\n') {
		f.Headers = append(f.Headers, line)
	}
	length, _ := strconv.Atoi(f.Get("content-length"))
	for f.Body = c.until(0); len(f.Body) < length; {
		f.Body += "\x00" + c.until(0)
	}
	if rest := c.until('\n'); rest != "" {
		c.t.Fatalf("%q follows a frame in place of one LF", rest)
	}
	return f
}

func (c *Client) until(delimiter byte) string {
	c.t.Helper()
	_ = c.conn.SetReadDeadline(time.Now().Add(patience)) // on a closed connection the read fails
	text, err := c.reader.ReadString(delimiter)
	if err != nil {
		c.t.Fatalf("after %.200q: %v", text, err)
	}
	return text[:len(text)-1]
}
