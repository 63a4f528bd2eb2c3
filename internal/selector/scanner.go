package selector

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

type class uint8

const (
	endToken    class = iota
	symbolToken       // an operator, or a keyword in capitals
	nameToken
	literalToken
	pathToken
)

type token struct {
	class  class
	offset int
	text   string // of a symbol or a name
	value  value  // of a literal
	path   path
}

// symbols holds the longer spellings first.
var symbols = []string{"<>", "!=", "<=", ">=", "=", "<", ">", "+", "-", "*", "/", "%", "(", ")", ","}

type scanner struct {
	text   string
	offset int // just past token
	token  token
	err    error
}

// advance reads the next token.
func (s *scanner) advance() {
	rest := strings.TrimLeftFunc(s.text[s.offset:], unicode.IsSpace)
	s.offset = len(s.text) - len(rest)
	s.token = token{offset: s.offset}
	switch first, _ := utf8.DecodeRuneInString(rest); {
	case rest == "":
	case first == '\'':
		s.token.class, s.token.value = literalToken, value{kind: text}
		s.token.value.text = s.quoted(rest)
	case first == '"':
		s.token.class = nameToken
		s.token.text = s.quoted(rest)
	case startsNumber(rest):
		s.number(rest)
	case startsPath(rest):
		s.path()
	case startsName(first):
		s.word(rest)
	default:
		s.symbol(rest, first)
	}
}

// quoted reads up to the closing quote. A doubled quote stands for itself.
func (s *scanner) quoted(rest string) string {
	quote := rest[:1]
	for i := 1; i < len(rest); i++ {
		switch {
		case rest[i] != quote[0]:
		case strings.HasPrefix(rest[i+1:], quote):
			i++
		default:
			s.offset += i + 1
			return strings.ReplaceAll(rest[1:i], quote+quote, quote)
		}
	}
	s.fail(s.offset, "this %s is never closed", quote)
	return ""
}

func (s *scanner) number(rest string) {
	hex := strings.HasPrefix(rest, "0x") || strings.HasPrefix(rest, "0X")
	n := 1
	for ; n < len(rest); n++ {
		c, previous := rest[n], rest[n-1]
		exponentSign := (c == '+' || c == '-') && (previous == 'e' || previous == 'E') && !hex
		if !isDigit(c) && c != '.' && !exponentSign && (c >= utf8.RuneSelf || !unicode.IsLetter(rune(c))) {
			break
		}
	}
	v := numberLiteral(rest[:n])
	if v.kind == null {
		s.fail(s.offset, "%.40q is not a number", rest[:n])
		return
	}
	s.offset += n
	s.token.class, s.token.value = literalToken, v
}

// numberLiteral follows Java: 0x starts hexadecimal, 0 starts octal, and a letter may name the type.
func numberLiteral(word string) value {
	if n, err := strconv.ParseInt(trimLast(word, "lL"), 0, 64); err == nil {
		return wholeValue(n)
	}
	return parseNumber(trimLast(word, "fFdD"))
}

func trimLast(word, letters string) string {
	if strings.Contains(letters, word[len(word)-1:]) {
		return word[:len(word)-1]
	}
	return word
}

// word reads a keyword or a name. A hyphen or a dot before a letter is part of
// the name, because headers such as dead-reason are commoner than a-b for a - b.
func (s *scanner) word(rest string) {
	word := leadingName(rest, "-.")
	s.offset += len(word)
	switch upper := strings.ToUpper(word); upper {
	case "TRUE", "FALSE":
		s.token.class, s.token.value = literalToken, truthOf(upper == "TRUE").value()
	case "AND", "OR", "NOT", "BETWEEN", "LIKE", "ESCAPE", "IN", "IS", "NULL":
		s.token.class, s.token.text = symbolToken, upper
	default:
		s.token.class, s.token.text = nameToken, word
	}
}

// leadingName returns the name that rest starts with. Each of joiners is part of it where a letter follows.
func leadingName(rest, joiners string) string {
	for i, r := range rest {
		if strings.ContainsRune(joiners, r) {
			if next, _ := utf8.DecodeRuneInString(rest[i+1:]); startsName(next) {
				continue
			}
		}
		if !continuesName(r) {
			return rest[:i]
		}
	}
	return rest
}

func (s *scanner) symbol(rest string, first rune) {
	for _, symbol := range symbols {
		if strings.HasPrefix(rest, symbol) {
			s.offset += len(symbol)
			s.token.class, s.token.text = symbolToken, symbol
			return
		}
	}
	s.fail(s.offset, "%q has no meaning here", first)
}

func startsName(r rune) bool { return unicode.IsLetter(r) || r == '_' || r == '$' }

func continuesName(r rune) bool { return startsName(r) || unicode.IsDigit(r) }

func startsNumber(rest string) bool {
	rest = strings.TrimPrefix(rest, ".")
	return rest != "" && isDigit(rest[0])
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }
