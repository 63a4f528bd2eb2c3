package xmlstream

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// XML is markup that is ready for the wire. Text becomes XML only by being escaped.
type XML string

// Format is fmt.Sprintf for markup: arguments that are XML go in as they are,
// and strings and Stringers are escaped.
func Format(format string, args ...any) XML {
	for i, arg := range args {
		switch arg := arg.(type) {
		case string:
			args[i] = Value(arg)
		case fmt.Stringer:
			args[i] = Value(arg.String())
		}
	}
	return XML(fmt.Sprintf(format, args...))
}

// Attr returns an attribute with its leading space, or nothing if the value is empty.
func Attr(name, value string) XML {
	if value == "" {
		return ""
	}
	return " " + XML(name) + "='" + Value(value) + "'"
}

// Value returns text as the value of an attribute, without the quotes.
func Value(text string) XML {
	if isPlain(text) {
		return XML(text)
	}
	return XML(AppendAttribute(nil, text))
}

// Text returns text as the content of an element.
func Text(text string) XML {
	if isPlain(text) {
		return XML(text)
	}
	return XML(AppendText(nil, text))
}

// Join returns the parts, one after the other.
func Join(parts []XML) XML {
	var joined strings.Builder
	for _, part := range parts {
		joined.WriteString(string(part))
	}
	return XML(joined.String())
}

var (
	lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	spaces   = strings.NewReplacer("\r\n", " ", "\r", " ", "\n", " ", "\t", " ")
)

func newlines(text string) string {
	if strings.IndexByte(text, '\r') < 0 {
		return text
	}
	return lineEnds.Replace(text)
}

func decodeAttribute(raw string) string {
	if isPlain(raw) {
		return strings.Clone(raw)
	}
	if strings.ContainsAny(raw, "\r\n\t") {
		raw = spaces.Replace(raw)
	}
	var value strings.Builder
	appendDecoded(&value, raw)
	return value.String()
}

// appendDecoded resolves the references in text, which checkReferences has passed.
func appendDecoded(dst *strings.Builder, text string) {
	dst.Grow(len(text))
	for {
		plain, rest, found := strings.Cut(text, "&")
		dst.WriteString(plain)
		if !found {
			return
		}
		name, rest, _ := strings.Cut(rest, ";")
		r, _ := reference(name)
		dst.WriteRune(r)
		text = rest
	}
}

func checkReferences(text string) error {
	for {
		_, rest, found := strings.Cut(text, "&")
		if !found {
			return nil
		}
		name, rest, closed := strings.Cut(rest, ";")
		if !closed {
			return malformed("& must be written &amp;")
		}
		if _, err := reference(name); err != nil {
			return err
		}
		text = rest
	}
}

func reference(name string) (rune, error) {
	switch name {
	case "lt":
		return '<', nil
	case "gt":
		return '>', nil
	case "amp":
		return '&', nil
	case "apos":
		return '\'', nil
	case "quot":
		return '"', nil
	}
	digits, numeric := strings.CutPrefix(name, "#")
	if !numeric {
		return 0, restricted("an entity")
	}
	base := 10
	if hex, ok := strings.CutPrefix(digits, "x"); ok {
		digits, base = hex, 16
	}
	code, err := strconv.ParseUint(digits, base, 21)
	if err != nil || !IsChar(rune(code)) {
		return 0, malformed("a reference to a character that XML cannot hold")
	}
	return rune(code), nil
}

// IsChar reports whether XML can hold r.
func IsChar(r rune) bool {
	return r >= ' ' && utf8.ValidRune(r) && r != 0xFFFE && r != 0xFFFF || r == '\t' || r == '\n' || r == '\r'
}

// CanHold reports whether text is UTF-8, and has only characters that XML can hold.
func CanHold(text []byte) bool {
	_, text = cutPlain(text)
	return utf8.Valid(text) && !bytes.ContainsFunc(text, func(r rune) bool { return !IsChar(r) })
}

var errBadChar = malformed("a character that XML cannot hold")

func checkChars(text string) error {
	if !utf8.ValidString(text) {
		return malformed("the text is not UTF-8")
	}
	for i := range len(text) {
		if b := text[i]; b < ' ' && !IsChar(rune(b)) {
			return errBadChar
		}
	}
	if strings.Contains(text, "\uFFFE") || strings.Contains(text, "\uFFFF") {
		return errBadChar
	}
	return nil
}
