package mapping

import (
	"bytes"
	"encoding/xml"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// Deeper XML travels as text, because servers and clients limit what they parse.
const maxPayloadDepth = 50

// AppendXMLText appends text, escaped as the content of an element.
// Whatever XML cannot hold becomes U+FFFD.
func AppendXMLText(dst []byte, text string) []byte { return appendEscaped(dst, text, false) }

// AppendXMLAttribute is AppendXMLText for an attribute's value, in quotes of either kind.
func AppendXMLAttribute(dst []byte, value string) []byte { return appendEscaped(dst, value, true) }

var escapes = [...]string{
	'<': "&lt;", '>': "&gt;", '&': "&amp;", '\r': "&#13;",
	'\'': "&apos;", '"': "&quot;", '\n': "&#10;", '\t': "&#9;", // in attributes only
}

func appendEscaped(dst []byte, text string, attribute bool) []byte {
	done := 0
	for i, r := range text {
		switch {
		case r > '>' && r < 0xD800:
		case r == utf8.RuneError || !isXMLChar(r):
			_, size := utf8.DecodeRuneInString(text[i:])
			dst, done = append(append(dst, text[done:i]...), "\uFFFD"...), i+size
		case r > '>' || escapes[r] == "":
		case attribute || strings.ContainsRune("<>&\r", r):
			dst, done = append(append(dst, text[done:i]...), escapes[r]...), i+1
		}
	}
	return append(dst, text[done:]...)
}

func isXMLChar(r rune) bool {
	return r >= ' ' && r != 0xFFFE && r != 0xFFFF || r == '\t' || r == '\n' || r == '\r'
}

func isXMLText(body []byte) bool {
	return utf8.Valid(body) && !bytes.ContainsFunc(body, func(r rune) bool { return !isXMLChar(r) })
}

// appendElement appends the root element of a document, unless the document is
// not well formed or holds what XMPP forbids: a comment, a DTD or an instruction.
func appendElement(dst, document []byte) ([]byte, bool) {
	element := bytes.TrimSpace(document)
	element = element[len(declaration.Find(element)):]
	root, ok := checkElement(element)
	if !ok {
		return dst, false
	}
	if slices.ContainsFunc(root.Attr, func(a xml.Attr) bool { return a.Name == xml.Name{Local: "xmlns"} }) {
		return append(dst, element...), true
	}
	// Without this it would fall into the namespace of whatever surrounds it.
	nameEnd := bytes.IndexAny(element, tagNameEnds)
	return append(append(append(dst, element[:nameEnd]...), noNamespace...), element[nameEnd:]...), true
}

// encoding/xml lets some faults pass that end the stream of a stricter reader,
// so checkElement looks for those itself.
const xmlName = `[\pL_][\pL\pN\pM_.-]*(:[A-Za-z_][\pL\pN\pM_.-]*)?`

var (
	declaration = regexp.MustCompile(`^\x{FEFF}?(<\?xml\s[^>]*\?>)?\s*`)
	startTag    = regexp.MustCompile(`^<` + xmlName + `(\s+` + xmlName + `\s*=\s*("[^"]*"|'[^']*'))*\s*/?>$`)
)

// checkElement reports whether element is exactly one element, and returns its start.
func checkElement(element []byte) (root xml.StartElement, ok bool) {
	decoder := xml.NewDecoder(bytes.NewReader(element))
	depth := 0
	for {
		from := decoder.InputOffset()
		token, err := decoder.Token()
		if err != nil || from > 0 && depth == 0 {
			return root, from > 0 && errors.Is(err, io.EOF)
		}
		raw := element[from:decoder.InputOffset()]
		switch token := token.(type) {
		case xml.StartElement:
			if from == 0 {
				root = token.Copy()
			}
			depth++
			if depth > maxPayloadDepth || !startTag.Match(raw) || !checkStart(raw, token) {
				return root, false
			}
		case xml.EndElement:
			depth--
		case xml.CharData:
			if from == 0 || hidesSurrogate(raw, string(token)) {
				return root, false
			}
		default:
			return root, false
		}
	}
}

// checkStart reports whether a start tag has no repeated attribute, and only prefixes that are declared.
func checkStart(raw []byte, start xml.StartElement) bool {
	const xmlSpace, maxAttributes = "http://www.w3.org/XML/1998/namespace", 100
	// The decoder leaves an undeclared prefix in place of a namespace. Only the latter has a colon.
	declared := func(space string) bool { return strings.Contains(space, ":") }
	prefixed := bytes.IndexByte(raw[:bytes.IndexAny(raw, tagNameEnds)], ':') >= 0
	if prefixed && !declared(start.Name.Space) || len(start.Attr) > maxAttributes {
		return false
	}
	for i, a := range start.Attr {
		switch declares := a.Name.Space == "xmlns" || a.Name == (xml.Name{Local: "xmlns"}); {
		case slices.ContainsFunc(start.Attr[:i], func(b xml.Attr) bool { return a.Name == b.Name }),
			hidesSurrogate(raw, a.Value),
			declares && (a.Value == xmlSpace || a.Value == "http://www.w3.org/2000/xmlns/" || strings.ContainsAny(a.Value, " \t\r\n{}")),
			a.Name.Space == "xmlns" && (a.Value == "" || a.Name.Local == "xml" || a.Name.Local == "xmlns"),
			!declares && a.Name.Space != "" && !declared(a.Name.Space):
			return false
		}
	}
	return true
}

// hidesSurrogate reports whether the decoder may have turned a reference such as &#xD800; into U+FFFD.
func hidesSurrogate(raw []byte, decoded string) bool {
	return strings.ContainsRune(decoded, utf8.RuneError) && bytes.Contains(raw, []byte("&#"))
}
