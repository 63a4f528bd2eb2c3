// Package exchange is the routing table: exchanges, their bindings, and the names that
// routing keys stand for. It only yields destinations, and knows nothing of queues' contents.
package exchange

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"bridge/core/internal/fault"
	"bridge/internal/binenc"
)

// A Kind says how an exchange picks among its bindings.
type Kind string

// The kinds.
const (
	Direct  Kind = "direct"  // those with the message's key
	Fanout  Kind = "fanout"  // all
	Topic   Kind = "topic"   // those whose pattern matches the key: * is one word, and # is any number
	Headers Kind = "headers" // those whose arguments match the message's headers
)

// An Exchange is a named set of bindings. Its JSON is part of the store's format.
type Exchange struct {
	Name       string `json:"name"`
	Kind       Kind   `json:"kind"`
	Durable    bool   `json:"durable,omitempty"`
	AutoDelete bool   `json:"auto_delete,omitempty"` // it ends with its last binding
	Internal   bool   `json:"internal,omitempty"`    // only other exchanges may send to it
	Alternate  string `json:"alternate,omitempty"`   // the exchange that gets what no binding takes
	ByPolicy   bool   `json:"by_policy,omitempty"`   // an operator has set Alternate, so clients declare the exchange without it

	// ID rises from one exchange to the next, and so tells it from an earlier one of its name. A built-in one has 0.
	ID uint64 `json:"id,omitempty"`
}

// A Binding leads from an exchange to a queue or to another exchange. Its JSON is part of the store's format.
type Binding struct {
	Source      string     `json:"source"`
	Destination string     `json:"destination"`
	ToExchange  bool       `json:"to_exchange,omitempty"`
	Key         string     `json:"key,omitempty"`
	Arguments   []Argument `json:"arguments,omitempty"`

	SourceID uint64 `json:"source_id,omitempty"`
}

// An Argument is a header that a binding of a headers exchange asks for. The
// argument x-match is none: it says whether all of them must match, or any.
type Argument struct {
	Name     string `json:"name"`
	Value    string `json:"value,omitempty"`
	AnyValue bool   `json:"any_value,omitempty"`
}

// maxNameBytes bounds an exchange's name, with its namespace, and a binding's key.
const maxNameBytes = 1024

// Check reports what is wrong with an exchange that a client declares.
func (e *Exchange) Check() error {
	if !slices.Contains([]Kind{Direct, Fanout, Topic, Headers}, e.Kind) {
		return fmt.Errorf("%w exchange type %.80q: write direct, fanout, topic or headers", fault.ErrInvalid, e.Kind)
	}
	return cmp.Or(checkText("exchange", e.Name), checkText("alternate exchange", e.Alternate))
}

// Check reports what is wrong with a binding of an exchange of that kind.
func (b *Binding) Check(source Kind) error {
	for _, a := range b.Arguments {
		if !utf8.ValidString(a.Name) || !utf8.ValidString(a.Value) {
			return fmt.Errorf("%w binding argument %.80q: it must be UTF-8", fault.ErrInvalid, a.Name)
		}
		if source == Headers && a.Name == matchArgument && !slices.Contains(matchModes, a.Value) {
			return fmt.Errorf("%w %s %.80q: write one of %s", fault.ErrInvalid, matchArgument, a.Value, strings.Join(matchModes, ", "))
		}
	}
	return checkText("binding key", b.Key)
}

func checkText(what, text string) error {
	if len(text) > maxNameBytes || !utf8.ValidString(text) || strings.IndexByte(text, 0) >= 0 {
		return fmt.Errorf("%w %s %.80q: write at most %d bytes of UTF-8 without NUL", fault.ErrInvalid, what, text, maxNameBytes)
	}
	return nil
}

// Size returns the bytes of the binding's key and arguments.
func (b *Binding) Size() int {
	n := len(b.Key)
	for _, a := range b.Arguments {
		n += len(a.Name) + len(a.Value) + 1
	}
	return n
}

// Identity returns a short text that two bindings share only if they are the same,
// in whichever order they have their arguments. Stored data depends on it.
func (b *Binding) Identity() string {
	var w binenc.Writer
	w.Text(b.Source)
	w.Text(b.Destination)
	w.Flags(b.ToExchange)
	w.Text(b.Key)
	byName := func(x, y Argument) int { return cmp.Compare(x.Name, y.Name) }
	for _, a := range slices.SortedStableFunc(slices.Values(b.Arguments), byName) {
		w.Text(a.Name)
		w.Text(a.Value)
		w.Flags(a.AnyValue)
	}
	sum := sha256.Sum256(w.B)
	return hex.EncodeToString(sum[:16])
}
