package config

import (
	"encoding"
	"errors"
	"fmt"
	"iter"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A decoder fills structs from nodes, and goes on after a mistake so that it can report them all.
type decoder struct {
	env      *environment     // nil leaves ${NAME} as it is
	places   map[string]place // of every key that was given, by a path such as queues[0].ttl
	dir      string           // where relative paths start that no file gave
	nodes    int
	problems []problem
	warnings []string
}

func newDecoder(env *environment) *decoder { return &decoder{env: env, places: map[string]place{}} }

func (d *decoder) decode(n *node, path string, f field) {
	d.places[path] = n.At
	switch v := f.value; {
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		d.decode(n, path, f.holding(v.Elem()))
	case isSection(v.Type()):
		d.decodeSection(n, path, fieldsOf(v))
	case v.Kind() == reflect.Slice:
		d.decodeList(n, path, f)
	case v.Kind() == reflect.Map:
		d.decodeMap(n, path, f)
	case n.Kind != yaml.ScalarNode:
		d.report(n.At, path, "takes one value; if it starts with { or [, put it in quotes")
	case n.Null && n.Text == "":
		d.report(n.At, path, "has no value; give one (in quotes, if it starts with # or &), or remove the key")
	default:
		d.refuseIf(path, d.decodeScalar(n, f))
	}
}

func (d *decoder) decodeSection(n *node, path string, fields []field) {
	for f, entry := range d.entries(n, path, fields) {
		d.decode(entry, join(path, f.key), f)
	}
	for _, f := range fields {
		if key := join(path, f.key); f.is("required") && !d.given(key) {
			d.refuse(key, "is missing")
		} else if f.is("required") && isEmpty(f.value) {
			d.refuse(key, "cannot be empty or none")
		}
	}
}

func isEmpty(v reflect.Value) bool { return v.IsZero() || v.Kind() == reflect.Slice && v.Len() == 0 }

// entries yields the entries of a mapping that have a field, and reports the others.
func (d *decoder) entries(n *node, path string, fields []field) iter.Seq2[field, *node] {
	return func(yield func(field, *node) bool) {
		if n.Kind != yaml.MappingNode && !n.Null {
			d.report(n.At, path, "takes keys with values, such as {%s: ...}; a space must follow each colon", fields[0].key)
			return
		}
		for _, entry := range n.Children {
			f, known := fieldNamed(fields, entry.Key)
			switch {
			case known && !yield(f, entry):
				return
			case known, path == "" && strings.HasPrefix(entry.Key, "x-"): // a home for anchors
			default:
				d.reportUnknown(entry, path, fields)
			}
		}
	}
}

func (d *decoder) reportUnknown(entry *node, path string, fields []field) {
	// What stands after a comma or lacks a space after its colon may be part of a password.
	if _, near := nearest(entry.Key, keysOf(fields)); !near && entry.Null && entry.Text == "" {
		d.report(entry.At, path, "holds an unknown key with no value; put a space after each colon, "+
			"put a value with a comma in quotes, and %s", suggest("", keysOf(fields)))
		return
	}
	hint := suggest(entry.Key, keysOf(fields))
	for _, f := range slices.Backward(fields) {
		if name := strings.TrimPrefix(entry.Key, f.key+"."); isSection(f.value.Type()) {
			if _, misplaced := fieldNamed(fieldsOf(f.value), name); misplaced {
				hint = fmt.Sprintf("did you mean %s, indented under %s?", name, f.key)
			}
		}
	}
	quoted := fmt.Sprintf("%.60q", entry.Key)
	d.report(entry.At, join(path, quoted[1:len(quoted)-1]), "unknown key; %s", hint)
}

// decodeList takes a single value for a list of one.
func (d *decoder) decodeList(n *node, path string, f field) {
	list, items := f.value, n.Children
	switch {
	case n.Kind == yaml.SequenceNode, n.Null:
	case isSection(list.Type().Elem()):
		d.report(n.At, path, "takes a list; start each entry with a dash and a space")
		return
	default:
		items = []*node{n}
	}
	list.Set(reflect.MakeSlice(list.Type(), len(items), len(items)))
	for i, item := range items {
		if item == n {
			d.decode(item, path, f.holding(list.Index(i)))
		} else {
			d.decode(item, indexed(path, i), f.holding(list.Index(i)))
		}
	}
}

// decodeMap takes keys of the operator's own choice.
func (d *decoder) decodeMap(n *node, path string, f field) {
	if n.Kind != yaml.MappingNode && !n.Null {
		d.report(n.At, path, "takes names with values, such as {Name: value}; a space must follow each colon")
		return
	}
	f.value.Set(reflect.MakeMap(f.value.Type()))
	for _, entry := range n.Children {
		if entry.Null && entry.Text == "" { // its key may be part of a secret
			d.report(entry.At, path, "holds a name with no value; put a space after each colon, and put a value with a comma in quotes")
			continue
		}
		value := reflect.New(f.value.Type().Elem()).Elem()
		d.decode(entry, join(path, entry.Key), f.holding(value))
		f.value.SetMapIndex(reflect.ValueOf(entry.Key), value)
	}
}

func indexed(path string, i int) string { return path + "[" + strconv.Itoa(i) + "]" }

func (d *decoder) decodeScalar(n *node, f field) error {
	text := n.Text
	if d.env != nil && n.At.Line > 0 {
		var err error
		if text, err = d.env.expand(text); err != nil {
			return err
		}
	}
	v := f.value
	if u, ok := reflect.TypeAssert[encoding.TextUnmarshaler](v.Addr()); ok {
		return u.UnmarshalText([]byte(text))
	}
	switch {
	case len(f.oneOf) > 0:
		return setParsed(v, text, f.parseChoice)
	case v.Type() == durationType:
		return setParsed(v, text, ParseDuration)
	case f.is("size"):
		return setParsed(v, text, ParseSize)
	case v.CanInt():
		return setParsed(v, text, parseCount)
	case v.CanFloat():
		return setParsed(v, text, parseNumber)
	case v.Kind() == reflect.Bool:
		return setParsed(v, text, parseBool)
	case text == "" && (f.is("secret") || f.is("path")):
		return errors.New("is empty; give a value, or remove the key")
	case f.is("path"):
		text = d.locate(n.At, text)
	}
	v.SetString(text)
	return nil
}

// locate resolves a path from the folder of the file in which it was written.
func (d *decoder) locate(at place, path string) string {
	switch {
	case filepath.IsAbs(path):
		return path
	case at.Line > 0:
		return filepath.Join(filepath.Dir(at.Name), path)
	default:
		return filepath.Join(d.dir, path)
	}
}

func setParsed[T any](v reflect.Value, text string, parse func(string) (T, error)) error {
	parsed, err := parse(text)
	if err == nil {
		v.Set(reflect.ValueOf(parsed).Convert(v.Type()))
	}
	return err
}

func (f field) parseChoice(text string) (string, error) {
	word := keyword(text)
	if !slices.Contains(f.oneOf, word) {
		return "", fmt.Errorf("%.40q is not a choice; %s", text, suggest(word, f.oneOf))
	}
	return word, nil
}
