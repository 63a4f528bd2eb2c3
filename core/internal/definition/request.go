package definition

import (
	"fmt"
	"strings"

	"bridge/core/internal/exchange"
	"bridge/core/internal/fault"
	"bridge/core/internal/policy"
)

// This file works out the Change that a request about an exchange or a binding asks for. It is nil if there is nothing to do.

// ReservedPrefix begins the names of the built-in exchanges, and of the queues that the broker names.
const ReservedPrefix = "amq."

func isReserved(name string) bool {
	_, local := exchange.Split(name)
	return local == exchange.Default || strings.HasPrefix(local, ReservedPrefix)
}

// DeclareExchange fails with ErrInvalid if another exchange has the name, and with ErrFull if there are as many as limit.
func (s *Set) DeclareExchange(e exchange.Exchange, limit int64) (*Change, error) {
	old, exists := s.Table.Exchange(e.Name)
	if !exists {
		count, _ := s.Table.Count()
		return within(limit, count, &Change{Exchange: &e})
	}
	e.ID = old.ID
	if old.ByPolicy && (e.Alternate == "" || e.Alternate == old.Alternate) {
		e.Alternate, e.ByPolicy = old.Alternate, true
	}
	if e == old {
		return nil, nil //nolint:nilnil // nothing changes
	}
	return nil, fmt.Errorf("%w declaration of exchange %.200q: it exists as type=%s durable=%t auto-delete=%t internal=%t alternate-exchange=%q",
		fault.ErrInvalid, e.Name, old.Kind, old.Durable, old.AutoDelete, old.Internal, old.Alternate)
}

func within(limit int64, count int, c *Change) (*Change, error) {
	if policy.Exceeds(count+1, limit) {
		return nil, fault.LimitReached("limits.queues", limit)
	}
	return c, nil
}

// DeleteExchange takes the bindings from the exchange and to it along.
func (s *Set) DeleteExchange(name string, ifUnused bool) (*Change, error) {
	switch e, exists := s.Table.Exchange(name); {
	case isReserved(name):
		return nil, fmt.Errorf("%w: exchange %.200q is the broker's own", fault.ErrDenied, name)
	case !exists:
		return nil, nil //nolint:nilnil // nothing changes
	case ifUnused && s.Table.CountFrom(name) > 0:
		return nil, fmt.Errorf("%w deletion of exchange %.200q: it is in use", fault.ErrInvalid, name)
	default:
		return &Change{Exchange: &e, Remove: true}, nil
	}
}

// Bind adds a binding, or removes it. It fails with ErrNotFound if an exchange
// is missing, and with ErrFull if there are as many as limit. The caller looks for a queue.
func (s *Set) Bind(b exchange.Binding, remove bool, limit int64) (*Change, error) {
	source, err := s.Exchange(b.Source)
	if err == nil && b.ToExchange {
		_, err = s.Exchange(b.Destination)
	}
	b.SourceID = source.ID
	switch {
	case err != nil || s.Table.Has(&b) != remove:
		return nil, err
	case remove:
		return &Change{Binding: &b, Remove: true}, nil
	}
	if err := b.Check(source.Kind); err != nil {
		return nil, err
	}
	_, count := s.Table.Count()
	return within(limit, count, &Change{Binding: &b})
}

// AutoDelete removes the exchange that ends because an applied change has taken its last binding.
func (s *Set) AutoDelete(after Change) *Change {
	if after.Binding == nil || !after.Remove {
		return nil
	}
	e, exists := s.Table.Exchange(after.Binding.Source)
	if !exists || !e.AutoDelete || e.ID != after.Binding.SourceID || s.Table.CountFrom(e.Name) > 0 {
		return nil
	}
	return &Change{Exchange: &e, Remove: true}
}
