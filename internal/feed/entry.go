package feed

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/xml"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/mapping"
)

const (
	atomSpace = "http://www.w3.org/2005/Atom"
	appSpace  = "http://www.w3.org/2007/app"

	messageIDPrefix = "urn:bridge:message:" // as mapping.AppendPayload writes it
)

// An entry is an Atom entry cut into its children. They stay as they were
// written, because encoding/xml cannot write namespaces back as it read them.
type entry struct {
	open, close string
	parts       []part
}

type part struct {
	name string // local in Atom's namespace, app:NAME in AtomPub's, else empty; link:REL for a link
	text string
	xml  string
}

// entryOf returns the pubsub item that m is, as a valid Atom entry.
func entryOf(m *core.Message) *entry {
	e, err := parseEntry(mapping.AppendPayload(nil, m))
	if err != nil {
		e = describe(m)
	}
	ownID := messageIDPrefix + strconv.FormatUint(m.ID, 10)
	id := ownID
	if m.Key != "" { // its id must outlast a replacement, which is another message
		id = "urn:bridge:item:" + urnPart(m.To.Name) + ":" + urnPart(m.Key)
	}
	if e.text("id") == ownID {
		e.remove("id")
	}
	e.complete(id, m.Time.Time(), m.To.Name)
	return e
}

func urnPart(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

// describe returns an entry for a body that is none. Markup is shown as text, for readers would render it.
func describe(m *core.Message) *entry {
	e := &entry{open: "<entry xmlns='" + atomSpace + "'>", close: "</entry>"}
	text := mapping.Text(m)
	e.add("title", "", mapping.Headline(text))
	if utf8.Valid(m.Body) && text == string(m.Body) {
		e.add("content", " type='text'", text)
	} else {
		e.add("summary", "", text)
		e.add("content", " type='application/octet-stream'", base64.StdEncoding.EncodeToString(m.Body))
	}
	return e
}

// receiveEntry returns the entry that a client has sent as a document.
func receiveEntry(document []byte) (*entry, error) {
	if _, err := parseEntry(document); err != nil {
		return nil, fmt.Errorf("%w entry: %w", core.ErrInvalid, err)
	}
	// What the mapping will not pass on as XML, it wraps in an entry under the message's id.
	e, err := parseEntry(mapping.AppendPayload(nil, &core.Message{ContentType: atomType, Body: document}))
	if err != nil || e.text("id") == messageIDPrefix+"0" {
		return nil, fmt.Errorf("%w entry: it is nested too deeply, or is not one well-formed element with its namespaces declared", core.ErrInvalid)
	}
	return e, nil
}

func parseEntry(document []byte) (*entry, error) {
	decoder := xml.NewDecoder(bytes.NewReader(document))
	var e *entry
	for {
		start := decoder.InputOffset()
		token, err := decoder.Token()
		if err != nil {
			return nil, fmt.Errorf("it is not well-formed XML in UTF-8: %w", err)
		}
		switch token := token.(type) {
		case xml.Directive:
			return nil, errors.New("it may not have a DTD")
		case xml.EndElement:
			return e, nil
		case xml.StartElement:
			if e == nil {
				if token.Name != (xml.Name{Space: atomSpace, Local: "entry"}) {
					return nil, fmt.Errorf("its root must be <entry xmlns='%s'>", atomSpace)
				}
				e = openEntry(string(document[start:decoder.InputOffset()]))
				continue
			}
			p := part{name: partName(token)}
			if err := decoder.DecodeElement(&p.text, &token); err != nil {
				return nil, fmt.Errorf("it is not well-formed XML in UTF-8: %w", err)
			}
			p.xml = string(document[start:decoder.InputOffset()])
			e.parts = append(e.parts, p)
		}
	}
}

func openEntry(tag string) *entry {
	name := tag[1:strings.IndexAny(tag, " \t\r\n/>")]
	if start, empty := strings.CutSuffix(tag, "/>"); empty {
		tag = start + ">"
	}
	return &entry{open: tag, close: "</" + name + ">"}
}

func partName(start xml.StartElement) string {
	switch {
	case start.Name.Space == appSpace:
		return "app:" + start.Name.Local
	case start.Name.Space != atomSpace:
		return ""
	case start.Name.Local != "link":
		return start.Name.Local
	}
	for _, a := range start.Attr {
		if a.Name == (xml.Name{Local: "rel"}) {
			return "link:" + a.Value
		}
	}
	return "link:alternate"
}

// complete adds what RFC 4287 requires and e lacks, and drops what it has too often.
// An edit link is dropped too: only the server can say where it leads.
func (e *entry) complete(id string, updated time.Time, author string) {
	seen := map[string]bool{}
	e.parts = slices.DeleteFunc(e.parts, func(p part) bool {
		if !p.valid() {
			return true
		}
		repeated := seen[p.name] && slices.Contains(singleParts, p.name)
		seen[p.name] = true
		return repeated
	})
	if !seen["id"] {
		e.add("id", "", id)
	}
	if !seen["title"] {
		e.add("title", "", mapping.Headline(cmp.Or(e.text("summary"), e.text("content"))))
	}
	if !seen["updated"] {
		e.add("updated", "", atomTime(updated))
	}
	if !seen["author"] {
		e.add("author", "", author)
	}
	if !seen["content"] && !seen["link:alternate"] {
		e.add("content", " type='text'", cmp.Or(e.text("summary"), e.text("title")))
	}
}

var singleParts = []string{"id", "title", "updated", "published", "content", "summary", "rights", "source"}

func (p part) valid() bool {
	switch p.name {
	case "id":
		id, err := url.Parse(strings.TrimSpace(p.text))
		return err == nil && id.IsAbs()
	case "updated", "published":
		_, err := time.Parse(time.RFC3339, strings.TrimSpace(p.text))
		return err == nil
	}
	return p.name != "link:edit" && p.name != "app:edited"
}

// add appends an element of Atom's. It names the namespace, for the entry itself may use a prefix.
func (e *entry) add(name, attributes, text string) {
	content := escape(text)
	if name == "author" {
		content = "<name>" + content + "</name>"
	}
	e.parts = append(e.parts, part{name, text, fmt.Sprintf("<%s xmlns='%s'%s>%s</%[1]s>", name, atomSpace, attributes, content)})
}

func (e *entry) remove(name string) {
	e.parts = slices.DeleteFunc(e.parts, func(p part) bool { return p.name == name })
}

func (e *entry) text(name string) string {
	for _, p := range e.parts {
		if p.name == name {
			return strings.TrimSpace(p.text)
		}
	}
	return ""
}

func (e *entry) appendTo(dst []byte, extra string) []byte {
	dst = append(dst, e.open...)
	for _, p := range e.parts {
		dst = append(dst, p.xml...)
	}
	return append(append(dst, extra...), e.close...)
}

func escape(text string) string { return string(xmlstream.AppendText(nil, text)) }

func quote(value string) string { return "'" + string(xmlstream.AppendAttribute(nil, value)) + "'" }

func atomTime(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }
