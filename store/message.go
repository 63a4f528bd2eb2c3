package store

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"

	"bridge/core"
)

func appendMessage(b []byte, m *core.Message) []byte {
	start := len(b)
	b = append(appendEnvelope(b, m), m.Body...)
	// The id is sealed from the spare end of b, because a key of its own would be allocated.
	b = binary.BigEndian.AppendUint64(b, m.ID)
	end := len(b) - idBytes
	seal(b[start:end], b[end:])
	return b[:end]
}

// appendMessageHead appends all of m's record but the body, which must follow it.
func appendMessageHead(b []byte, m *core.Message) []byte {
	start := len(b)
	b = appendEnvelope(b, m)
	binary.BigEndian.PutUint32(b[start:], crc32.Update(checksum(b[start:], idKey(m.ID)), castagnoli, m.Body))
	return b
}

// appendEnvelope appends what comes before the body, with no checksum yet.
func appendEnvelope(b []byte, m *core.Message) []byte {
	return core.AppendEnvelope(reserveChecksum(b), m)
}

// readMessage decodes a record. The message keeps none of it.
func readMessage(record []byte, id uint64) (*core.Message, error) {
	m, err := readMessageInPlace(record, id)
	if err == nil {
		m.Body = append([]byte{}, m.Body...)
	}
	return m, err
}

// readMessageInPlace is readMessage for a record whose end becomes the message's body.
func readMessageInPlace(record []byte, id uint64) (*core.Message, error) {
	r, err := unseal(record, idKey(id))
	if err != nil {
		return nil, fmt.Errorf("message %d is %w", id, err)
	}
	m := &core.Message{ID: id}
	core.ReadEnvelope(&r, m)
	if err := damage(&r); err != nil {
		return nil, fmt.Errorf("message %d is %w", id, err)
	}
	m.Body = r.Rest()
	return m, nil
}
