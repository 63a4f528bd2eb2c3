package codec

import (
	"encoding/base64"
	"encoding/json"
	"math"
	"math/big"
	"strconv"
	"strings"
	"unicode/utf8"
)

// maxDepth bounds the nesting of tables and arrays.
const maxDepth = 32

// A FieldType is the tag of a value. These are RabbitMQ's, which all clients use, and not the specification's.
type FieldType byte

// The types.
const (
	Boolean   FieldType = 't'
	Int8      FieldType = 'b'
	Uint8     FieldType = 'B'
	Int16     FieldType = 's'
	Uint16    FieldType = 'u'
	Int32     FieldType = 'I'
	Uint32    FieldType = 'i'
	Int64     FieldType = 'l'
	OldInt64  FieldType = 'L' // the specification's tag, which py-amqp writes
	Float32   FieldType = 'f'
	Float64   FieldType = 'd'
	Decimal   FieldType = 'D'
	Timestamp FieldType = 'T'
	String    FieldType = 'S'
	Bytes     FieldType = 'x'
	Array     FieldType = 'A'
	Nested    FieldType = 'F'
	Void      FieldType = 'V'
)

// These stand in for the size of a value.
const (
	variable = -1 // its length comes first
	unknown  = -2
)

func (t FieldType) size() int {
	switch t {
	case Void:
		return 0
	case Boolean, Int8, Uint8:
		return 1
	case Int16, Uint16:
		return 2
	case Int32, Uint32, Float32:
		return 4
	case Decimal:
		return 5
	case Int64, OldInt64, Float64, Timestamp:
		return 8
	case String, Bytes, Array, Nested:
		return variable
	}
	return unknown
}

// A Value is a field's type and its bytes, without their length.
type Value struct {
	Type FieldType
	Data string
}

func (r *reader) value() Value {
	t := FieldType(r.octet())
	switch size := t.size(); size {
	case unknown:
		r.rest, r.failed = "", true
		return Value{}
	case variable:
		return Value{t, r.longString()}
	default:
		return Value{t, r.take(uint64(size))}
	}
}

// A Table is the encoded fields of a table, without their length.
type Table string

// All visits the fields in order. Names may repeat.
func (t Table) All(yield func(string, Value) bool) {
	for r := (reader{rest: string(t)}); r.rest != ""; {
		name, v := r.shortString(), r.value()
		if r.failed || !yield(name, v) {
			return
		}
	}
}

// Get returns the first field with that name.
func (t Table) Get(name string) (Value, bool) {
	for other, v := range t.All {
		if other == name {
			return v, true
		}
	}
	return Value{}, false
}

func (t Table) valid(depth int) bool {
	r := reader{rest: string(t)}
	for r.rest != "" {
		r.shortString()
		if !r.value().valid(depth) {
			return false
		}
	}
	return !r.failed
}

func (v Value) valid(depth int) bool {
	switch {
	case v.Type != Nested && v.Type != Array:
		return true
	case depth == 0:
		return false
	case v.Type == Nested:
		return Table(v.Data).valid(depth - 1)
	}
	r := reader{rest: v.Data}
	for r.rest != "" {
		if !r.value().valid(depth - 1) {
			return false
		}
	}
	return !r.failed
}

// Table returns the fields of a nested table, and none for any other value.
func (v Value) Table() Table {
	if v.Type != Nested {
		return ""
	}
	return Table(v.Data)
}

// Items visits those of an array.
func (v Value) Items(yield func(Value) bool) {
	for r := (reader{rest: v.Data}); v.Type == Array && r.rest != ""; {
		item := r.value()
		if r.failed || !yield(item) {
			return
		}
	}
}

// Int returns a whole number of any width.
func (v Value) Int() (int64, bool) {
	n := bigEndian(v.Data[:min(len(v.Data), 8)])
	switch v.Type {
	case Int8:
		return int64(int8(n)), true
	case Int16:
		return int64(int16(n)), true
	case Int32:
		return int64(int32(n)), true
	case Uint8, Uint16, Uint32, Int64, OldInt64:
		return int64(n), true
	}
	return 0, false
}

// True reports whether v is the boolean true.
func (v Value) True() bool { return v.Type == Boolean && v.Data != "\x00" }

// Text returns v for a protocol that has only text. A timestamp is its seconds, a table or an
// array is JSON, and bytes that are not UTF-8 or hold a NUL are "base64:" and their encoding.
func (v Value) Text() string {
	if n, ok := v.Int(); ok {
		return strconv.FormatInt(n, 10)
	}
	switch v.Type {
	case Boolean:
		return strconv.FormatBool(v.True())
	case Timestamp:
		return strconv.FormatUint(bigEndian(v.Data), 10)
	case Float32:
		return strconv.FormatFloat(float64(math.Float32frombits(uint32(bigEndian(v.Data)))), 'g', -1, 32)
	case Float64:
		return strconv.FormatFloat(math.Float64frombits(bigEndian(v.Data)), 'g', -1, 64)
	case Decimal:
		places := int64(v.Data[0])
		divisor := new(big.Int).Exp(big.NewInt(10), big.NewInt(places), nil)
		return new(big.Rat).SetFrac(big.NewInt(int64(int32(bigEndian(v.Data[1:])))), divisor).FloatString(int(places))
	case Array, Nested:
		text, _ := json.Marshal(v.plain()) // It holds nothing that JSON cannot.
		return string(text)
	}
	return TextOf(v.Data)
}

// TextOf is Value.Text for bytes.
func TextOf(bytes string) string {
	if utf8.ValidString(bytes) && strings.IndexByte(bytes, 0) < 0 {
		return bytes
	}
	return "base64:" + base64.StdEncoding.EncodeToString([]byte(bytes))
}

// plain returns v for package json.
func (v Value) plain() any {
	switch v.Type {
	case Void:
		return nil
	case String, Bytes:
		return v.Text()
	case Array:
		items := []any{}
		for item := range v.Items {
			items = append(items, item.plain())
		}
		return items
	case Nested:
		fields := make(map[string]any)
		for name, field := range v.Table().All {
			fields[name] = field.plain()
		}
		return fields
	}
	text := v.Text()
	if !json.Valid([]byte(text)) { // It is NaN or infinite.
		return text
	}
	return json.RawMessage(text)
}

// Respelled returns t with each OldInt64 as an Int64.
func (t Table) Respelled() Table {
	var w Writer
	for name, v := range t.All {
		w.Copy(name, v.respelled())
	}
	return Table(w.B)
}

func (v Value) respelled() Value {
	switch v.Type {
	case OldInt64:
		v.Type = Int64
	case Nested:
		v.Data = string(v.Table().Respelled())
	case Array:
		var w Writer
		for item := range v.Items {
			w.Value(item.respelled())
		}
		v.Data = string(w.B)
	}
	return v
}
