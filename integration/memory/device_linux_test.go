//go:build !race

package memory

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/coder/websocket"

	"bridge/integration/internal/peer"
)

// The first bytes of MQTT's packets.
const (
	connect   = 0x10
	connack   = 0x20
	publish   = 0x30
	puback    = 0x40
	subscribe = 0x82
	suback    = 0x90

	retain = 0x01
	qos1   = 0x02
)

// A device is an MQTT 3.1.1 client that reads only when it is asked to, and keeps nothing. So a test can have thousands.
type device struct {
	net.Conn
	in *bufio.Reader
}

// A login says how a device connects.
type login struct {
	name      string
	stored    bool
	keepAlive byte
	over      string // "tls", "websocket", or else plain TCP
}

func (b broker) dial(l login) device {
	b.t.Helper()
	conn := b.open(l.over)
	b.t.Cleanup(func() { _ = conn.Close() })
	d := device{conn, bufio.NewReaderSize(conn, 512)}
	flags := byte(0x02)
	if l.stored {
		flags = 0
	}
	peer.Check(b.t, d.send(connect, field("MQTT"), []byte{4, flags, 0, l.keepAlive}, field(l.name)))
	peer.Check(b.t, d.await(connack))
	return d
}

func (b broker) open(over string) net.Conn {
	b.t.Helper()
	switch over {
	case "tls":
		certificate, err := os.ReadFile(b.CertFile())
		peer.Check(b.t, err)
		config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "localhost"}
		config.RootCAs.AppendCertsFromPEM(certificate)
		return tls.Client(b.openTCP(b.TLSAddr("mqtt")), config)
	case "websocket":
		ws, _, err := websocket.Dial(b.t.Context(), b.URL("http")+"/mqtt", &websocket.DialOptions{Subprotocols: []string{"mqtt"}})
		peer.Check(b.t, err)
		return websocket.NetConn(b.t.Context(), ws, websocket.MessageBinary)
	default:
		return b.openTCP(b.Addr("mqtt"))
	}
}

func (b broker) openTCP(addr string) net.Conn {
	b.t.Helper()
	// With loopback's large segments, the kernel would take megabytes for each device that does not read.
	dialer := net.Dialer{Control: func(_, _ string, socket syscall.RawConn) (err error) {
		set := func(fd uintptr) { err = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_MAXSEG, 1400) }
		failure := socket.Control(set)
		return cmp.Or(failure, err)
	}}
	conn, err := dialer.DialContext(b.t.Context(), "tcp", addr)
	peer.Check(b.t, err)
	return conn
}

func field(text string) []byte {
	return append(binary.BigEndian.AppendUint16(nil, uint16(len(text))), text...)
}

func header(first byte, length int) []byte {
	return binary.AppendUvarint([]byte{first}, uint64(length))
}

func (d device) send(first byte, parts ...[]byte) error {
	length := 0
	for _, part := range parts {
		length += len(part)
	}
	_ = d.SetWriteDeadline(time.Now().Add(3 * peer.Patience))
	packet := append(net.Buffers{header(first, length)}, parts...)
	_, err := packet.WriteTo(d.Conn)
	return err
}

// next reads a packet's fixed header.
func (d device) next() (first byte, length int, err error) {
	_ = d.SetReadDeadline(time.Now().Add(3 * peer.Patience))
	if first, err = d.in.ReadByte(); err != nil {
		return 0, 0, err
	}
	n, err := binary.ReadUvarint(d.in)
	return first, int(n), err
}

// await skips packets up to one of that kind.
func (d device) await(kind byte) error {
	for {
		first, length, err := d.next()
		if err == nil {
			_, err = d.in.Discard(length)
		}
		if err != nil || first == kind {
			return err
		}
	}
}

// subscribe does not wait for the answer, which expect skips.
func (d device) subscribe(filter string, qos byte) error {
	return d.send(subscribe, []byte{0, 1}, field(filter), []byte{qos})
}

// publish waits for the PUBACK if flags ask for one.
func (d device) publish(flags byte, topic string, body []byte) error {
	if flags&qos1 == 0 {
		return d.send(publish|flags, field(topic), body)
	}
	if err := d.send(publish|flags, field(topic), []byte{0, 1}, body); err != nil {
		return err
	}
	return d.await(puback)
}

// publishMany sends n messages at QoS 1, some hundreds at a time.
func (d device) publishMany(flags byte, n int, topic func(i int) string, body []byte) error {
	for sent := 0; sent < n; {
		var packets []byte
		run := min(n-sent, 500)
		for i := range run {
			name := field(topic(sent + i))
			packets = append(append(packets, header(publish|qos1|flags, len(name)+2+len(body))...), name...)
			packets = append(binary.BigEndian.AppendUint16(packets, uint16(i+1)), body...)
		}
		_ = d.SetWriteDeadline(time.Now().Add(peer.Patience))
		if _, err := d.Write(packets); err != nil {
			return err
		}
		for range run {
			if err := d.await(puback); err != nil {
				return err
			}
		}
		sent += run
	}
	return nil
}

// expect reads n messages that have that body, and acks those that need it.
func (d device) expect(n int, body []byte) error {
	piece := make([]byte, min(len(body), 32*kb))
	for got := 0; got < n; {
		first, length, err := d.next()
		if err != nil {
			return fmt.Errorf("after %d of %d messages: %w", got, n, err)
		}
		if first&0xf0 != publish {
			_, _ = d.in.Discard(length) // the next read fails too
			continue
		}
		if length < len(body) {
			return fmt.Errorf("message %d has only %d bytes", got+1, length)
		}
		head := make([]byte, length-len(body))
		_, _ = io.ReadFull(d.in, head) // likewise
		for rest := body; len(rest) > 0; {
			read, err := io.ReadFull(d.in, piece[:min(len(rest), len(piece))])
			if err != nil || !bytes.HasPrefix(rest, piece[:read]) {
				return fmt.Errorf("message %d differs after %d bytes (%w)", got+1, len(body)-len(rest), err)
			}
			rest = rest[read:]
		}
		if first&qos1 != 0 {
			if err := d.send(puback, head[len(head)-2:]); err != nil {
				return err
			}
		}
		got++
	}
	return nil
}

// awaitBytes waits until the broker has sent that much more, and leaves it unread.
func (d device) awaitBytes(n int) error {
	_ = d.SetReadDeadline(time.Now().Add(peer.Patience))
	_, err := d.in.Peek(n)
	return err
}
