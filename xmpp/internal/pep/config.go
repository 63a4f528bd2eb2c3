package pep

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"

	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/stanza"
)

const (
	openAccess      = "open"
	presenceAccess  = "presence"
	rosterAccess    = "roster"
	whitelistAccess = "whitelist" // of the owner alone

	sendNever      = "never"
	sendOnSub      = "on_sub"
	sendOnPresence = "on_sub_and_presence"

	accessField = "pubsub#access_model"
	groupsField = "pubsub#roster_groups_allowed"
	itemsField  = "pubsub#max_items"

	maxItems = 1000 // what "max" stands for
)

// A config is what a node's form can change. Its flags are false by default.
type config struct {
	Access      string `json:"access"`
	SendLast    string `json:"send_last"`
	MaxItems    int    `json:"max_items"`
	Title       string `json:"title,omitempty"`
	Description string `json:"description,omitempty"`
	Type        string `json:"type,omitempty"`

	Groups []string `json:"groups,omitempty"` // of the owner's roster, for rosterAccess; sorted

	Transient    bool `json:"transient,omitempty"`
	QuietItems   bool `json:"quiet_items,omitempty"`
	NoPayloads   bool `json:"no_payloads,omitempty"`
	QuietRetract bool `json:"quiet_retract,omitempty"`
	QuietDelete  bool `json:"quiet_delete,omitempty"`
}

var defaultConfig = config{Access: presenceAccess, SendLast: sendOnPresence, MaxItems: 1}

var fixedOptions = stanza.FixedOptions{
	stanza.FixedChoice("pubsub#publish_model", "publishers"),
	stanza.FixedChoice("pubsub#node_type", "leaf"),
	stanza.FixedChoice("pubsub#notification_type", "headline"),
	stanza.FixedChoice("pubsub#item_expire", "max"),
	stanza.FixedFlag("pubsub#notify_config", false),
	stanza.FixedFlag("pubsub#notify_sub", false),
	stanza.FixedFlag("pubsub#purge_offline", false),
}

// An option ties a field of the form to one of a config's, which is text or off.
type option struct {
	name, label string
	text        *string
	choices     []string // for text, if not any will do
	off         *bool    // the opposite of the form's flag
}

func (c *config) options() []option {
	return []option{
		{name: accessField, label: "Who may read", text: &c.Access, choices: []string{openAccess, presenceAccess, rosterAccess, whitelistAccess}},
		{name: "pubsub#send_last_published_item", label: "When to send the last item", text: &c.SendLast, choices: []string{sendNever, sendOnSub, sendOnPresence}},
		{name: "pubsub#title", label: "Title", text: &c.Title},
		{name: "pubsub#description", label: "Description", text: &c.Description},
		{name: "pubsub#type", label: "Namespace of the payloads", text: &c.Type},
		{name: "pubsub#persist_items", label: "Keep items", off: &c.Transient},
		{name: "pubsub#deliver_notifications", label: "Tell of new items", off: &c.QuietItems},
		{name: "pubsub#deliver_payloads", label: "Send their payloads", off: &c.NoPayloads},
		{name: "pubsub#notify_retract", label: "Tell when an item is removed", off: &c.QuietRetract},
		{name: "pubsub#notify_delete", label: "Tell when the node is deleted", off: &c.QuietDelete},
	}
}

func (c config) equal(other config) bool { return reflect.DeepEqual(c, other) }

// form offers the groups of the owner's roster, and those that c names.
func (c config) form(rosterGroups []string) xmlstream.XML {
	items := stanza.Field{Name: itemsField, Type: "text-single", Label: "Items to keep, or max", Value: strconv.Itoa(c.MaxItems)}
	if c.MaxItems == maxItems {
		items.Value = "max"
	}
	groups := stanza.Field{Name: groupsField, Type: "list-multi", Label: "Roster groups that may read", Values: c.Groups}
	for _, group := range sortedSet(slices.Concat(rosterGroups, c.Groups)) {
		groups.Options = append(groups.Options, stanza.Option{Value: group})
	}
	fields := []stanza.Field{items, groups}
	for _, o := range c.options() {
		fields = append(fields, o.field())
	}
	return stanza.Form("form", stanza.NodeConfigForm, append(fields, fixedOptions.Fields()...)...)
}

func (o option) field() stanza.Field {
	if o.off != nil {
		return stanza.Field{Name: o.name, Type: "boolean", Label: o.label, Value: strconv.FormatBool(!*o.off)}
	}
	f := stanza.Field{Name: o.name, Type: "text-single", Label: o.label, Value: *o.text}
	for _, choice := range o.choices {
		f.Type, f.Options = "list-single", append(f.Options, stanza.Option{Value: choice})
	}
	return f
}

func sortedSet(names []string) []string {
	slices.Sort(names)
	return slices.Compact(names)
}

// with returns c as the form in parent changes it, or why the form cannot be met.
func (c config) with(parent *xmlstream.Element) (config, error) {
	form, options := stanza.Submitted(parent), c.options()
	for _, name := range slices.Sorted(maps.Keys(form)) {
		var err error
		switch i := slices.IndexFunc(options, func(o option) bool { return o.name == name }); {
		case i >= 0:
			err = options[i].set(form[name])
		case name == groupsField:
			c.Groups = sortedSet(stanza.SubmittedList(parent, name))
		case name == itemsField && form[name] != "":
			c.MaxItems, err = parseItems(form[name])
		default:
			err = fixedOptions.Check(name, form[name])
		}
		if err != nil {
			return c, err
		}
	}
	return c, nil
}

func (o option) set(value string) error {
	switch flag, isFlag := stanza.ParseFlag(value); {
	case value == "" && (o.off != nil || o.choices != nil):
	case o.off != nil && !isFlag:
		return fmt.Errorf("%s must be true or false, not %.40q", o.name, value)
	case o.off != nil:
		*o.off = !flag
	case o.choices != nil && !slices.Contains(o.choices, value):
		return fmt.Errorf("%s must be one of %q, not %.40q", o.name, o.choices, value)
	default:
		*o.text = value
	}
	return nil
}

func parseItems(text string) (int, error) {
	if text == "max" {
		return maxItems, nil
	}
	if n, err := strconv.Atoi(text); err == nil && n >= 1 && n <= maxItems {
		return n, nil
	}
	return 0, fmt.Errorf("%s must be max or a number from 1 to %d, not %.40q", itemsField, maxItems, text)
}
