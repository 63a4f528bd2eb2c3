package transport

import (
	"crypto/tls"
	"encoding/binary"
	"net"
	"slices"
)

const (
	recordHeader = 5
	// recordOverhead is more than the header, the IV, the MAC and the padding of any cipher suite.
	recordOverhead = 80

	changeCipherSpec = 20
	handshakeRecord  = 22
)

// ServeTLS is tls.Server, but writes no record larger than what recordSize returns, unless that is nil or zero.
// To bound the handshake too, config must not allow TLS 1.3, which encrypts it.
func ServeTLS(conn net.Conn, config *tls.Config, recordSize func() int) net.Conn {
	size := 0
	if recordSize != nil {
		size = recordSize()
	}
	if size == 0 {
		return tls.Server(conn, config)
	}
	return smallRecords{tls.Server(&handshakeSplitter{Conn: conn, most: size - recordHeader}, config), size - recordOverhead}
}

// smallRecords bounds the records of data, of which crypto/tls makes at least one for each write.
type smallRecords struct {
	*tls.Conn
	most int
}

func (c smallRecords) Write(p []byte) (written int, err error) {
	for piece := range slices.Chunk(p, c.most) {
		n, err := c.Conn.Write(piece)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// ConnectionState shakes hands first, because an http.Server does that only for a *tls.Conn.
func (c smallRecords) ConnectionState() tls.ConnectionState {
	_ = c.Handshake() // the first read fails likewise
	return c.Conn.ConnectionState()
}

// A handshakeSplitter lies under TLS, which writes only whole records. It splits
// those of the handshake until encryption begins, as RFC 5246, section 6.2.1, allows.
type handshakeSplitter struct {
	net.Conn
	most      int
	encrypted bool
}

func (c *handshakeSplitter) Write(p []byte) (int, error) {
	if c.encrypted {
		return c.Conn.Write(p)
	}
	var split []byte
	rest := p
	for len(rest) > recordHeader && rest[0] == handshakeRecord {
		end := min(recordHeader+int(binary.BigEndian.Uint16(rest[3:])), len(rest))
		for piece := range slices.Chunk(rest[recordHeader:end], c.most) {
			split = binary.BigEndian.AppendUint16(append(split, rest[:3]...), uint16(len(piece)))
			split = append(split, piece...)
		}
		rest = rest[end:]
	}
	c.encrypted = len(rest) > 0 && rest[0] == changeCipherSpec
	if _, err := c.Conn.Write(append(split, rest...)); err != nil {
		return 0, err
	}
	return len(p), nil
}

// NetConn returns the connection under the splitter.
func (c *handshakeSplitter) NetConn() net.Conn { return c.Conn }

func (c *handshakeSplitter) CloseWrite() error { return closeWrite(c.Conn) }
