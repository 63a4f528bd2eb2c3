package mapping

import (
	"bytes"
	"regexp"

	"bridge/internal/xmlstream"
)

// Deeper XML travels as text, because servers and clients limit what they parse.
const maxPayloadDepth = 50

var declaration = regexp.MustCompile(`^\x{FEFF}?(<\?xml\s[^>]*\?>)?\s*`)

// appendElement appends the root element of a document, unless the document is
// not well formed or holds what XMPP forbids: a comment, a DTD or an instruction.
func appendElement(dst, document []byte) ([]byte, bool) {
	element := bytes.TrimSpace(document)
	element = element[len(declaration.Find(element)):]
	root, err := xmlstream.Check(string(element), maxPayloadDepth)
	if err != nil {
		return dst, false
	}
	if root.HasAttr("xmlns") {
		return append(dst, element...), true
	}
	// Without this it would fall into the namespace of whatever surrounds it.
	nameEnd := bytes.IndexAny(element, tagNameEnds)
	return append(append(append(dst, element[:nameEnd]...), noNamespace...), element[nameEnd:]...), true
}
