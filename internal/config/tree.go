package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	maxNodes = 2_000_000 // aliases of aliases grow a small file without bound
	maxDepth = 32        // an alias may name its own parent
)

// A place is where something was written: a line of a file, or an environment variable.
type place struct {
	Name string
	Line int
}

func (p place) String() string {
	if p.Name == "" || p.Line == 0 {
		return p.Name
	}
	return p.Name + ":" + strconv.Itoa(p.Line)
}

// A node is a YAML value with its aliases and merges resolved and its text as it was written.
// The fields are exported because koanf copies what it holds.
type node struct {
	Kind     yaml.Kind
	At       place
	Key      string // if it is an entry of a mapping
	Text     string
	Null     bool // nothing, null or ~, unquoted
	Children []*node
}

// parse returns the tree of a YAML text, or nil if it is empty or unreadable.
// The parser itself reads UTF-8, and UTF-16 that has a byte-order mark.
func (d *decoder) parse(name string, data []byte) *node {
	var root *node
	for stream := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		err := stream.Decode(&document)
		switch {
		case errors.Is(err, io.EOF):
			return root
		case err != nil:
			line, reason := explainSyntax(err, string(data))
			d.report(place{name, line}, "", "%s", reason)
			return nil
		case len(document.Content) == 0 || document.Content[0].Tag == "!!null":
		case root != nil:
			d.report(place{name, document.Line}, "", "a second document starts here; remove the ---")
		default:
			if root = d.resolve(name, document.Content[0], 0); d.nodes > maxNodes {
				d.report(place{Name: name}, "", "it is nested too deeply, or its aliases repeat too much")
				return nil
			}
		}
	}
}

var (
	syntaxError  = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)
	badEncoding  = regexp.MustCompile(`control characters are not allowed|UTF-8|UTF-16|surrogate|invalid Unicode character$`)
	unknownAlias = regexp.MustCompile(`unknown anchor '(.*)' referenced`)

	// The usual causes of a syntax error, which are hard to see in an editor.
	hiddenCauses = []struct {
		line   *regexp.Regexp
		reason string
	}{
		{regexp.MustCompile(`^ *\t\s*[^#\s]`), "this line is indented with a tab; YAML takes only spaces"},
		{regexp.MustCompile(`^[ -]*(\w+:)?\x{A0}`), "this line holds a no-break space; YAML takes only plain spaces"},
		{regexp.MustCompile("^```"), "this line is Markdown, not YAML; remove it"},
	}
)

// explainSyntax names the cause where it can, since the parser's own words do not.
func explainSyntax(err error, text string) (line int, reason string) {
	parts := syntaxError.FindStringSubmatch(err.Error())
	line, _ = strconv.Atoi(parts[1]) // the parser leaves out line 1
	if badEncoding.MatchString(parts[2]) {
		return 0, "it holds a control character or is not UTF-8; save the file as UTF-8"
	}
	lines := strings.Split(text, "\n")
	if alias := unknownAlias.FindStringSubmatch(parts[2]); alias != nil {
		// The name is not repeated: it may be a password that starts with a star.
		line = 1 + slices.IndexFunc(lines, func(l string) bool { return strings.Contains(l, "*"+alias[1]) })
		return line, "no anchor has this alias's name; put a value that starts with * in quotes"
	}
	for i, l := range lines {
		for _, cause := range hiddenCauses {
			if cause.line.MatchString(l) {
				return i + 1, cause.reason
			}
		}
	}
	return max(line, 1), fmt.Sprintf("not YAML, on this line or soon after: %s; "+
		"check the indentation, and put values that hold any of : # * { } [ ] in quotes", parts[2])
}

func (d *decoder) resolve(name string, y *yaml.Node, depth int) *node {
	n := &node{Kind: y.Kind, At: place{name, y.Line}, Text: y.Value, Null: y.Tag == "!!null"}
	d.nodes++
	if d.nodes > maxNodes || depth > maxDepth {
		d.nodes = maxNodes + 1
		return n
	}
	if y.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(y.Tag, "!!") {
		d.report(n.At, "", "YAML tags are not used here; put a value that starts with ! in quotes")
	}
	switch y.Kind {
	case yaml.AliasNode:
		return d.resolve(name, y.Alias, depth+1)
	case yaml.SequenceNode:
		for _, item := range y.Content {
			n.Children = append(n.Children, d.resolve(name, item, depth+1))
		}
	case yaml.MappingNode:
		n.Children = d.resolveEntries(name, y.Content, depth+1)
	case yaml.DocumentNode, yaml.ScalarNode:
	}
	return n
}

// resolveEntries folds keys to lower case. A mapping's own keys win over those that << brings.
func (d *decoder) resolveEntries(name string, pairs []*yaml.Node, depth int) []*node {
	var entries, merged []*node
	lines := map[string]int{}
	for pair := range slices.Chunk(pairs, 2) {
		key, entry := pair[0], d.resolve(name, pair[1], depth)
		if key.Tag == "!!merge" {
			merged = append(merged, d.mergedEntries(entry)...)
			continue
		}
		entry.Key, entry.At.Line = strings.ToLower(key.Value), key.Line
		if first, repeated := lines[entry.Key]; repeated {
			d.report(entry.At, "", "the key %.40q is repeated; it is on line %d too", key.Value, first)
			continue
		}
		lines[entry.Key] = key.Line
		entries = append(entries, entry)
	}
	for _, entry := range merged {
		if _, set := lines[entry.Key]; !set {
			lines[entry.Key] = entry.At.Line
			entries = append(entries, entry)
		}
	}
	return entries
}

func (d *decoder) mergedEntries(n *node) []*node {
	if n.Kind == yaml.MappingNode {
		return n.Children
	}
	if n.Kind != yaml.SequenceNode {
		d.report(n.At, "", "<< takes an alias of a mapping, or a list of them")
	}
	var entries []*node
	for _, item := range n.Children {
		entries = append(entries, d.mergedEntries(item)...)
	}
	return entries
}
