package admin

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"bridge/core"
	"bridge/internal/admin/api"
	"bridge/internal/config"
)

const ruleBytes = 64 << 10

// declare stores the rule in the request's body, and answers with show. A dry run answers with its effect.
func (h *Handler) declare(c *call, on core.Address, show func(*call) error) error {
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
	if err := c.onlyParameters("dry_run", "limit", "revision", "new"); err != nil {
		return err
	}
	rule, err := config.ParseRule(asYAML(text), on)
	if err != nil {
		return fmt.Errorf("%w rule: %w", core.ErrInvalid, err)
	}
	if err := cmp.Or(h.checkDeadStore(c, on, rule), h.checkSpaces(c, orZero(rule.DeadStore))); err != nil {
		return err
	}
	effect, err := h.declareChecked(c, on, rule)
	switch {
	case err != nil:
		return err
	case c.dryRun:
		return c.reply(effect)
	}
	return show(c)
}

// declareChecked declares a rule only if things are as the caller expects. It need not stop the publishers
// meanwhile: a message that comes between the count and the rule displaces what it would have a moment later.
func (h *Handler) declareChecked(c *call, on core.Address, rule core.Rule) (effect api.RuleEffect, err error) {
	limit, limitErr := c.bound("limit")
	c.dryRun, err = c.flag("dry_run")
	h.rulesMu.Lock()
	defer h.rulesMu.Unlock()
	if err := cmp.Or(err, limitErr, h.checkUnchanged(c, on)); err != nil {
		return effect, err
	}
	if c.dryRun || limit != nil {
		effect.Displaced, err = h.broker.Operator().Displaced(c.r.Context(), on, rule)
	}
	switch {
	case err != nil || c.dryRun:
		return effect, err
	case limit != nil && effect.Displaced > *limit:
		return effect, conflict("nothing changed: the rule would now displace %d messages, not %d", effect.Displaced, *limit)
	}
	return effect, h.broker.Operator().Declare(c.r.Context(), on, rule)
}

// checkUnchanged keeps a caller from replacing a rule that they have not seen.
func (h *Handler) checkUnchanged(c *call, on core.Address) error {
	isNew, err := c.flag("new")
	if err != nil {
		return err
	}
	declared, exists := h.broker.Declared(on)
	if c.query.Has("revision") && c.query.Get("revision") != revisionOf(api.NewRule(declared)) {
		return conflict("nothing changed: somebody else has changed this rule meanwhile")
	}
	if isNew && on.Queue {
		_, err := h.broker.Operator().Describe(c.r.Context(), on.Name)
		if err != nil && !errors.Is(err, core.ErrNotFound) {
			return err
		}
		exists = err == nil
	}
	if isNew && exists {
		return conflict("%.200q exists already", on.String())
	}
	if on.Queue {
		return h.checkSpaces(c, on)
	}
	return nil
}

func revisionOf(r api.Rule) string {
	text, _ := json.Marshal(r) // a rule that was accepted holds no NaN
	return fmt.Sprintf("%.8x", sha256.Sum256(text))
}

// checkSpaces refuses the name in "queue: pay", unless a queue really has that space.
func (h *Handler) checkSpaces(c *call, a core.Address) error {
	meant := core.Address{Name: strings.TrimSpace(a.Name), Queue: a.Queue}
	if meant == a {
		return nil
	}
	if a.Queue {
		if _, err := h.broker.Operator().Describe(c.r.Context(), a.Name); !errors.Is(err, core.ErrNotFound) {
			return err
		}
	}
	return fmt.Errorf("%w name %.200q: it starts or ends with a space; write %.200q", core.ErrInvalid, a.Name, meant.String())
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
	terms.Revision = revisionOf(terms.Declared)
	return terms
}
