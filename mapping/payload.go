package mapping

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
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
	if !xmlstream.CanHold(m.Body) || kind == otherKind && !m.UTF8 {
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

// ParsePayload reverses AppendPayload.
func ParsePayload(e *xmlstream.Element) (body []byte, contentType string, err error) {
	switch {
	case e.Is(jsonSpace, "json"):
		body = []byte(e.Text())
		if !e.HasOnlyText() || !json.Valid(body) {
			return nil, "", fmt.Errorf("%w payload: <json> does not hold JSON", core.ErrInvalid)
		}
		return body, "application/json", nil
	case e.Is(binarySpace, "data"):
		return parseBinary(e)
	case e.Is(atomSpace, "entry"):
		if text, ok := parseEntry(e); ok {
			return []byte(text), "text/plain", nil
		}
		return []byte(e.XML()), "application/atom+xml", nil
	}
	body = []byte(e.XML())
	if nameEnd := bytes.IndexAny(body, tagNameEnds); bytes.HasPrefix(body[nameEnd:], []byte(noNamespace)) {
		body = slices.Delete(body, nameEnd, nameEnd+len(noNamespace))
	}
	return body, "application/xml", nil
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
	text, _, _ = strings.Cut(text, "\n")
	text, _, _ = strings.Cut(text, "\r")
	if len(text) <= headlineRunes {
		return text
	}
	runes := 0
	for i := range text {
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

func parseBinary(data *xmlstream.Element) (body []byte, contentType string, err error) {
	body, err = base64.StdEncoding.DecodeString(strings.Join(strings.Fields(data.Text()), ""))
	if err != nil || !data.HasOnlyText() {
		return nil, "", fmt.Errorf("%w payload: <data> does not hold base64", core.ErrInvalid)
	}
	return body, data.Attr("type"), nil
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
func parseEntry(entry *xmlstream.Element) (string, bool) {
	title, content := entry.Child("title"), entry.Child("content")
	var id, updated *xmlstream.Element // they say nothing if appendEntry has made them
	if strings.HasPrefix(entry.Child("id").Text(), entryIDPrefix) {
		id, updated = entry.Child("id"), entry.Child("updated")
	}
	for _, part := range entry.Children {
		expected := part == title || part == content || part == id || part == updated
		if !expected || !isPlainText(part) {
			return "", false
		}
	}
	if content == nil {
		return title.Text(), title != nil
	}
	text := content.Text()
	return text, title == nil || title.Text() == Headline(text)
}

// isPlainText reports whether a part of an Atom entry is text, with no markup and no other attribute.
func isPlainText(part *xmlstream.Element) bool {
	for name, value := range part.Attrs() {
		if name != "type" || value != "text" {
			return false
		}
	}
	return part.HasOnlyText()
}
