package message

import "bridge/internal/binenc"

// The store's records and the frames between partitions hold messages in this one
// encoding. Stored data must open in every later release, so nothing in it ever moves.
// A new optional field takes a free bit of the second byte of flags, and follows the others.

// The bits of the first byte of flags. The lowest two are the Guarantee.
const (
	guaranteeBits = 0b11
	retainBit     = 1 << 2
	utf8Bit       = 1 << 3
	extrasBit     = 1 << 4 // it has one of the fields that most messages lack
	deathBit      = 1 << 5
	blankUTF8Bit  = 1 << 6
	secondByteBit = 1 << 7 // a second byte of flags follows the priority
)

// The bits of the second byte, which few messages have.
const (
	blankContentTypeBit = 1 << iota
	blankCorrelationIDBit
	keptBit
	viaBit
	routedBit
	sentToBit
)

func bit(set bool, bit byte) byte {
	if set {
		return bit
	}
	return 0
}

func flagsOf(m *Message) (first, second byte) {
	extras := m.Deadline != 0 || m.Due != 0 || !m.ReplyTo.IsZero() || m.CorrelationID != "" || m.Group != "" || m.Key != ""
	second = bit(m.SentTo != nil, sentToBit) |
		bit(m.Blanks.Has(BlankContentType), blankContentTypeBit) |
		bit(m.Blanks.Has(BlankCorrelationID), blankCorrelationIDBit) |
		bit(m.Death != nil && m.Death.Kept, keptBit) |
		bit(m.Via != nil, viaBit) | bit(m.routed, routedBit)
	first = byte(m.Guarantee) | bit(m.Retain, retainBit) | bit(m.UTF8, utf8Bit) | bit(extras, extrasBit) |
		bit(m.Death != nil, deathBit) | bit(m.Blanks.Has(BlankUTF8), blankUTF8Bit) | bit(second != 0, secondByteBit)
	return first, second
}

// AppendEnvelope appends all of m but its id and its body, which each user of the encoding frames in its own way.
func AppendEnvelope(b []byte, m *Message) []byte {
	first, second := flagsOf(m)
	w := binenc.Writer{B: append(b, first, byte(m.Priority))}
	if second != 0 {
		w.Byte(second)
	}
	w.Int(int64(m.Time))
	WriteAddress(&w, m.To)
	w.Text(m.Origin)
	w.Text(m.ContentType)
	w.Count(len(m.Headers))
	for _, h := range m.Headers {
		w.Text(h.Name)
		w.Text(h.Value)
	}
	if first&extrasBit != 0 {
		w.Int(int64(m.Deadline))
		w.Int(int64(m.Due))
		WriteAddress(&w, m.ReplyTo)
		w.Text(m.CorrelationID)
		w.Text(m.Group)
		w.Text(m.Key)
	}
	if d := m.Death; d != nil {
		WriteAddress(&w, d.Origin)
		WriteAddress(&w, d.To)
		w.Count(len(d.Trail))
		for _, a := range d.Trail {
			WriteAddress(&w, a)
		}
	}
	if m.Via != nil {
		writeVia(&w, m.Via)
	}
	if m.SentTo != nil {
		WriteAddress(&w, *m.SentTo)
	}
	return w.B
}

// ReadEnvelope reverses AppendEnvelope. The message keeps none of r's bytes.
func ReadEnvelope(r *binenc.Reader, m *Message) {
	first := r.Byte()
	m.Priority = int8(r.Byte())
	var second byte
	if first&secondByteBit != 0 {
		second = r.Byte()
	}
	m.Guarantee = min(Guarantee(first&guaranteeBits), ExactlyOnce)
	m.Retain, m.UTF8 = first&retainBit != 0, first&utf8Bit != 0
	m.Blanks.Set(BlankUTF8, first&blankUTF8Bit != 0)
	m.Blanks.Set(BlankContentType, second&blankContentTypeBit != 0)
	m.Blanks.Set(BlankCorrelationID, second&blankCorrelationIDBit != 0)
	m.routed = second&routedBit != 0
	m.Time, m.To = Instant(r.Int()), ReadAddress(r)
	m.Origin, m.ContentType = r.Text(), r.Text()
	m.Headers = readHeaders(r)
	if first&extrasBit != 0 {
		m.Deadline, m.Due = Instant(r.Int()), Instant(r.Int())
		m.ReplyTo = ReadAddress(r)
		m.CorrelationID, m.Group, m.Key = r.Text(), r.Text(), r.Text()
	}
	if first&deathBit != 0 {
		m.Death = readDeath(r)
		m.Death.Kept = second&keptBit != 0
	}
	if second&viaBit != 0 {
		m.Via = readVia(r)
	}
	if second&sentToBit != 0 {
		m.SentTo = new(ReadAddress(r))
	}
}

func readHeaders(r *binenc.Reader) (headers []Header) {
	for range r.Count() {
		headers = append(headers, Header{Name: r.Text(), Value: r.Text()})
	}
	return headers
}

func readDeath(r *binenc.Reader) *Death {
	d := &Death{Origin: ReadAddress(r), To: ReadAddress(r)}
	for range r.Count() {
		d.Trail = append(d.Trail, ReadAddress(r))
	}
	return d
}

// WriteAddress appends an address.
func WriteAddress(w *binenc.Writer, a Address) {
	w.Byte(bit(a.Queue, 1))
	w.Text(a.Name)
}

// ReadAddress reverses WriteAddress.
func ReadAddress(r *binenc.Reader) Address { return Address{Queue: r.Byte() != 0, Name: r.Text()} }

// uncopiedBytes is the size from which a body is nearly all of the frame that it came in, and is not worth copying.
const uncopiedBytes = 2 << 20

// Write appends a message without its id, for another partition.
func Write(w *binenc.Writer, m *Message) {
	w.Bytes(m.Body)
	w.B = AppendEnvelope(w.B, m)
}

// Read reverses Write. The message is sealed, and keeps none of r's bytes but a very large body.
func Read(r *binenc.Reader) *Message {
	m := readBody(r)
	ReadEnvelope(r, m)
	Seal(m)
	return m
}

func readBody(r *binenc.Reader) *Message {
	body := r.Bytes()
	if len(body) > uncopiedBytes {
		return &Message{Body: body}
	}
	return New(Address{}, body)
}

// ReadFormat1 is Read for the outbox records that a cluster of format 1 has left in its store.
func ReadFormat1(r *binenc.Reader) *Message {
	m := New(ReadAddress(r), r.Bytes())
	var dead bool
	r.Flags(&m.Retain, &m.UTF8, &dead)
	m.Guarantee, m.Priority = min(Guarantee(r.Byte()), ExactlyOnce), int8(r.Byte())
	m.Time, m.Deadline, m.Due = Instant(r.Int()), Instant(r.Int()), Instant(r.Int())
	m.ContentType, m.CorrelationID, m.Group, m.Key, m.Origin = r.Text(), r.Text(), r.Text(), r.Text(), r.Text()
	m.ReplyTo, m.Headers = ReadAddress(r), readHeaders(r)
	if dead {
		m.Death = readDeath(r)
	}
	Seal(m)
	return m
}
