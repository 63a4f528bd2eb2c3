package codec

import "encoding/binary"

// A Property is one of a message's. Properties are bits, so that they form sets.
type Property uint16

// The properties, in the order in which they are encoded.
const (
	HasContentType Property = 1 << (15 - iota)
	HasContentEncoding
	HasHeaders
	HasDeliveryMode
	HasPriority
	HasCorrelationID
	HasReplyTo
	HasExpiration
	HasMessageID
	HasTimestamp
	HasType
	HasUserID
	HasAppID
	HasClusterID

	allProperties = ^Property(0) &^ (HasClusterID - 1)
)

// The delivery modes.
const (
	Transient  = 1
	Persistent = 2
)

// Properties describe a message. Only those in Present are encoded.
type Properties struct {
	Present Property

	ContentType, ContentEncoding                  string
	Headers                                       Table
	DeliveryMode, Priority                        uint8
	CorrelationID, ReplyTo, Expiration, MessageID string
	Timestamp                                     uint64
	Type, UserID, AppID, ClusterID                string
}

// Has reports whether a property is present.
func (p *Properties) Has(property Property) bool { return p.Present&property != 0 }

// MarkPresent adds each property but the timestamp to Present, unless it has its zero value.
func (p *Properties) MarkPresent() {
	mark := func(property Property, present bool) {
		if present {
			p.Present |= property
		}
	}
	mark(HasContentType, p.ContentType != "")
	mark(HasContentEncoding, p.ContentEncoding != "")
	mark(HasHeaders, p.Headers != "")
	mark(HasDeliveryMode, p.DeliveryMode != 0)
	mark(HasPriority, p.Priority != 0)
	mark(HasCorrelationID, p.CorrelationID != "")
	mark(HasReplyTo, p.ReplyTo != "")
	mark(HasExpiration, p.Expiration != "")
	mark(HasMessageID, p.MessageID != "")
	mark(HasType, p.Type != "")
	mark(HasUserID, p.UserID != "")
	mark(HasAppID, p.AppID != "")
}

const (
	basicClass = 60

	// headerPrefixBytes are the class, the unused weight and the body's size.
	headerPrefixBytes = 12
)

// SplitHeader returns the body's size and the encoded properties in the payload of a header frame.
func SplitHeader(payload []byte) (size uint64, properties []byte, err error) {
	if len(payload) < headerPrefixBytes || binary.BigEndian.Uint16(payload) != basicClass {
		return 0, nil, ErrMalformed
	}
	return binary.BigEndian.Uint64(payload[4:]), payload[headerPrefixBytes:], nil
}

// Parse reads encoded properties, and checks the headers.
func (p *Properties) Parse(encoded string) error {
	r := reader{rest: encoded}
	text := func(property Property) string {
		if !p.Has(property) {
			return ""
		}
		return r.shortString()
	}
	*p = Properties{Present: Property(r.short())}
	p.ContentType, p.ContentEncoding = text(HasContentType), text(HasContentEncoding)
	if p.Has(HasHeaders) {
		p.Headers = r.table()
	}
	if p.Has(HasDeliveryMode) {
		p.DeliveryMode = r.octet()
	}
	if p.Has(HasPriority) {
		p.Priority = r.octet()
	}
	p.CorrelationID, p.ReplyTo = text(HasCorrelationID), text(HasReplyTo)
	p.Expiration, p.MessageID = text(HasExpiration), text(HasMessageID)
	if p.Has(HasTimestamp) {
		p.Timestamp = r.longLong()
	}
	p.Type, p.UserID, p.AppID, p.ClusterID = text(HasType), text(HasUserID), text(HasAppID), text(HasClusterID)
	if p.Present&^allProperties != 0 {
		return ErrMalformed
	}
	return r.end()
}

// Header opens a header frame. The properties follow.
func (w *Writer) Header(channel uint16, bodySize int) *Writer {
	return w.open(HeaderFrame, channel).Short(basicClass).Short(0).LongLong(uint64(bodySize))
}

// Properties appends what Properties.Parse reads.
func (w *Writer) Properties(p *Properties) *Writer {
	w.BeforeHeaders(p)
	if p.Has(HasHeaders) {
		w.LongString(string(p.Headers))
	}
	return w.AfterHeaders(p)
}

// BeforeHeaders is the first part of Properties, for a caller that writes the headers itself.
func (w *Writer) BeforeHeaders(p *Properties) {
	w.Short(uint16(p.Present))
	w.property(p.Has(HasContentType), p.ContentType)
	w.property(p.Has(HasContentEncoding), p.ContentEncoding)
}

// AfterHeaders is the last part of Properties.
func (w *Writer) AfterHeaders(p *Properties) *Writer {
	if p.Has(HasDeliveryMode) {
		w.Octet(p.DeliveryMode)
	}
	if p.Has(HasPriority) {
		w.Octet(p.Priority)
	}
	w.property(p.Has(HasCorrelationID), p.CorrelationID)
	w.property(p.Has(HasReplyTo), p.ReplyTo)
	w.property(p.Has(HasExpiration), p.Expiration)
	w.property(p.Has(HasMessageID), p.MessageID)
	if p.Has(HasTimestamp) {
		w.LongLong(p.Timestamp)
	}
	w.property(p.Has(HasType), p.Type)
	w.property(p.Has(HasUserID), p.UserID)
	w.property(p.Has(HasAppID), p.AppID)
	w.property(p.Has(HasClusterID), p.ClusterID)
	return w
}

func (w *Writer) property(present bool, value string) {
	if present {
		w.ShortString(value)
	}
}
