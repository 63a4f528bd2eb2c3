// Package jsonbody prepares a message's body for gjson, which trusts what it is given.
package jsonbody

import (
	"encoding/json"
	"strings"
	"unsafe"

	"github.com/tidwall/gjson"
)

// safeDepth is how deep gjson may recurse. Megabytes of brackets would overflow its stack, and end the process.
const safeDepth = 1000

// Text returns body without a copy, so body must not change while the text or a part of it is in use.
func Text(body []byte) string {
	return unsafe.String(unsafe.SliceData(body), len(body)) //nolint:gosec // a message's body never changes
}

// Valid reports whether text is one JSON value, nested at most 10,000 deep.
func Valid(text string) bool {
	if len(text) <= safeDepth || strings.Count(text, "[")+strings.Count(text, "{") <= safeDepth {
		return gjson.Valid(text)
	}
	return json.Valid(unsafe.Slice(unsafe.StringData(text), len(text))) //nolint:gosec // it only reads
}
