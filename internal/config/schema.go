package config

import (
	"encoding"
	"reflect"
	"slices"
	"strings"
	"time"
)

// A field is one key of a struct, as its tags describe it:
//
//	key:"name,option"  the options are size, secret, path, required and webhook (a URL whose path may be secret)
//	oneof:"a b"        the words that it takes
//
// An int64 is a count unless it is a size. An embedded struct lends its keys to its parent.
type field struct {
	key     string
	options []string
	oneOf   []string
	value   reflect.Value
}

func (f field) is(option string) bool { return slices.Contains(f.options, option) }

// holding returns f with another value: one that f points at, or an item of its list.
func (f field) holding(v reflect.Value) field {
	f.value = v
	return f
}

func fieldsOf(v reflect.Value) []field {
	var fields []field
	for def, value := range v.Fields() {
		if def.Anonymous {
			fields = append(fields, fieldsOf(value)...)
		} else if tag, ok := def.Tag.Lookup("key"); ok {
			words := strings.Split(tag, ",")
			fields = append(fields, field{words[0], words[1:], strings.Fields(def.Tag.Get("oneof")), value})
		}
	}
	return fields
}

var durationType = reflect.TypeFor[time.Duration]()

// isSection reports whether t is written as a mapping.
func isSection(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && !reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

// settingsOf returns the fields that are set as a whole, keyed like mqtt.listen:
// single values, lists, and sections that are either there or not.
func settingsOf(v reflect.Value, prefix string) []field {
	var settings []field
	for _, f := range fieldsOf(v) {
		if f.key = join(prefix, f.key); isSection(f.value.Type()) {
			settings = append(settings, settingsOf(f.value, f.key)...)
		} else {
			settings = append(settings, f)
		}
	}
	return settings
}

func (c *Config) settings() []field { return settingsOf(reflect.ValueOf(c).Elem(), "") }

func keysOf(fields []field) []string {
	keys := make([]string, len(fields))
	for i, f := range fields {
		keys[i] = f.key
	}
	return keys
}

func fieldNamed(fields []field, key string) (field, bool) {
	if i := slices.IndexFunc(fields, func(f field) bool { return f.key == key }); i >= 0 {
		return fields[i], true
	}
	return field{}, false
}

func join(path, key string) string {
	if path == "" {
		return key
	}
	return path + "." + key
}

// eachValue visits each single value within f, with its path.
func eachValue(f field, path string, visit func(field, string)) {
	switch v := f.value; {
	case v.Kind() == reflect.Pointer && v.IsNil():
	case v.Kind() == reflect.Pointer:
		eachValue(f.holding(v.Elem()), path, visit)
	case isSection(v.Type()):
		for _, inner := range fieldsOf(v) {
			eachValue(inner, join(path, inner.key), visit)
		}
	case v.Kind() == reflect.Slice:
		for i := range v.Len() {
			eachValue(f.holding(v.Index(i)), indexed(path, i), visit)
		}
	default:
		visit(f, path)
	}
}
