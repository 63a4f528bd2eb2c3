package config

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"
)

// include adds the settings of the included files to those of the main file.
func (d *decoder) include(c *Config, written, overrides layer) {
	patterns, ok := overrides["include"].(*node)
	if !ok {
		patterns, ok = written["include"].(*node)
	}
	if !ok {
		return
	}
	settings := c.settings()
	for _, file := range d.includedFiles(patterns) {
		data, err := readFile(file)
		if err != nil {
			d.problems = append(d.problems, unreadable(file, err))
			continue
		}
		root := d.parse(file, data)
		if root == nil {
			continue
		}
		own := layer{}
		d.collect(root, "", reflect.ValueOf(c).Elem(), own)
		for _, f := range settings {
			if n, ok := own[f.key].(*node); ok {
				d.merge(f, n, written)
			}
		}
	}
}

// includedFiles returns each pattern's files in the order of their names, each file once and never the main one.
func (d *decoder) includedFiles(patterns *node) (files []string) {
	seen := map[string]bool{canonical(d.places[""].Name): true}
	for _, n := range items(patterns) {
		pattern, err := d.env.expand(n.Text)
		if err != nil || n.Kind != yaml.ScalarNode || pattern == "" {
			continue // decoding the key reports it
		}
		matches, err := d.glob(pattern)
		if err != nil {
			d.report(n.At, "include", "%v", err)
		}
		for _, file := range matches {
			if !seen[canonical(file)] {
				seen[canonical(file)] = true
				files = append(files, file)
			}
		}
	}
	return files
}

// glob fails where a folder is missing or unreadable, which filepath.Glob would take
// for an empty one. Like a shell, it passes over hidden files, such as an editor's.
func (d *decoder) glob(pattern string) ([]string, error) {
	dir, name := filepath.Split(d.locate(place{}, pattern))
	if strings.ContainsAny(filepath.Dir(pattern), "*?") {
		return nil, errWildFolder
	}
	if !strings.ContainsAny(name, "*?[") {
		return []string{filepath.Join(dir, name)}, nil
	}
	entries, err := os.ReadDir(filepath.Clean(dir))
	if err != nil {
		return nil, err
	}
	var files []string
	for _, entry := range entries {
		matched, err := filepath.Match(name, entry.Name())
		if err != nil {
			return nil, err
		}
		if hidden := entry.Name()[0] == '.' && name[0] != '.'; matched && !hidden && !entry.IsDir() {
			files = append(files, filepath.Join(dir, entry.Name()))
		}
	}
	return files, nil
}

var errWildFolder = errors.New("only the file's name may hold a wildcard, as in conf.d/*.yaml")

func canonical(file string) string {
	path, _ := filepath.Abs(file) // reading the file reports what is wrong with it
	return path
}

// merge appends a list to what earlier files gave. Any other key may be given only once.
func (d *decoder) merge(f field, n *node, written layer) {
	earlier, repeated := written[f.key].(*node)
	switch t := f.value.Type(); {
	case f.key == "include":
		d.report(n.At, f.key, "only the main file can include others")
	case !repeated:
		written[f.key] = n
	case t.Kind() != reflect.Slice:
		d.report(n.At, f.key, "is set at %s too; only lists are joined", earlier.At)
	case isSection(t.Elem()) && !isList(earlier): // decoding reports it
	case isSection(t.Elem()) && !isList(n):
		written[f.key] = n // likewise
	default:
		written[f.key] = &node{Kind: yaml.SequenceNode, At: earlier.At, Children: append(items(earlier), items(n)...)}
	}
}

func isList(n *node) bool { return n.Kind == yaml.SequenceNode || n.Null }

// items takes a single value for a list of one.
func items(n *node) []*node {
	if isList(n) {
		return n.Children
	}
	return []*node{n}
}
