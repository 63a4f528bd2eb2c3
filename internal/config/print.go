package config

import (
	"fmt"
	"io"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"bridge/internal/auth"
)

const mask = "********"

// Print writes the effective settings as YAML, with secrets masked.
func (c *Config) Print(w io.Writer) error {
	whole := *c
	whole.Include = nil // what it brought is printed
	encoder := yaml.NewEncoder(w)
	encoder.SetIndent(2)
	if err := encoder.Encode(render(field{value: reflect.ValueOf(&whole).Elem()}, true)); err != nil {
		return err
	}
	return encoder.Close()
}

// render returns the YAML of a field, or nil if it is not set.
func render(f field, masked bool) *yaml.Node {
	switch v := f.value; {
	case (v.Kind() == reflect.Pointer || v.Kind() == reflect.Slice || v.Kind() == reflect.Map) && v.IsNil():
		return nil
	case v.Kind() == reflect.Pointer:
		return render(f.holding(v.Elem()), masked)
	case isSection(v.Type()):
		return renderSection(v, masked)
	case v.Kind() == reflect.Slice:
		return renderList(f, masked)
	case v.Kind() == reflect.Map:
		return renderMap(f, masked)
	case v.Kind() == reflect.String && v.Len() == 0, f.is("omitzero") && v.IsZero():
		return nil
	}
	n := &yaml.Node{Kind: yaml.ScalarNode, Value: strings.ReplaceAll(formatValue(f), "${", "$${")}
	if f.value.Kind() == reflect.String {
		n.Tag = "!!str"
	}
	if masked && f.is("secret") {
		n.Value = mask
	} else if masked && (f.key == "url" || f.key == "jwks" && auth.IsURL(n.Value)) {
		n.Value = maskURL(n.Value, f.is("webhook"))
	}
	return n
}

func renderSection(v reflect.Value, masked bool) *yaml.Node {
	n := &yaml.Node{Kind: yaml.MappingNode}
	for _, f := range fieldsOf(v) {
		if value := render(f, masked); value != nil && (!isSection(f.value.Type()) || len(value.Content) > 0) {
			n.Content = append(n.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: f.key}, value)
		}
	}
	return n
}

func renderList(f field, masked bool) *yaml.Node {
	item := f.value.Type().Elem()
	if item == reflect.TypeFor[Endpoint]() && f.value.Len() == 0 {
		return &yaml.Node{Kind: yaml.ScalarNode, Value: "off"}
	}
	n := &yaml.Node{Kind: yaml.SequenceNode}
	if !isSection(item) {
		n.Style = yaml.FlowStyle
	}
	for _, v := range f.value.Seq2() {
		if value := render(f.holding(v), masked); value != nil {
			n.Content = append(n.Content, value)
		}
	}
	return n
}

func renderMap(f field, masked bool) *yaml.Node {
	n := &yaml.Node{Kind: yaml.MappingNode}
	keys := f.value.MapKeys()
	slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
	for _, key := range keys {
		if value := render(f.holding(f.value.MapIndex(key)), masked); value != nil {
			n.Content = append(n.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: key.String()}, value)
		}
	}
	return n
}

func formatValue(f field) string {
	switch v := f.value; {
	case v.Type() == durationType:
		return FormatDuration(time.Duration(v.Int()))
	case f.is("size"):
		return FormatSize(v.Int())
	case v.CanInt():
		return FormatCount(v.Int())
	case v.CanFloat():
		return strconv.FormatFloat(v.Float(), 'f', -1, 64)
	default:
		return fmt.Sprint(v)
	}
}

func maskURL(text string, mayBeWebhook bool) string {
	u, err := url.Parse(text)
	if err != nil {
		return mask
	}
	if u.RawQuery != "" {
		u.RawQuery = mask // may hold a token
	}
	if mayBeWebhook && strings.HasPrefix(u.Scheme, "http") && len(u.Path) > 1 {
		u.Path, u.RawPath = "/"+mask, "/"+mask
	}
	return u.Redacted()
}
