package xmlstream

import (
	"strings"
	"unicode/utf8"
)

// AppendText appends text, escaped as the content of an element.
// Whatever XML cannot hold becomes U+FFFD.
func AppendText(dst []byte, text string) []byte { return appendEscaped(dst, text, false) }

// AppendAttribute is AppendText for an attribute's value, in quotes of either kind.
func AppendAttribute(dst []byte, value string) []byte { return appendEscaped(dst, value, true) }

var escapes = [...]string{
	'<': "&lt;", '>': "&gt;", '&': "&amp;", '\r': "&#13;",
	'\'': "&apos;", '"': "&quot;", '\n': "&#10;", '\t': "&#9;", // in attributes only
}

// plainBytes are the printable ASCII that never needs an escape.
var plainBytes = func() (plain [256]bool) {
	for c := ' '; c <= '~'; c++ {
		plain[c] = c > '>' || escapes[c] == ""
	}
	return plain
}()

// cutPlain splits text after its leading plainBytes. Most text has nothing else.
func cutPlain[T string | []byte](text T) (plain, rest T) {
	n := 0
	for n < len(text) && plainBytes[text[n]] {
		n++
	}
	return text[:n], text[n:]
}

func isPlain(text string) bool {
	_, rest := cutPlain(text)
	return rest == ""
}

func appendEscaped(dst []byte, text string, attribute bool) []byte {
	plain, text := cutPlain(text)
	dst = append(dst, plain...)
	done := 0
	for i, r := range text {
		switch {
		case r > '>' && r < 0xD800:
		case r == utf8.RuneError || !IsChar(r):
			_, size := utf8.DecodeRuneInString(text[i:])
			dst, done = append(append(dst, text[done:i]...), "\uFFFD"...), i+size
		case r > '>' || escapes[r] == "":
		case attribute || strings.ContainsRune("<>&\r", r):
			dst, done = append(append(dst, text[done:i]...), escapes[r]...), i+1
		}
	}
	return append(dst, text[done:]...)
}
