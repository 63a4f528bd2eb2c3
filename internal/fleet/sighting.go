package fleet

import (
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

// Offline returns the remembered clients that have no connection in any partition, in order of key.
// It fails while a partition cannot be reached, since its clients would be missing from the list.
func Offline(b *core.Broker) ([]Sighting, error) {
	answers, err := ask(b, question{})
	if err != nil {
		return nil, err
	}
	var all []*Sighting
	for _, answer := range answers {
		for r := binenc.NewReader(answer); r.More() && r.Err() == nil; {
			if s, ok := decode(r.Text(), r.Bytes()); ok {
				all = append(all, &s)
			}
		}
	}
	slices.SortFunc(all, func(a, b *Sighting) int { return strings.Compare(a.Key, b.Key) })
	latest := make([]Sighting, 0, len(all))
	for _, s := range all {
		// A client that any partition may serve has a record in several.
		switch last := len(latest) - 1; {
		case last < 0 || latest[last].Key != s.Key:
			latest = append(latest, *s)
		case s.online() || !latest[last].online() && s.At > latest[last].At:
			latest[last] = *s
		}
	}
	return slices.DeleteFunc(latest, func(s Sighting) bool { return s.online() }), nil
}

// Departures returns the last disconnect of each protocol's client with a stable name, even if it is back, in order of key.
// The error names the partitions that could not be asked.
func Departures(b *core.Broker, name string) ([]Sighting, error) {
	answers, err := ask(b, question{Name: name})
	latest := map[string]Sighting{}
	for _, answer := range answers {
		for r := binenc.NewReader(answer); r.More() && r.Err() == nil; {
			s, ok := decode(r.Text(), r.Bytes())
			if left, known := s.departure(); ok && known && left.At > latest[s.Key].At {
				latest[s.Key] = left
			}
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
