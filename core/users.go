package core

import (
	"context"

	"bridge/core/internal/record"
	"bridge/core/operator"
)

func (o localOperator) StoreUser(ctx context.Context, name string, stored []byte) error {
	if err := o.broker.storeUser(name, stored); err != nil {
		return err
	}
	o.broker.userWatchers.Tell(name)
	return o.broker.Sync(ctx)
}

// WatchUsers calls f, holding no lock, when Operator.StoreUser has changed or
// removed a user or a role. What f writes is synced before StoreUser returns.
func (b *Broker) WatchUsers(f func(name string)) (stop func()) { return b.userWatchers.Add(f) }

func (b *Broker) storeUser(name string, stored []byte) error {
	b.configureMu.Lock()
	defer b.configureMu.Unlock()
	if err := b.topology.storeUserLocked(name, State{Key: record.TableKey(record.UserTable, name), Value: stored}); err != nil {
		return err
	}
	b.adoptUserLocked(name, stored)
	return nil
}

// adoptUserLocked needs b.configureMu. A new version of the rules outdates the permissions' cached answers.
func (b *Broker) adoptUserLocked(name string, stored []byte) {
	b.userStored(name, stored)
	old := b.rules.Load()
	rules := old.Renewed()
	b.applyRulesLocked(rules, func() []*Queue { return nil })
	b.clients.Review(rules, func(user Identity) bool { return operator.Affects(name, user) })
}
