package auth

import (
	"strings"

	"bridge/core"
)

// DollarTopics stands in a Grant for every topic that starts with $, which no filter can say.
const DollarTopics = "$#"

// covers reports whether granted matches every topic that asked, a topic or a filter, does.
func covers(granted, asked string) bool {
	if granted == DollarTopics {
		return strings.HasPrefix(asked, "$")
	}
	if asked == "#" {
		asked = "+/#" // the same, since every topic has a first level
	}
	if strings.HasSuffix(asked, "#") &&
		(!strings.HasSuffix(granted, "#") || strings.Count(granted, "/") > strings.Count(asked, "/")) {
		return false
	}
	return core.MatchFilter(granted, asked)
}

// overlaps reports whether some topic matches both filters.
func overlaps(granted, asked string) bool {
	if strings.HasPrefix(granted, "$") != strings.HasPrefix(asked, "$") {
		return false
	}
	if granted == DollarTopics {
		return true
	}
	for a, b := granted, asked; ; {
		levelA, restA, moreA := strings.Cut(a, "/")
		levelB, restB, moreB := strings.Cut(b, "/")
		switch {
		case levelA == "#" || levelB == "#":
			return true
		case levelA != levelB && levelA != "+" && levelB != "+":
			return false
		case !moreA || !moreB:
			return moreA == moreB || restA == "#" || restB == "#"
		}
		a, b = restA, restB
	}
}

// intersection returns the filter for the topics that match both of two filters that overlap.
func intersection(granted, asked string) string {
	if granted == DollarTopics {
		return asked
	}
	a, b := strings.Split(granted, "/"), strings.Split(asked, "/")
	var both []string
	for i := range min(len(a), len(b)) {
		switch {
		case a[i] == "#":
			return strings.Join(append(both, b[i:]...), "/")
		case b[i] == "#":
			return strings.Join(append(both, a[i:]...), "/")
		case a[i] == "+":
			both = append(both, b[i])
		default:
			both = append(both, a[i])
		}
	}
	return strings.Join(both, "/")
}
