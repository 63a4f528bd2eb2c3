package stompframe

import "strconv"

// End follows a body. php-stomp needs exactly one LF after the NUL.
const End = "\x00\n"

// Start appends a frame's first line. Headers follow, and then Finish.
func Start(b []byte, c Command) []byte { return append(append(b, commands[c]...), '\n') }

// Finish appends the blank line, the body and End.
func Finish(b, body []byte) []byte { return append(append(append(b, '\n'), body...), End...) }

// Encode returns a frame with no body. Headers are pairs of name and value; those with no value are left out.
func Encode(v Version, c Command, headers ...string) []byte {
	b := Start(nil, c)
	for ; len(headers) > 0; headers = headers[2:] {
		if headers[1] != "" {
			b = AppendHeader(b, v, headers[0], headers[1])
		}
	}
	return Finish(b, nil)
}

// AppendNumber appends a header whose name needs no escape.
func AppendNumber(b []byte, name string, n int64) []byte {
	return append(strconv.AppendInt(append(append(b, name...), ':'), n, 10), '\n')
}

// AppendHeader appends a header, escaped for v. Pass Opening for CONNECT and CONNECTED.
//
// No text can break the frame: where v has no escapes, a line break, and a colon
// in a name, are escaped all the same. A header that v cannot carry is left out:
// one with no name or with a NUL, and in 1.0 one with an empty value.
func AppendHeader[T string | []byte](b []byte, v Version, name string, value T) []byte {
	if name == "" || v == V10 && len(value) == 0 {
		return b
	}
	start := len(b)
	b, nameOK := appendEscaped(b, &nameEscapes[v], name)
	b, valueOK := appendEscaped(append(b, ':'), &valueEscapes[v], value)
	if !nameOK || !valueOK {
		return b[:start]
	}
	return append(b, '\n')
}

// An escapes table holds the letter that follows the backslash, or 0 for a byte that stands for itself.
type escapes [256]byte

const unwritable = 0xff

var (
	allEscapes   = escapes{0: unwritable, '\n': 'n', '\r': 'r', ':': 'c', '\\': '\\'}
	v11Escapes   = escapes{0: unwritable, '\n': 'n', ':': 'c', '\\': '\\'}
	bareName     = escapes{0: unwritable, '\n': 'n', '\r': 'r', ':': 'c'}
	bareValue    = escapes{0: unwritable, '\n': 'n', '\r': 'r'}
	nameEscapes  = [...]escapes{Opening: bareName, V10: bareName, V11: v11Escapes, V12: allEscapes}
	valueEscapes = [...]escapes{Opening: bareValue, V10: bareValue, V11: v11Escapes, V12: allEscapes}
)

func appendEscaped[T string | []byte](b []byte, table *escapes, text T) ([]byte, bool) {
	plain := 0
	for i := range len(text) {
		switch letter := table[text[i]]; letter {
		case 0:
		case unwritable:
			return b, false
		default:
			b = append(append(b, text[plain:i]...), '\\', letter)
			plain = i + 1
		}
	}
	return append(b, text[plain:]...), true
}
