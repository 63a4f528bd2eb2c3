// Package xmlstream reads and writes the XML of an XMPP stream, and checks the payloads that go into one.
// It takes the restricted XML of RFC 6120 alone: no DTD, entity, comment or instruction.
package xmlstream

import (
	"iter"
	"slices"
	"strings"
)

// An Element is a parsed XML element. A nil Element is an empty one, so lookups chain.
// Its fields share the text of the whole stanza; its methods return copies, which may be kept.
type Element struct {
	Space, Name string
	Children    []*Element // down to treeDepth; deeper elements are only checked

	attrs   []attribute
	raw     string
	inner   string
	scope   *binding
	depth   int
	nests   bool // it has children, even if they lie too deep to be listed
	borrows bool // it uses a prefix that an ancestor declares
}

type attribute struct{ name, raw string }

// A binding ties a prefix to a namespace, from the element at depth downwards.
type binding struct {
	prefix, space string
	depth         int
	count         int // of this one and all outer ones
	outer         *binding
}

// Is reports whether e has that namespace and name.
func (e *Element) Is(space, name string) bool {
	return e != nil && e.Name == name && e.Space == space
}

// Attr returns the value of an attribute, or "".
func (e *Element) Attr(name string) string {
	if e != nil {
		for _, a := range e.attrs {
			if a.name == name {
				return decodeAttribute(a.raw)
			}
		}
	}
	return ""
}

// HasAttr reports whether e has an attribute, even an empty one.
func (e *Element) HasAttr(name string) bool {
	return e != nil && slices.ContainsFunc(e.attrs, func(a attribute) bool { return a.name == name })
}

// Attrs returns the name and the value of each attribute.
func (e *Element) Attrs() iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		for _, a := range e.attrs {
			if !yield(strings.Clone(a.name), decodeAttribute(a.raw)) {
				return
			}
		}
	}
}

// HasOnlyText reports whether e holds no element, so that Text returns all of its content.
func (e *Element) HasOnlyText() bool { return e == nil || !e.nests }

// First returns the first child, or nil.
func (e *Element) First() *Element {
	if e == nil || len(e.Children) == 0 {
		return nil
	}
	return e.Children[0]
}

// Find returns the first child with that namespace and name, or nil.
func (e *Element) Find(space, name string) *Element {
	if e != nil {
		for _, child := range e.Children {
			if child.Is(space, name) {
				return child
			}
		}
	}
	return nil
}

// Child is Find in e's own namespace.
func (e *Element) Child(name string) *Element {
	if e == nil {
		return nil
	}
	return e.Find(e.Space, name)
}

// All returns the children with that name in e's own namespace.
func (e *Element) All(name string) iter.Seq[*Element] {
	return func(yield func(*Element) bool) {
		if e == nil {
			return
		}
		for _, child := range e.Children {
			if child.Is(e.Space, name) && !yield(child) {
				return
			}
		}
	}
}

// Text returns the text of e, up to its first child.
func (e *Element) Text() string {
	if e == nil {
		return ""
	}
	var text strings.Builder
	for rest := e.inner; ; {
		chars, _, _ := strings.Cut(rest, "<")
		appendDecoded(&text, newlines(chars))
		section, ok := strings.CutPrefix(rest[len(chars):], cdataStart)
		if !ok {
			return text.String()
		}
		section, rest, _ = strings.Cut(section, cdataEnd)
		text.WriteString(newlines(section))
	}
}

// XML returns e as it came, plus the declarations of any prefixes that it borrows.
func (e *Element) XML() XML {
	if !e.borrows {
		return XML(strings.Clone(e.raw))
	}
	var declarations XML
	for b := e.scope; b != nil; b = b.outer {
		if b.prefix != "" && b.depth < e.depth && e.scope.find(b.prefix) == b {
			declarations += Attr("xmlns:"+b.prefix, b.space)
		}
	}
	nameEnd := strings.IndexAny(e.raw, whitespace+"/>")
	return XML(e.raw[:nameEnd]) + declarations + XML(e.raw[nameEnd:])
}

func (b *binding) find(prefix string) *binding {
	for b != nil && b.prefix != prefix {
		b = b.outer
	}
	return b
}
