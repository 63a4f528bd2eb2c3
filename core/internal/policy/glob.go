package policy

import (
	"strings"
	"unicode/utf8"

	"bridge/core/internal/message"
)

// MatchQueue reports whether glob, in which * stands for any text and ? for one
// character, matches a queue's name. A backlog matches only a glob that spells
// its prefix, and the default dead store only its exact name, so that a rule or
// a permission for "*" reaches neither by accident. Nor does it reach into a virtual host.
func MatchQueue(glob, name string) bool {
	if IsDefaultDeadStore(name) {
		return glob == name
	}
	if strings.HasPrefix(name, message.NamespacePrefix) && !strings.HasPrefix(glob, message.NamespacePrefix) {
		return false
	}
	return strings.HasPrefix(glob, message.BacklogPrefix(name)) && MatchGlob(glob, name)
}

// MatchGlob is MatchQueue with no exception for any name.
func MatchGlob(glob, name string) bool {
	var afterStar, resume string
	starred := false
	for name != "" {
		want, wantSize := utf8.DecodeRuneInString(glob)
		got, size := utf8.DecodeRuneInString(name)
		switch {
		case glob == "*":
			return true
		case want == '*':
			glob = glob[1:]
			afterStar, resume, starred = glob, name, true
		case glob != "" && (want == '?' || want == got):
			glob, name = glob[wantSize:], name[size:]
		case starred:
			_, size = utf8.DecodeRuneInString(resume)
			resume = resume[size:]
			glob, name = afterStar, resume
		default:
			return false
		}
	}
	return strings.Trim(glob, "*") == ""
}
