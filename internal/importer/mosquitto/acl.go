package mosquitto

import (
	"strings"

	"bridge/core"
	"bridge/mapping"
)

// An access is what a line of an ACL file gives.
type access string

const (
	read      access = "read"
	write     access = "write"
	readWrite access = "readwrite"
	deny      access = "deny"
)

// A rule is a topic or a pattern line.
type rule struct {
	place
	access access
	filter string
}

// An acl is an ACL file. Mosquitto asks a client's own rules first, and the patterns only if none of
// those decides. Within each, a deny wins wherever it stands.
type acl struct {
	anonymous []rule // the topic lines before the first user line
	users     []*aclUser
	patterns  []rule // for every client, wherever they stand
}

// An aclUser has the topic lines under all the user lines with one name.
type aclUser struct {
	place
	name  string
	rules []rule
}

func parseACL(file, content string) (*acl, error) {
	a, byName := new(acl), map[string]*aclUser{}
	own := &a.anonymous
	for at, line := range lines(file, content) {
		keyword, rest := cutWord(line)
		switch {
		case keyword != "user" && keyword != "topic" && keyword != "pattern":
			return nil, at.errorf("a line starts with user, topic or pattern, and not with %.40q", keyword)
		case rest == "":
			return nil, at.errorf("%s has no value", keyword)
		case keyword == "user":
			if byName[rest] == nil {
				byName[rest] = &aclUser{place: at, name: rest}
				a.users = append(a.users, byName[rest])
			}
			own = &byName[rest].rules
			continue
		}
		r, err := parseRule(at, rest)
		switch {
		case err != nil:
			return nil, err
		case keyword == "pattern":
			a.patterns = append(a.patterns, r)
		default:
			*own = append(*own, r)
		}
	}
	return a, nil
}

func parseRule(at place, value string) (rule, error) {
	r := rule{at, readWrite, value}
	// Only a space ends the access. With a tab, Mosquitto takes both words for one topic.
	if first, rest, found := strings.Cut(value, " "); found {
		r.access, r.filter = access(first), strings.Trim(rest, blanks)
	}
	switch r.access {
	case read, write, readWrite, deny:
	default:
		return r, at.errorf("%.40q is none of read, write, readwrite and deny; a topic with a space needs one of them before it", r.access)
	}
	if err := core.CheckFilter(r.filter); err != nil && sendable(r.filter) && !mapping.ParsePath(r.filter).Queue {
		return r, at.errorf("%v", err)
	}
	return r, nil
}
