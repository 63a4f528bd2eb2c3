package mapping

import (
	"bytes"

	"bridge/core"
	"bridge/internal/format"
)

// Line returns m as people read it in chat: shaped by f, unless f is nil. It reports false if f gives
// nothing, which calls for no line. If m does not fit f, the line is m's own text, and failed is told why.
func Line(f *format.Format, m *core.Message, failed func(error)) (line string, shown bool) {
	if f == nil {
		return Text(m), true
	}
	shaped, err := f.ApplyText(m, Text)
	if err != nil {
		failed(err)
		return Text(m), true
	}
	return Text(&core.Message{Body: bytes.TrimRight(shaped, " \t\r\n")}), shaped != nil
}
