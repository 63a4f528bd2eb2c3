package xmlstream

import (
	"encoding/xml"
	"math"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	whitespace = " \t\r\n"
	cdataStart = "<![CDATA["
	cdataEnd   = "]]>"
	xmlSpace   = "http://www.w3.org/XML/1998/namespace"

	// No service reads below treeDepth, so a payload's inside takes no memory.
	treeDepth = 6

	// Most stanzas have no more attributes in all, so their elements share one allocation.
	usualAttributes = 8

	// These bound the memory and the time that one stanza can take.
	maxDepth      = 1000
	maxNodes      = 100_000
	maxAttributes = 128
	maxBindings   = 128
)

// A parser checks one element and builds its tree.
type parser struct {
	text      string
	maxDepth  int
	treeDepth int // deeper elements are only checked
	at        int
	nodes     int
	outermost int // the depth of the outermost prefix binding that the present element has used

	attrs []attribute // of the start tag in progress; the spare capacity is for the next ones
}

// Parse reads text, which must be exactly one element.
func Parse(text string) (*Element, error) { return parse(text, nil) }

// Check is Parse for text that is only passed on. It returns the root without its
// children, so text may have any number of them, nested no deeper than depth.
func Check(text string, depth int) (*Element, error) {
	p := parser{text: text, maxDepth: depth, treeDepth: 1}
	return p.whole(nil)
}

func parse(text string, scope *binding) (*Element, error) {
	p := parser{text: text, maxDepth: maxDepth, treeDepth: treeDepth}
	return p.whole(scope)
}

func (p *parser) whole(scope *binding) (*Element, error) {
	if err := checkChars(p.text); err != nil {
		return nil, err
	}
	e, err := p.element(scope, 1)
	if err == nil && p.at < len(p.text) {
		return nil, malformed("text follows the element")
	}
	return e, err
}

// parseStart reads the start tag that opens text.
func parseStart(text string, scope *binding, depth int) (*Element, error) {
	if err := checkChars(text); err != nil {
		return nil, err
	}
	p := parser{text: text}
	e := &Element{scope: scope, depth: depth}
	_, _, err := p.startTag(e)
	return e, err
}

func (p *parser) element(scope *binding, depth int) (*Element, error) {
	if depth > p.maxDepth {
		return nil, overLimit("elements nest more than %d deep", int64(p.maxDepth))
	}
	from, outermost := p.at, p.outermost
	p.outermost = math.MaxInt
	e := &Element{scope: scope, depth: depth}
	tag, empty, err := p.startTag(e)
	if err == nil && !empty {
		err = p.content(e, tag)
	}
	if err != nil {
		return nil, err
	}
	if depth <= p.treeDepth {
		p.nodes += 1 + len(e.attrs)
		if p.nodes > maxNodes {
			return nil, overLimit("the stanza has more than %d elements and attributes", maxNodes)
		}
	}
	e.raw, e.borrows = p.text[from:p.at], p.outermost < depth
	p.outermost = min(p.outermost, outermost)
	return e, nil
}

// content reads up to and including the end tag.
func (p *parser) content(e *Element, tag string) error {
	for from := p.at; ; {
		chars, _, found := strings.Cut(p.text[p.at:], "<")
		if !found || strings.Contains(chars, cdataEnd) {
			return malformed("an element is not closed")
		}
		if err := checkReferences(chars); err != nil {
			return err
		}
		p.at += len(chars)
		switch end := p.at; {
		case p.skip("</"):
			matches := p.skip(tag)
			p.skipSpace()
			if !matches || !p.skip(">") {
				return malformed("an end tag does not match its start tag")
			}
			e.inner = p.text[from:end]
			return nil
		case p.skip(cdataStart):
			section, _, _ := strings.Cut(p.text[p.at:], cdataEnd)
			p.at += len(section)
			p.skip(cdataEnd)
		default:
			child, err := p.element(e.scope, e.depth+1)
			if err != nil {
				return err
			}
			e.nests = true
			if child.depth <= p.treeDepth {
				e.Children = append(e.Children, child)
			}
		}
	}
}

func (p *parser) startTag(e *Element) (tag string, empty bool, err error) {
	if !p.skip("<") {
		return "", false, malformed("an element must start with <")
	}
	if tag, err = p.name(); err != nil {
		return "", false, err
	}
	for {
		spaced := p.skipSpace()
		empty = p.skip("/>")
		if empty || p.skip(">") {
			e.attrs, p.attrs = slices.Clip(p.attrs), p.attrs[len(p.attrs):]
			return tag, empty, p.resolve(e, tag)
		}
		if !spaced {
			return "", false, malformed("a space must come before an attribute")
		}
		if err := p.attribute(e); err != nil {
			return "", false, err
		}
	}
}

func (p *parser) attribute(e *Element) error {
	name, err := p.name()
	if err != nil {
		return err
	}
	p.skipSpace()
	assigned := p.skip("=")
	p.skipSpace()
	if !assigned || !p.skip("'") && !p.skip(`"`) {
		return malformed("an attribute needs a value in quotes")
	}
	raw, _, closed := strings.Cut(p.text[p.at:], p.text[p.at-1:p.at])
	if !closed || strings.Contains(raw, "<") {
		return malformed("an attribute's value is not closed")
	}
	p.at += len(raw) + 1
	if err := checkReferences(raw); err != nil {
		return err
	}
	if len(p.attrs) == maxAttributes {
		return overLimit("an element has more than %d attributes", maxAttributes)
	}
	if cap(p.attrs) == 0 {
		p.attrs = make([]attribute, 0, usualAttributes)
	}
	p.attrs = append(p.attrs, attribute{name, raw})
	if name == "xmlns" {
		return e.bind("", raw)
	}
	if prefix, declares := strings.CutPrefix(name, "xmlns:"); declares {
		return e.bind(prefix, raw)
	}
	return nil
}

func (e *Element) bind(prefix, space string) error {
	if strings.Contains(space, "&") {
		space = decodeAttribute(space)
	}
	if prefix == "xmlns" || prefix != "" && space == "" || (prefix == "xml") != (space == xmlSpace) ||
		space == "http://www.w3.org/2000/xmlns/" || strings.ContainsAny(space, whitespace+"{}\x01") {
		return malformed("a namespace declaration is not valid")
	}
	b := &binding{prefix: prefix, space: space, depth: e.depth, count: 1, outer: e.scope}
	if b.outer != nil {
		b.count += b.outer.count
	}
	e.scope = b
	if b.count > maxBindings {
		return overLimit("more than %d namespaces are declared", maxBindings)
	}
	return nil
}

// resolve names e, and checks that its prefixes are declared and its attributes differ.
func (p *parser) resolve(e *Element, tag string) (err error) {
	prefix, local := splitName(tag)
	e.Name = local
	if e.Space, err = p.space(e, prefix); err != nil {
		return err
	}
	var room [8]xml.Name
	seen := room[:0]
	for _, a := range e.attrs {
		name := xml.Name{Local: a.name}
		if prefix, local := splitName(a.name); prefix != "" && prefix != "xmlns" {
			name.Local = local
			if name.Space, err = p.space(e, prefix); err != nil {
				return err
			}
		}
		if slices.Contains(seen, name) {
			return malformed("an attribute is repeated")
		}
		seen = append(seen, name)
	}
	return nil
}

func (p *parser) space(e *Element, prefix string) (string, error) {
	switch b := e.scope.find(prefix); {
	case prefix == "xml":
		return xmlSpace, nil
	case b == nil && prefix == "":
		return "", nil
	case b == nil:
		return "", malformed("a prefix is not declared")
	default:
		if prefix != "" {
			p.outermost = min(p.outermost, b.depth)
		}
		return b.space, nil
	}
}

func splitName(name string) (prefix, local string) {
	if prefix, local, found := strings.Cut(name, ":"); found {
		return prefix, local
	}
	return "", name
}

// name reads a name with at most one prefix.
func (p *parser) name() (string, error) {
	from := p.at
	if !p.namePart() || p.skip(":") && !p.namePart() {
		return "", malformed("a name is not valid")
	}
	return p.text[from:p.at], nil
}

func (p *parser) namePart() bool {
	from, ascii := p.at, true
	for ; p.at < len(p.text); p.at++ {
		b := p.text[p.at]
		letter := b|0x20 >= 'a' && b|0x20 <= 'z' || b == '_'
		if b >= utf8.RuneSelf {
			ascii = false
		} else if !letter && (p.at == from || (b < '0' || b > '9') && b != '-' && b != '.') {
			break
		}
	}
	if !ascii {
		// Names beyond ASCII are rare, and encoding/xml has the tables for them.
		_, err := xml.NewDecoder(strings.NewReader("<" + p.text[from:p.at] + ">")).RawToken()
		return err == nil
	}
	return p.at > from
}

func (p *parser) skip(prefix string) bool {
	found := strings.HasPrefix(p.text[p.at:], prefix)
	if found {
		p.at += len(prefix)
	}
	return found
}

func (p *parser) skipSpace() bool {
	from := p.at
	for p.at < len(p.text) && p.text[p.at] <= ' ' { // checkChars has left only whitespace down there
		p.at++
	}
	return p.at > from
}
