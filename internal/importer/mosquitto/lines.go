package mosquitto

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxTextBytes bounds a configuration, password or ACL file.
const maxTextBytes = 64 << 20

// blanks are what C's isspace takes. A no-break space is part of a name or a topic.
const blanks = " \t\n\v\f\r"

// A place is a line of one of Mosquitto's files, or with line 0 the whole file.
type place struct {
	file string
	line int
}

func (p place) note(format string, args ...any) Note {
	return Note{File: p.file, Line: p.line, Text: fmt.Sprintf(format, args...)}
}

func (p place) errorf(format string, args ...any) error {
	return errors.New(p.note(format, args...).String())
}

// readText reads UTF-8, or UTF-16 that has a byte-order mark.
func readText(file string) (string, error) {
	f, err := os.Open(file)
	if err != nil {
		return "", err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(f, unicode.BOMOverride(transform.Nop)), maxTextBytes+1))
	text := string(data)
	switch {
	case err != nil:
		return "", err
	case len(text) > maxTextBytes:
		return "", fmt.Errorf("%s is larger than %d MB", file, maxTextBytes>>20)
	case strings.Contains(text, "\x00"):
		return "", fmt.Errorf("%s holds NUL bytes; save it as UTF-8 text", file)
	case strings.Contains(strings.TrimRight(text, blanks), "\r") && !strings.Contains(text, "\n"):
		return "", fmt.Errorf("%s has lines that end in CR alone; save it with LF or CRLF", file)
	}
	return text, nil
}

// lines yields the lines that are neither blank nor comments, without the blanks around them.
func lines(file, text string) iter.Seq2[place, string] {
	return func(yield func(place, string) bool) {
		at := place{file: file}
		for line := range strings.Lines(text) {
			at.line++
			line = strings.Trim(line, blanks)
			if line != "" && line[0] != '#' && !yield(at, line) {
				return
			}
		}
	}
}

// cutWord splits a line behind its first word.
func cutWord(line string) (word, rest string) {
	end := strings.IndexAny(line, blanks)
	if end < 0 {
		return line, ""
	}
	return line[:end], strings.TrimLeft(line[end:], blanks)
}

// sendable reports whether Mosquitto would take text from a client, as a name or a topic.
func sendable(text string) bool {
	return utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return r < 0x20 || r >= 0x7f && r <= 0x9f })
}
