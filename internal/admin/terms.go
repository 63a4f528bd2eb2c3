package admin

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"bridge/core"
	"bridge/internal/admin/api"
	"bridge/internal/config"
)

const ruleBytes = 64 << 10

// declare stores the rule in the request's body.
func (h *Handler) declare(c *call, on core.Address) error {
	if err := h.broker.Authorize(c.user, core.ActionManage, on); err != nil {
		return err
	}
	if on.Queue && strings.ContainsAny(on.Name, "*?") {
		if _, err := h.broker.Operator().Describe(c.r.Context(), on.Name); errors.Is(err, core.ErrNotFound) {
			return fmt.Errorf("%w queue %.200q: a declared rule is for one queue; a glob goes under queues in the configuration file",
				core.ErrInvalid, on.Name)
		}
	}
	text, err := c.body(ruleBytes)
	if err != nil {
		return err
	}
	if err := c.onlyParameters(); err != nil {
		return err
	}
	rule, err := config.ParseRule(asYAML(text), on)
	if err != nil {
		return fmt.Errorf("%w rule: %w", core.ErrInvalid, err)
	}
	if err := h.checkDeadStore(c, on, rule); err != nil {
		return err
	}
	return h.broker.Operator().Declare(c.r.Context(), on, rule)
}

// asYAML rewrites JSON without what YAML refuses in it: tabs, and escaped surrogate pairs. Other text stays as it is.
func asYAML(text []byte) []byte {
	var value any
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if json.Valid(text) && decoder.Decode(&value) == nil {
		text, _ = json.Marshal(value) // what was just decoded can be encoded
	}
	return text
}

// checkDeadStore keeps a rule from being a way around the permissions. Naming a dead store
// moves messages, so the caller must be allowed to read them here and to publish them there.
func (h *Handler) checkDeadStore(c *call, on core.Address, rule core.Rule) error {
	before := h.broker.Explain(on).Policy
	wild := !on.Queue && strings.ContainsAny(on.Name, "+#")
	if wild { // what holds for it need not hold for the topics under it
		declared, _ := h.broker.Declared(on)
		before = core.Policy{DeadStore: orZero(declared.DeadStore), DeadIfNoConsumers: orZero(declared.DeadIfNoConsumers)}
	}
	store := orZero(rule.DeadStore)
	names := !store.IsZero() && store != before.DeadStore
	if deadLettersUnconsumed := orZero(rule.DeadIfNoConsumers) && !before.DeadIfNoConsumers; !names && !deadLettersUnconsumed {
		return nil
	}
	if wild && !c.admin {
		return fmt.Errorf("%w: only an admin may send a filter's messages to a dead store, since it may cover denied topics", core.ErrDenied)
	}
	if !h.may(c, core.ActionSubscribe, on) {
		if err := h.broker.Authorize(c.user, core.ActionBrowse, on); err != nil {
			return err
		}
	}
	if !names {
		return nil
	}
	return h.broker.Authorize(c.user, core.ActionPublish, store)
}

func orZero[T any](key *T) (value T) {
	if key != nil {
		value = *key
	}
	return value
}

func (h *Handler) terms(c *call, a core.Address, p core.Policy) api.Terms {
	declared, _ := h.broker.Declared(a)
	terms := api.NewTerms(a, p)
	terms.Names, terms.Declared, terms.Allowed = api.Spellings(a, h.options.Rooms), api.NewRule(declared), h.allowed(c, a)
	return terms
}
