package pubsub

import (
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/mapping"
	"bridge/xmpp/internal/stanza"
)

const (
	historyField = "pubsub#max_items"
	persistField = "pubsub#persist_items"
	expiryField  = "pubsub#item_expire"
	accessField  = "pubsub#access_model"

	defaultItems   = 20     // of a node that is created
	longestHistory = 10_000 // what "max" stands for
	maxLabel       = 1024
)

// fixedOptions describe every node. It is open in that the broker's permissions alone decide.
var fixedOptions = stanza.FixedOptions{
	stanza.FixedChoice(accessField, "open"),
	stanza.FixedChoice("pubsub#publish_model", "publishers", "open"),
	stanza.FixedChoice("pubsub#node_type", "leaf"),
	stanza.FixedChoice("pubsub#notification_type", "headline"),
	stanza.FixedChoice("pubsub#send_last_published_item", "on_sub"),
	stanza.FixedFlag("pubsub#subscribe", true),
	stanza.FixedFlag("pubsub#deliver_notifications", true),
	stanza.FixedFlag("pubsub#deliver_payloads", true),
	stanza.FixedFlag("pubsub#notify_retract", true),
	stanza.FixedFlag("pubsub#notify_delete", true),
	stanza.FixedFlag("pubsub#notify_config", false),
	stanza.FixedFlag("pubsub#notify_sub", false),
	stanza.FixedFlag("pubsub#presence_based_delivery", false),
	stanza.FixedFlag("pubsub#purge_offline", false),
}

// A config is what a node's form can change.
type config struct {
	labels
	items  int64         // a topic's history, or a queue's capacity, where 0 is no limit
	expiry time.Duration // 0 is never
}

// labels are a created node's record. They mean nothing to the broker.
type labels struct {
	Title       string `json:"title,omitempty"`
	Description string `json:"description,omitempty"`
	Type        string `json:"type,omitempty"`
}

func (s *Service) configOf(node core.Address) config {
	p := s.broker.Explain(node).Policy
	c := config{items: p.History, expiry: p.TTL}
	if node.Queue {
		c.items = p.MaxMessages
	}
	record, _ := s.created.Get(mapping.Path(node))
	_ = json.Unmarshal(record, &c.labels) // a record that is no JSON has no labels
	return c
}

// initialConfig returns what a node has once it is created with no form.
func (s *Service) initialConfig(node core.Address) config {
	c := s.configOf(node)
	if s.lacksHistoryRule(node) {
		c.items = defaultItems
	}
	return c
}

func (s *Service) lacksHistoryRule(node core.Address) bool {
	return !node.Queue && !slices.ContainsFunc(s.broker.Explain(node).Rules, func(r core.Rule) bool { return r.History != nil })
}

func (c config) persists(node core.Address) bool { return node.Queue || c.items > 0 }

func (c config) form(node core.Address) xmlstream.XML {
	return stanza.Form("form", stanza.NodeConfigForm, append(c.fields(node), fixedOptions.Fields()...)...)
}

func (c config) fields(node core.Address) []stanza.Field {
	items, expiry := strconv.FormatInt(c.items, 10), "max"
	if node.Queue && c.items == 0 {
		items = "max"
	}
	if c.expiry > 0 {
		expiry = strconv.FormatFloat(c.expiry.Seconds(), 'f', -1, 64)
	}
	return []stanza.Field{
		{Name: historyField, Type: "text-single", Label: "Items to keep", Value: items},
		{Name: expiryField, Type: "text-single", Label: "Seconds until an item expires, or max", Value: expiry},
		{Name: persistField, Type: "boolean", Label: "Keep items", Value: strconv.FormatBool(c.persists(node))},
		{Name: "pubsub#title", Type: "text-single", Label: "Title", Value: c.Title},
		{Name: "pubsub#description", Type: "text-single", Label: "Description", Value: c.Description},
		{Name: "pubsub#type", Type: "text-single", Label: "Namespace of the payloads", Value: c.Type},
	}
}

// with returns c as a submitted form changes it, or refuses a form that cannot be met.
func (c config) with(form map[string]string, node core.Address) (wanted config, err error) {
	wanted = c
	texts := map[string]*string{"pubsub#title": &wanted.Title, "pubsub#description": &wanted.Description, "pubsub#type": &wanted.Type}
	for _, name := range slices.Sorted(maps.Keys(form)) {
		switch value := form[name]; {
		case texts[name] != nil && len(value) > maxLabel:
			err = stanza.Errorf(stanza.NotAcceptable, "%s is longer than %d bytes", name, maxLabel)
		case texts[name] != nil:
			*texts[name] = value
		case value == "" || name == persistField:
		case name == historyField && node.Queue:
			wanted.items, err = parseItems(value, 1, 0)
		case name == historyField:
			wanted.items, err = parseItems(value, 0, longestHistory)
		case name == expiryField:
			wanted.expiry, err = parseExpiry(value)
		default:
			err = checkFixed(name, value)
		}
		if err != nil {
			return c, err
		}
	}
	if form[persistField] == "" {
		return wanted, nil
	}
	return wanted.withPersistence(form[persistField], c, node)
}

// withPersistence applies persist_items to a config that was before. A client sends
// a whole form back, so where that field and max_items disagree, the one that it has changed holds.
func (c config) withPersistence(text string, before config, node core.Address) (config, error) {
	switch persist, ok := stanza.ParseFlag(text); {
	case !ok:
		return c, stanza.Errorf(stanza.NotAcceptable, "%s must be true or false, not %.40q", persistField, text)
	case persist == c.persists(node) || persist == before.persists(node):
	case node.Queue:
		return c, stanza.Errorf(stanza.NotAcceptable, "a queue always keeps its items")
	case persist:
		c.items = defaultItems
	default:
		c.items = 0
	}
	return c, nil
}

func checkFixed(name, value string) error {
	switch err := fixedOptions.Check(name, value); {
	case err == nil:
		return nil
	case name == accessField:
		return stanza.PubSubError(stanza.NotAcceptable, "unsupported-access-model", "access is set by the broker's permissions, not by the node")
	default:
		return stanza.Errorf(stanza.NotAcceptable, "%v", err)
	}
}

func parseItems(text string, least, forMax int64) (int64, error) {
	if text == "max" {
		return forMax, nil
	}
	if n, err := strconv.ParseInt(text, 10, 64); err == nil && n >= least {
		return n, nil
	}
	return 0, stanza.Errorf(stanza.NotAcceptable, "%s must be max or a whole number from %d up, not %.40q", historyField, least, text)
}

func parseExpiry(text string) (time.Duration, error) {
	if text == "max" {
		return 0, nil
	}
	if seconds, err := strconv.ParseFloat(text, 64); err == nil && seconds >= 0.001 && seconds < 1<<32 {
		return time.Duration(math.Round(seconds*1000)) * time.Millisecond, nil
	}
	return 0, stanza.Errorf(stanza.NotAcceptable, "%s must be max or a number of seconds above 0, not %.40q", expiryField, text)
}
