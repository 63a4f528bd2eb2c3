package format

import (
	"strings"
	"unicode/utf8"

	"bridge/core"
	"bridge/internal/jsonbody"
)

// ParseCore is Parse for the core, which cannot import this package.
func ParseCore(text string) (core.Format, error) {
	f, err := Parse(text)
	if err != nil {
		return nil, err
	}
	return f.Reshape, nil
}

// Reshape returns a copy of m with the body that Apply gives, or nil if that gives nothing.
// A message that clears a retained one keeps its empty body, so that it clears the copy too.
func (f *Format) Reshape(m *core.Message) (*core.Message, error) {
	if m.ClearsRetained() {
		return m.Copy(), nil
	}
	body, err := f.Apply(m)
	if body == nil {
		return nil, err
	}
	shaped := m.Copy()
	shaped.Body, shaped.UTF8 = body, m.UTF8 && utf8.Valid(body)
	if stillJSON := strings.Contains(m.ContentType, "json") && jsonbody.Valid(jsonbody.Text(body)); !stillJSON {
		shaped.ContentType = "" // it described the old body
	}
	return shaped, nil
}
