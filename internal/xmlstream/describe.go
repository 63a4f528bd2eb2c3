package xmlstream

import (
	"encoding/xml"
	"fmt"
	"slices"
	"strings"
)

// A description looks at this much of an element.
const (
	mostDescribedBytes = 4 << 10
	mostDescribedTags  = 8
)

var (
	// plainAttributes are those that a trace shows.
	plainAttributes = []string{"from", "h", "id", "mechanism", "node", "to", "type", "xmlns"}
	// opaqueElements hold what a client has published or stored, or a form that it has filled in.
	opaqueElements = []string{"item", "body", "query", "field"}
)

// Describe returns a line about x for a trace: its first tags, with the attributes that route it.
// It shows no text, since that is where passwords and bodies are.
func (x XML) Describe() string {
	d := xml.NewDecoder(strings.NewReader(string(x[:min(len(x), mostDescribedBytes)])))
	var tags []string
	for len(tags) < mostDescribedTags {
		token, err := d.RawToken()
		if err != nil {
			break
		}
		if end, ok := token.(xml.EndElement); ok && len(tags) == 0 {
			return "</" + end.Name.Local + ">"
		}
		start, ok := token.(xml.StartElement)
		if !ok {
			continue
		}
		tags = append(tags, describeTag(start))
		if slices.Contains(opaqueElements, start.Name.Local) {
			break
		}
	}
	return strings.Join(tags, " ")
}

func describeTag(start xml.StartElement) string {
	var text strings.Builder
	fmt.Fprintf(&text, "<%.40s", start.Name.Local)
	for _, a := range start.Attr {
		if a.Name.Space == "" && slices.Contains(plainAttributes, a.Name.Local) {
			fmt.Fprintf(&text, " %s=%.200q", a.Name.Local, a.Value)
		}
	}
	return text.String() + ">"
}
