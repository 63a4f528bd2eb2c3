package amqp

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"bridge/amqp/internal/codec"
	"bridge/core"
)

// This file converts between the core's messages and those of amqp091-go, through which links speak to other brokers.

// An Outgoing is what a client publishes with a message's body.
type Outgoing struct {
	Exchange, Key string
	Properties    string // encoded
}

// NewOutgoing addresses m to a queue, or to amq.topic. It fails with core.ErrInvalid if AMQP cannot carry m.
func NewOutgoing(m *core.Message, frameMax int) (Outgoing, error) {
	c := &connection{frameMax: frameMax}
	p := c.propertiesOf(m)
	p.Present &^= codec.HasUserID // The remote would take it for a claim about this client.
	if m.Deadline != 0 {
		setExpiration(&p, m.Deadline)
	}
	var w codec.Writer
	start := len(w.Header(0, 0).B)
	c.writeProperties(&w, m, &p, 0)
	o := Outgoing{Exchange: core.TopicSpace, Properties: string(w.B[start:])}
	if m.To.Queue {
		o.Exchange = core.DefaultExchange
	}
	o.Key, _ = c.namespace.Key(m.To)
	w.TooLong = w.TooLong || len(o.Key) > math.MaxUint8
	if err := c.checkFits(&w, len(w.End())); err != nil {
		return Outgoing{}, fmt.Errorf("%w message: %w", core.ErrInvalid, err)
	}
	return o, nil
}

// Publishing returns the message for the library.
func (o Outgoing) Publishing(body []byte) amqp091.Publishing {
	var p codec.Properties
	_ = p.Parse(o.Properties) // NewOutgoing has encoded them.
	m := amqp091.Publishing{
		Headers: libraryTable(p.Headers), ContentType: p.ContentType, ContentEncoding: p.ContentEncoding,
		DeliveryMode: p.DeliveryMode, Priority: p.Priority, CorrelationId: p.CorrelationID, ReplyTo: p.ReplyTo,
		Expiration: p.Expiration, MessageId: p.MessageID, Type: p.Type, AppId: p.AppID, Body: body,
	}
	if p.Has(codec.HasTimestamp) {
		m.Timestamp = time.Unix(int64(p.Timestamp), 0)
	}
	return m
}

func libraryTable(t codec.Table) amqp091.Table {
	table := amqp091.Table{}
	for name, v := range t.All {
		table[name] = libraryValue(v)
	}
	return table
}

func libraryValue(v codec.Value) any {
	switch v.Type {
	case codec.Boolean:
		return v.True()
	case codec.Int8:
		return decode[int8](v)
	case codec.Uint8:
		return decode[uint8](v)
	case codec.Int16:
		return decode[int16](v)
	case codec.Uint16:
		return decode[uint16](v)
	case codec.Int32:
		return decode[int32](v)
	case codec.Uint32:
		return decode[uint32](v)
	case codec.Int64, codec.OldInt64:
		return decode[int64](v)
	case codec.Float32:
		return decode[float32](v)
	case codec.Float64:
		return decode[float64](v)
	case codec.Decimal:
		return decode[amqp091.Decimal](v)
	case codec.Timestamp:
		return time.Unix(decode[int64](v), 0)
	case codec.String:
		return v.Data
	case codec.Bytes:
		return []byte(v.Data)
	case codec.Nested:
		return libraryTable(v.Table())
	case codec.Array:
		items := []any{}
		for item := range v.Items {
			items = append(items, libraryValue(item))
		}
		return items
	}
	return nil
}

func decode[T any](v codec.Value) (number T) {
	_, _ = binary.Decode([]byte(v.Data), binary.BigEndian, &number) // Its type has given it that size.
	return number
}

// messageOf returns a delivery's message, with its routing key for its topic.
func messageOf(d *amqp091.Delivery) (*core.Message, error) {
	var c connection
	m := &core.Message{To: c.namespace.Topic(d.RoutingKey), Body: d.Body}
	p := propertiesOfDelivery(d)
	encoded := string(new(codec.Writer).Properties(&p).B)
	t, err := newTemplate(&p, &core.Via{Exchange: c.namespace.Name(d.Exchange), Key: d.RoutingKey, Properties: encoded})
	if err != nil {
		return m, fmt.Errorf("%w properties: %w", core.ErrInvalid, err)
	}
	if to := c.replyAddress(p.ReplyTo); to.Check() == nil {
		t.replyTo = to
	}
	t.fill(m)
	return m, nil
}

// propertiesOfDelivery takes a zero value for an absent property, as the library does.
func propertiesOfDelivery(d *amqp091.Delivery) codec.Properties {
	p := codec.Properties{
		Headers: encodeTable(d.Headers), ContentType: d.ContentType, ContentEncoding: d.ContentEncoding,
		DeliveryMode: d.DeliveryMode, Priority: d.Priority, CorrelationID: d.CorrelationId, ReplyTo: d.ReplyTo,
		Expiration: d.Expiration, MessageID: d.MessageId, Type: d.Type, UserID: d.UserId, AppID: d.AppId,
	}
	if !d.Timestamp.IsZero() {
		p.Timestamp, p.Present = uint64(d.Timestamp.Unix()), codec.HasTimestamp
	}
	p.MarkPresent()
	return p
}

// encodeTable puts the fields in order of name, since the library has lost their own.
func encodeTable(table amqp091.Table) codec.Table {
	var w codec.Writer
	for _, name := range slices.Sorted(maps.Keys(table)) {
		w.Copy(name, encodeValue(table[name]))
	}
	return codec.Table(w.B)
}

func encodeValue(value any) codec.Value {
	switch v := value.(type) {
	case bool:
		return encode(codec.Boolean, v)
	case int8:
		return encode(codec.Int8, v)
	case uint8:
		return encode(codec.Uint8, v)
	case int16:
		return encode(codec.Int16, v)
	case uint16:
		return encode(codec.Uint16, v)
	case int32:
		return encode(codec.Int32, v)
	case uint32:
		return encode(codec.Uint32, v)
	case int64:
		return encode(codec.Int64, v)
	case float32:
		return encode(codec.Float32, v)
	case float64:
		return encode(codec.Float64, v)
	case amqp091.Decimal:
		return encode(codec.Decimal, v)
	case time.Time:
		return encode(codec.Timestamp, v.Unix())
	case string:
		return codec.Value{Type: codec.String, Data: v}
	case []byte:
		return codec.Value{Type: codec.Bytes, Data: string(v)}
	case amqp091.Table:
		return codec.Value{Type: codec.Nested, Data: string(encodeTable(v))}
	case []any:
		var w codec.Writer
		for _, item := range v {
			w.Value(encodeValue(item))
		}
		return codec.Value{Type: codec.Array, Data: string(w.B)}
	}
	return codec.Value{Type: codec.Void}
}

func encode(t codec.FieldType, number any) codec.Value {
	data, _ := binary.Append(nil, binary.BigEndian, number) // It has a fixed size.
	return codec.Value{Type: t, Data: string(data)}
}
