package fleet

import (
	"bytes"
	"iter"
	"maps"
	"slices"
	"strings"

	"bridge/core"
	"bridge/internal/binenc"
)

// A Sighting is the last that was seen of a client.
type Sighting struct {
	Key    string // its protocol, a colon and its stable name
	User   string
	Remote string
	At     core.Instant // when it left, or else when it came
	Reason string       // why it left; empty while it is connected

	Refused     int64  // the publishes of its last connection that were
	LastRefusal string // why the last of those was

	left []byte // while it is connected: its record as it was when it last left

	regular bool // it has come more than once, or stayed for long
}

// Client returns the two parts of the key.
func (s Sighting) Client() (protocol, name string) {
	protocol, name, _ = strings.Cut(s.Key, ":")
	return protocol, name
}

func (s Sighting) online() bool { return s.Reason == "" }

// departure returns the client's last disconnect, if one is known.
func (s Sighting) departure() (Sighting, bool) {
	if s.online() {
		return decode(s.Key, s.left)
	}
	return s, true
}

// encode returns the value that is stored under the key. It is part of the store's format, and may gain fields at its end.
func (s Sighting) encode() []byte {
	var w binenc.Writer
	w.Text(s.User)
	w.Text(s.Remote)
	w.Int(int64(s.At))
	w.Text(s.Reason)
	w.Flags(s.regular)
	if len(s.left) > 0 || s.Refused > 0 {
		w.Bytes(s.left)
	}
	if s.Refused > 0 {
		w.Int(s.Refused)
		w.Text(s.LastRefusal)
	}
	return w.B
}

// decode reports false for a record that is missing, or that is not a client's.
func decode(key string, value []byte) (Sighting, bool) {
	r := binenc.NewReader(value)
	s := Sighting{Key: key, User: r.Text(), Remote: r.Text(), At: core.Instant(r.Int()), Reason: r.Text()}
	r.Flags(&s.regular)
	if r.More() {
		s.left = r.Bytes()
	}
	if r.More() {
		s.Refused, s.LastRefusal = r.Int(), r.Text()
	}
	return s, key != aliveKey && r.Err() == nil
}

// A Row is a Sighting that has yet to be decoded, which takes far less memory.
type Row struct{ key, value []byte }

// Sighting decodes the row.
func (r Row) Sighting() Sighting {
	s, _ := decode(string(r.key), r.value) // Offline has left out what is none
	return s
}

// Follows reports whether the row's key comes after another.
func (r Row) Follows(key string) bool { return string(r.key) > key }

// presence is the start of decode, and allocates nothing.
func (r Row) presence() (at core.Instant, online, ok bool) {
	value := binenc.NewReader(r.value)
	value.Bytes() // its user
	value.Bytes() // and its address
	at, online = core.Instant(value.Int()), len(value.Bytes()) == 0
	return at, online, string(r.key) != aliveKey && value.Err() == nil
}

// supersedes reports whether r, rather than another partition's row for the same client, says where that is.
func (r Row) supersedes(other Row) bool {
	at, online, _ := r.presence()
	otherAt, otherOnline, _ := other.presence()
	return online || !otherOnline && at > otherAt
}

// Offline returns the remembered clients that have no connection in any partition, in order of key.
// It fails while a partition cannot be reached, since its clients would be missing from the list.
func Offline(b *core.Broker) ([]Row, error) {
	answers, err := ask(b, question{})
	if err != nil {
		return nil, err
	}
	count := 0
	for range rowsOf(answers) {
		count++
	}
	all := slices.AppendSeq(make([]Row, 0, count), rowsOf(answers))
	slices.SortFunc(all, func(a, b Row) int { return bytes.Compare(a.key, b.key) })
	latest := all[:0]
	for _, row := range all {
		// A client that any partition may serve has a record in several.
		switch last := len(latest) - 1; {
		case last < 0 || !bytes.Equal(latest[last].key, row.key):
			latest = append(latest, row)
		case row.supersedes(latest[last]):
			latest[last] = row
		}
	}
	return slices.DeleteFunc(latest, func(row Row) bool {
		_, online, ok := row.presence()
		return online || !ok
	}), nil
}

func rowsOf(answers [][]byte) iter.Seq[Row] {
	return func(yield func(Row) bool) {
		for _, answer := range answers {
			for r := binenc.NewReader(answer); r.More(); {
				if !yield(Row{r.Bytes(), r.Bytes()}) {
					return
				}
			}
		}
	}
}

// Departures returns the last disconnect of each protocol's client with a stable name, even if it is back, in order of key.
// The error names the partitions that could not be asked.
func Departures(b *core.Broker, name string) ([]Sighting, error) {
	answers, err := ask(b, question{Name: name})
	latest := map[string]Sighting{}
	for row := range rowsOf(answers) {
		s, ok := decode(string(row.key), row.value)
		if left, known := s.departure(); ok && known && left.At > latest[s.Key].At {
			latest[s.Key] = left
		}
	}
	return slices.SortedFunc(maps.Values(latest), func(a, b Sighting) int { return strings.Compare(a.Key, b.Key) }), err
}

// Expect lists a client as offline from now on, though it has never connected. Call it only while b has no Monitor.
func Expect(b *core.Broker, info core.ClientInfo, reason string) {
	s := sightingOf(info)
	s.Reason, s.regular = reason, true
	b.Table(registryTable).Put(s.Key, s.encode())
}
