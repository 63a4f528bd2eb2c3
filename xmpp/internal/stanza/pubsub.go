package stanza

import (
	"fmt"
	"slices"

	"bridge/internal/xmlstream"
)

// The namespaces of XEP-0060, which the pubsub service and each account speak.
const (
	PubSubSpace      = "http://jabber.org/protocol/pubsub"
	PubSubOwnerSpace = PubSubSpace + "#owner"
	PubSubEventSpace = PubSubSpace + "#event"
	NodeConfigForm   = PubSubSpace + "#node_config"
)

// PubSub returns the element of a pubsub answer in one of those namespaces.
func PubSub(space string, content xmlstream.XML) xmlstream.XML {
	return "<pubsub xmlns='" + xmlstream.XML(space) + "'>" + content + "</pubsub>"
}

// PubSubVerb returns the child of a request that says what to do. Others, such as options, may stand before it.
func PubSubVerb(pubsub *xmlstream.Element) *xmlstream.Element {
	for _, child := range pubsub.Children {
		companion := child.Name == "options" || child.Name == "publish-options" || child.Is(PubSubSpace, "configure")
		if child.Space == pubsub.Space && !companion {
			return child
		}
	}
	return pubsub.First()
}

// PubSubError returns an error with one of pubsub's own conditions.
func PubSubError(c Condition, detail xmlstream.XML, text string) error {
	return &Error{Condition: c, Text: text, Detail: "<" + detail + " xmlns='" + PubSubSpace + "#errors'/>"}
}

// PubSubUnsupported refuses a request of the type get or set, with the name of the feature that it would need.
func PubSubUnsupported(kind string, verb *xmlstream.Element) error {
	var feature string
	switch verb.Name {
	case "affiliations":
		feature = "retrieve-affiliations"
		if verb.Space == PubSubOwnerSpace {
			feature = "modify-affiliations"
		}
	case "subscriptions":
		feature = "manage-subscriptions"
	case "options", "default":
		feature = "subscription-options"
	default:
		return Errorf(BadRequest, "pubsub has no %s request %.40q", kind, verb.Name)
	}
	return PubSubError(NotImplemented, "unsupported"+xmlstream.Attr("feature", feature), "this service has no such request")
}

// PubSubFeatures returns the namespace of pubsub, and that of each named feature.
func PubSubFeatures(names ...string) []string {
	features := []string{PubSubSpace}
	for _, name := range names {
		features = append(features, PubSubSpace+"#"+name)
	}
	return features
}

// A FixedOption is a field of a form that a service has no setting for. It takes only the values that describe the service.
type FixedOption struct {
	Name, Type string
	Values     []string // the first is the one that a form shows
}

// FixedFlag returns a boolean FixedOption.
func FixedFlag(name string, value bool) FixedOption {
	if value {
		return FixedOption{name, "boolean", []string{"1", "true"}}
	}
	return FixedOption{name, "boolean", []string{"0", "false"}}
}

// FixedChoice returns a FixedOption that is a list.
func FixedChoice(name string, values ...string) FixedOption {
	return FixedOption{name, "list-single", values}
}

// FixedOptions are all of one kind of form.
type FixedOptions []FixedOption

// Fields returns the options as a form shows them.
func (all FixedOptions) Fields() (fields []Field) {
	for _, o := range all {
		f := Field{Name: o.Name, Type: o.Type, Value: o.Values[0]}
		if o.Type != "boolean" {
			f.Options = []Option{{Value: f.Value}}
		}
		fields = append(fields, f)
	}
	return fields
}

// Check reports why a submitted value cannot be met. A field that is left empty asks for nothing.
func (all FixedOptions) Check(name, value string) error {
	i := slices.IndexFunc(all, func(o FixedOption) bool { return o.Name == name })
	switch {
	case value == "" || i >= 0 && slices.Contains(all[i].Values, value):
		return nil
	case i < 0:
		return fmt.Errorf("there is no option %.80q", name)
	}
	return fmt.Errorf("%s can only be %s, not %.40q", name, all[i].Values[0], value)
}
