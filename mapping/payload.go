package mapping

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"bridge/core"
	"bridge/internal/xmlstream"
)

const (
	atomSpace   = "http://www.w3.org/2005/Atom"
	jsonSpace   = "urn:xmpp:json:0"
	binarySpace = "urn:xmpp:bob"

	entryIDPrefix = "urn:bridge:message:"
	noNamespace   = ` xmlns=""`
	tagNameEnds   = " \t\r\n/>"
	headlineRunes = 200
)

// ItemID returns the id of m as a pubsub item or a feed entry.
func ItemID(m *core.Message) string {
	if m.Key != "" {
		return m.Key
	}
	return strconv.FormatUint(m.ID, 10)
}

// AppendPayload appends m's body as one XML element that is safe inside any
// document or stream. XML stays as it is, JSON is wrapped as in XEP-0335, text
// becomes an Atom entry, and anything else is base64 as in XEP-0231.
func AppendPayload(dst []byte, m *core.Message) []byte {
	kind := kindOf(m.ContentType)
	if !isXMLText(m.Body) || kind == otherKind && !m.UTF8 {
		return appendBinary(dst, m)
	}
	start := bytes.TrimSpace(m.Body)
	opens := func(marks string) bool {
		return kind == unknownKind && len(start) > 0 && strings.IndexByte(marks, start[0]) >= 0
	}
	if kind == xmlKind || opens("<") {
		if out, ok := appendElement(dst, m.Body); ok {
			return out
		}
	}
	if (kind == jsonKind || opens("{[")) && json.Valid(m.Body) {
		dst = append(dst, "<json xmlns='"+jsonSpace+"'>"...)
		return append(xmlstream.AppendText(dst, string(m.Body)), "</json>"...)
	}
	return appendEntry(dst, m)
}

// ParsePayload reverses AppendPayload for a well-formed element. The body may share its bytes.
func ParsePayload(element []byte) (body []byte, contentType string, err error) {
	decoder := xml.NewDecoder(bytes.NewReader(element))
	token, err := decoder.Token()
	root, ok := token.(xml.StartElement)
	if err != nil || !ok {
		return nil, "", fmt.Errorf("%w payload: it is not an XML element", core.ErrInvalid)
	}
	switch root.Name {
	case xml.Name{Space: jsonSpace, Local: "json"}:
		if err := decoder.DecodeElement(&body, &root); err != nil || !json.Valid(body) {
			return nil, "", fmt.Errorf("%w payload: <json> does not hold JSON", core.ErrInvalid)
		}
		return body, "application/json", nil
	case xml.Name{Space: binarySpace, Local: "data"}:
		return parseBinary(decoder, root)
	case xml.Name{Space: atomSpace, Local: "entry"}:
		if text, ok := parseEntry(decoder, root); ok {
			return []byte(text), "text/plain", nil
		}
		return element, "application/atom+xml", nil
	}
	if nameEnd := bytes.IndexAny(element, tagNameEnds); bytes.HasPrefix(element[nameEnd:], []byte(noNamespace)) {
		element = slices.Concat(element[:nameEnd], element[nameEnd+len(noNamespace):])
	}
	return element, "application/xml", nil
}

// Text returns m's body as people can read it: control characters and bad
// UTF-8 are spelled out, and a body that is mostly not text is described.
func Text(m *core.Message) string {
	if !slices.ContainsFunc(m.Body, func(b byte) bool { return b < ' ' || b > '~' }) {
		return string(m.Body)
	}
	var text strings.Builder
	spelled := 0
	for rest := m.Body; len(rest) > 0; {
		r, size := utf8.DecodeRune(rest)
		if r == utf8.RuneError && size == 1 || !xmlstream.IsChar(r) || unicode.IsControl(r) && !strings.ContainsRune("\t\n\r", r) {
			for _, b := range rest[:size] {
				fmt.Fprintf(&text, `\x%02x`, b)
			}
			spelled += size
			if spelled > 16 && spelled > len(m.Body)/4 {
				return fmt.Sprintf("[%d bytes of %s]", len(m.Body), binaryType(m))
			}
		} else {
			text.Write(rest[:size])
		}
		rest = rest[size:]
	}
	return text.String()
}

// Headline returns the start of text's first line, to serve as its title.
func Headline(text string) string {
	runes := 0
	for i, r := range text {
		if r == '\n' || r == '\r' {
			return text[:i]
		}
		runes++
		if runes > headlineRunes {
			return text[:i] + "…"
		}
	}
	return text
}

// A bodyKind is what a content type claims.
type bodyKind uint8

const (
	unknownKind bodyKind = iota
	xmlKind
	jsonKind
	textKind
	otherKind
)

func kindOf(contentType string) bodyKind {
	name, _, _ := strings.Cut(contentType, ";")
	name = strings.ToLower(strings.TrimSpace(name))
	switch {
	case name == "", name == "application/x-www-form-urlencoded": // curl says the latter of any body
		return unknownKind
	case strings.HasSuffix(name, "/xml"), strings.HasSuffix(name, "+xml"):
		return xmlKind
	case strings.HasSuffix(name, "/json"), strings.HasSuffix(name, "+json"):
		return jsonKind
	case strings.HasPrefix(name, "text/"):
		return textKind
	}
	return otherKind
}

func binaryType(m *core.Message) string {
	if m.ContentType == "" {
		return "application/octet-stream"
	}
	return m.ContentType
}

func appendBinary(dst []byte, m *core.Message) []byte {
	sum := sha256.Sum256(m.Body)
	dst = hex.AppendEncode(append(dst, "<data xmlns='"+binarySpace+"' cid='sha-256+"...), sum[:])
	dst = xmlstream.AppendAttribute(append(dst, "@bob.xmpp.org' type='"...), binaryType(m))
	return append(base64.StdEncoding.AppendEncode(append(dst, "'>"...), m.Body), "</data>"...)
}

func parseBinary(decoder *xml.Decoder, root xml.StartElement) (body []byte, contentType string, err error) {
	var data struct {
		Type string `xml:"type,attr"`
		Text string `xml:",chardata"`
	}
	if err = decoder.DecodeElement(&data, &root); err == nil {
		body, err = base64.StdEncoding.DecodeString(strings.Join(strings.Fields(data.Text), ""))
	}
	if err != nil {
		return nil, "", fmt.Errorf("%w payload: <data> does not hold base64", core.ErrInvalid)
	}
	return body, data.Type, nil
}

func appendEntry(dst []byte, m *core.Message) []byte {
	text := string(m.Body)
	dst = xmlstream.AppendText(append(dst, "<entry xmlns='"+atomSpace+"'><title>"...), Headline(text))
	dst = xmlstream.AppendText(append(dst, "</title><content type='text'>"...), text)
	dst = strconv.AppendUint(append(dst, "</content><id>"+entryIDPrefix...), m.ID, 10)
	dst = m.Time.Time().UTC().AppendFormat(append(dst, "</id><updated>"...), time.RFC3339)
	return append(dst, "</updated></entry>"...)
}

// parseEntry returns the text of an Atom entry that says nothing besides it.
func parseEntry(decoder *xml.Decoder, root xml.StartElement) (string, bool) {
	var entry struct {
		Parts []struct {
			XMLName  xml.Name
			Attrs    []xml.Attr `xml:",any,attr"`
			Text     string     `xml:",chardata"`
			Children []struct{} `xml:",any"`
		} `xml:",any"`
	}
	if decoder.DecodeElement(&entry, &root) != nil {
		return "", false
	}
	parts := make(map[string]string, len(entry.Parts))
	for _, part := range entry.Parts {
		plain := len(part.Attrs) == 0 || len(part.Attrs) == 1 && part.Attrs[0].Value == "text"
		if _, repeated := parts[part.XMLName.Local]; repeated || !plain || part.XMLName.Space != atomSpace || len(part.Children) > 0 {
			return "", false
		}
		parts[part.XMLName.Local] = part.Text
	}
	if strings.HasPrefix(parts["id"], entryIDPrefix) {
		delete(parts, "id")
		delete(parts, "updated")
	}
	title, titled := parts["title"]
	content, filled := parts["content"]
	switch {
	case len(parts) == 1 && titled:
		return title, true
	case len(parts) == 1 && filled, len(parts) == 2 && titled && filled && title == Headline(content):
		return content, true
	}
	return "", false
}
