package mosquitto

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"bridge/core"
)

// mosquitto.db is a header and then chunks, each a type and a length of 4 bytes and then a C struct
// with the strings behind it. Numbers are big-endian, except those of 8 bytes, which are the host's.
const dbMagic = "\x00\xb5\x00mosquitto db"

const (
	chunkConfig = iota + 1
	chunkMessage
	chunkClientMessage
	chunkRetained
	chunkSubscription
	chunkClient
)

// The states of a client's message that matter here. In any other, the client has not seen it.
const (
	awaitsPuback   = 3
	awaitsPubrec   = 5
	resendsPubrel  = 6
	awaitsPubcomp  = 9
	directionOut   = 1
	optionNoLocal  = 1 << 2
	optionRetainAs = 1 << 3
)

var errCutShort = errors.New("it is cut short")

// A database is the content of mosquitto.db. Its payloads are slices of the file's bytes.
type database struct {
	version  uint32
	stopped  bool // Mosquitto wrote it as it shut down
	messages map[uint64]*storedMessage
	retained []uint64
	clients  []*storedClient
	byID     map[string]*storedClient

	overrunUser string // what the last client's record wrongly began its user name with, if it did
}

type storedMessage struct {
	source, topic       string
	payload, properties []byte
	expires             core.Instant
	qos                 core.Guarantee
	retain              bool
}

type storedClient struct {
	id, user      string
	doubtful      bool   // the file does not surely tell its user
	port          uint16 // of its listener, or 0
	expiry        uint32
	ends          core.Instant
	subscriptions []storedSubscription
	in, out       []clientMessage
}

type storedSubscription struct {
	filter     string
	identifier uint32
	qos        core.Guarantee
	options    byte
}

// A clientMessage is a client's claim on a stored message.
type clientMessage struct {
	message     uint64
	packetID    uint16
	qos         core.Guarantee
	state       byte
	retain, dup bool
}

// released reports whether the client has answered a QoS 2 message with PUBREC.
func (m clientMessage) released() bool {
	return m.qos == core.ExactlyOnce && (m.state == resendsPubrel || m.state == awaitsPubcomp)
}

// sent reports whether the client may have the message under its packet identifier.
func (m clientMessage) sent() bool {
	return m.qos > core.AtMostOnce && m.packetID != 0 && (m.dup || m.state == awaitsPuback || m.state == awaitsPubrec || m.released())
}

func parseDatabase(data []byte) (*database, error) {
	db := &database{stopped: true, messages: map[uint64]*storedMessage{}, byID: map[string]*storedClient{}}
	if len(data) == 0 { // Mosquitto takes it for an empty one too
		return db, nil
	}
	if !bytes.HasPrefix(data, []byte(dbMagic)) {
		return nil, errors.New("it is not a database of Mosquitto's")
	}
	file := cursor{rest: data}
	file.take(len(dbMagic) + 4) // and a checksum that is always 0
	db.version = file.uint32()
	if file.err == nil && db.version != 5 && db.version != 6 {
		return nil, fmt.Errorf("its format is version %d, and only 5 and 6 are read; Mosquitto 2.0 rewrites an older one when it stops", db.version)
	}
	for file.err == nil && len(file.rest) > 0 {
		offset, kind := len(data)-len(file.rest), file.uint32()
		chunk := cursor{rest: file.take(int(file.uint32()))}
		if file.err == nil {
			db.readChunk(kind, &chunk)
		}
		if err := errors.Join(file.err, chunk.err); err != nil {
			return nil, fmt.Errorf("the record at byte %d is damaged: %w", offset, err)
		}
	}
	return db, file.err
}

// readChunk passes over a kind that it does not know, as Mosquitto does.
func (db *database) readChunk(kind uint32, c *cursor) {
	switch kind {
	case chunkConfig:
		c.take(8) // the last id
		db.stopped = c.byte() != 0
	case chunkMessage:
		db.readMessage(c)
	case chunkClientMessage:
		db.readClientMessage(c)
	case chunkRetained:
		db.retained = append(db.retained, c.id())
	case chunkSubscription:
		db.readSubscription(c)
	case chunkClient:
		db.readClient(c)
	}
}

// client returns the client with an id, and makes it if there is none.
func (db *database) client(id string) *storedClient {
	if db.byID[id] == nil {
		db.byID[id] = &storedClient{id: id}
		db.clients = append(db.clients, db.byID[id])
	}
	return db.byID[id]
}

func (db *database) readMessage(c *cursor) {
	id, m := c.id(), &storedMessage{expires: c.time()}
	payloadBytes := c.uint32()
	c.take(2) // the publisher's packet identifier
	sourceBytes, userBytes, topicBytes := c.uint16(), c.uint16(), c.uint16()
	c.take(2) // the publisher's port
	m.qos, m.retain = c.qos(), c.byte() != 0
	m.source = c.text(sourceBytes)
	c.text(userBytes)
	m.topic, m.payload = c.text(topicBytes), c.take(int(payloadBytes))
	if length, n := binary.Uvarint(c.rest); n > 0 {
		c.take(n)
		m.properties = c.take(int(min(length, maxPayloadBytes)))
	}
	db.messages[id] = m
}

// readClientMessage leaves out the properties, which are the identifiers of the client's subscriptions.
func (db *database) readClientMessage(c *cursor) {
	m := clientMessage{message: c.id(), packetID: c.uint16()}
	idBytes := c.uint16()
	m.qos, m.state = c.qos(), c.byte()
	flags, direction := c.byte(), c.byte()
	m.retain, m.dup = flags>>4 != 0, flags&0x0f != 0
	client := db.client(c.text(idBytes))
	if direction == directionOut {
		client.out = append(client.out, m)
	} else {
		client.in = append(client.in, m)
	}
}

func (db *database) readSubscription(c *cursor) {
	s := storedSubscription{identifier: c.uint32()}
	idBytes, filterBytes := c.uint16(), c.uint16()
	s.qos, s.options = c.qos(), c.byte()
	c.skipPadding(int(idBytes) + int(filterBytes))
	client := db.client(c.text(idBytes))
	s.filter = c.text(filterBytes)
	client.subscriptions = append(client.subscriptions, s)
}

func (db *database) readClient(c *cursor) {
	ends, expiry := c.time(), c.uint32()
	c.take(2) // the last packet identifier
	var port, userBytes uint16
	idBytes := c.uint16()
	if db.version >= 6 {
		port, userBytes = c.uint16(), c.uint16()
	}
	c.skipPadding(int(idBytes) + int(userBytes))
	client := db.client(c.text(idBytes))
	client.port, client.expiry, client.ends = port, expiry, ends
	db.readUser(client, c.text(userBytes))
}

// readUser mends what Mosquitto before 2.0.16 writes for an anonymous client: the name of the client before it,
// with the bytes of its length swapped. Read so far, the name runs into a NUL. If the next client is
// anonymous too, the length is swapped back, and cannot be told from another session of that user.
func (db *database) readUser(client *storedClient, field string) {
	name, _, overrun := strings.Cut(field, "\x00")
	if overrun {
		db.overrunUser = name
		return
	}
	client.user, client.doubtful = name, db.version < 6 || name != "" && name == db.overrunUser
	db.overrunUser = ""
}

// A cursor reads fields. After its first error they are all zero.
type cursor struct {
	rest []byte
	err  error
}

func (c *cursor) take(n int) []byte {
	if n < 0 || n > len(c.rest) {
		c.rest, c.err = nil, errCutShort
		return nil
	}
	taken := c.rest[:n:n]
	c.rest = c.rest[n:]
	return taken
}

// skipPadding leaves the last n bytes. How much a struct is padded by depends on the processor.
func (c *cursor) skipPadding(n int) { c.take(len(c.rest) - n) }

func (c *cursor) fixed(n int) (field [8]byte) {
	copy(field[:], c.take(n))
	return field
}

func (c *cursor) byte() byte { return c.fixed(1)[0] }

func (c *cursor) uint16() uint16 {
	field := c.fixed(2)
	return binary.BigEndian.Uint16(field[:])
}

func (c *cursor) uint32() uint32 {
	field := c.fixed(4)
	return binary.BigEndian.Uint32(field[:])
}

// id reads a message's id. Ids are only compared, so the order of their bytes does not matter.
func (c *cursor) id() uint64 {
	field := c.fixed(8)
	return binary.LittleEndian.Uint64(field[:])
}

// time reads Unix seconds in the byte order of an unknown host. The wrong order gives a year beyond any calendar.
func (c *cursor) time() core.Instant {
	const latest = 1 << 40
	field := c.fixed(8)
	return 1000 * core.Instant(min(binary.LittleEndian.Uint64(field[:]), binary.BigEndian.Uint64(field[:]), latest))
}

func (c *cursor) text(n uint16) string { return string(c.take(int(n))) }

func (c *cursor) qos() core.Guarantee {
	qos := core.Guarantee(c.byte())
	if qos > core.ExactlyOnce {
		c.err = fmt.Errorf("it has a QoS of %d", qos)
	}
	return qos
}
