package store

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"

	"bridge/core"
	"bridge/internal/binenc"
)

// The bits of a message's first byte. The lowest two are its Guarantee.
const (
	guaranteeBits = 0b11
	retainBit     = 1 << 2
	utf8Bit       = 1 << 3
	extrasBit     = 1 << 4 // it has one of the fields that most messages lack
	deathBit      = 1 << 5
	blankUTF8Bit  = 1 << 6
	moreBit       = 1 << 7 // a second byte of bits follows the priority
)

// The bits of that second byte, which few messages have.
const (
	blankContentTypeBit = 1 << iota
	blankCorrelationIDBit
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
	extras := m.Deadline != 0 || m.Due != 0 || !m.ReplyTo.IsZero() || m.CorrelationID != "" || m.Group != "" || m.Key != ""
	bits := byte(m.Guarantee) | flag(m.Retain, retainBit) | flag(m.UTF8, utf8Bit) | flag(extras, extrasBit) | flag(m.Death != nil, deathBit)
	more := flag(m.Blanks.Has(core.BlankContentType), blankContentTypeBit) | flag(m.Blanks.Has(core.BlankCorrelationID), blankCorrelationIDBit)
	bits |= flag(m.Blanks.Has(core.BlankUTF8), blankUTF8Bit) | flag(more != 0, moreBit)
	b = append(reserveChecksum(b), bits, byte(m.Priority))
	if more != 0 {
		b = append(b, more)
	}
	b = binary.AppendVarint(b, int64(m.Time))
	b = appendText(appendText(appendAddress(b, m.To), m.Origin), m.ContentType)
	b = binary.AppendUvarint(b, uint64(len(m.Headers)))
	for _, h := range m.Headers {
		b = appendText(appendText(b, h.Name), h.Value)
	}
	if extras {
		b = binary.AppendVarint(binary.AppendVarint(b, int64(m.Deadline)), int64(m.Due))
		b = appendText(appendText(appendText(appendAddress(b, m.ReplyTo), m.CorrelationID), m.Group), m.Key)
	}
	if d := m.Death; d != nil {
		b = binary.AppendUvarint(appendAddress(appendAddress(b, d.Origin), d.To), uint64(len(d.Trail)))
		for _, a := range d.Trail {
			b = appendAddress(b, a)
		}
	}
	return b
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
	bits, priority := r.Byte(), int8(r.Byte())
	var more byte
	if bits&moreBit != 0 {
		more = r.Byte()
	}
	m := &core.Message{
		ID: id, Guarantee: core.Guarantee(bits & guaranteeBits), Retain: bits&retainBit != 0, UTF8: bits&utf8Bit != 0,
		Priority: priority, Time: core.Instant(r.Int()), To: readAddress(&r), Origin: r.Text(), ContentType: r.Text(),
	}
	m.Blanks.Set(core.BlankUTF8, bits&blankUTF8Bit != 0)
	m.Blanks.Set(core.BlankContentType, more&blankContentTypeBit != 0)
	m.Blanks.Set(core.BlankCorrelationID, more&blankCorrelationIDBit != 0)
	for range r.Count() {
		m.Headers = append(m.Headers, core.Header{Name: r.Text(), Value: r.Text()})
	}
	if bits&extrasBit != 0 {
		m.Deadline, m.Due = core.Instant(r.Int()), core.Instant(r.Int())
		m.ReplyTo, m.CorrelationID, m.Group, m.Key = readAddress(&r), r.Text(), r.Text(), r.Text()
	}
	if bits&deathBit != 0 {
		m.Death = &core.Death{Origin: readAddress(&r), To: readAddress(&r)}
		for range r.Count() {
			m.Death.Trail = append(m.Death.Trail, readAddress(&r))
		}
	}
	if err := damage(&r); err != nil {
		return nil, fmt.Errorf("message %d is %w", id, err)
	}
	m.Body = r.Rest()
	return m, nil
}

func appendAddress(b []byte, a core.Address) []byte {
	return appendText(append(b, flag(a.Queue, 1)), a.Name)
}

func readAddress(r *binenc.Reader) core.Address {
	return core.Address{Queue: r.Byte() != 0, Name: r.Text()}
}
