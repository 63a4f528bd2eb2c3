package core

import (
	"context"
	"strings"
)

// userTable holds the users and roles that were added at run time. Unlike the other tables, each partition has a copy.
const userTable = "users"

// RolePrefix begins the name under which Operator.StoreUser keeps a role. No user's name holds a control character.
const RolePrefix = "\x1frole/"

// Affects reports whether a change to what is stored under name may change a user's permissions.
// The core does not know who has a role, so a role affects everyone.
func Affects(name string, user Identity) bool {
	return name == user.Name || strings.HasPrefix(name, RolePrefix)
}

func userKey(name string) string { return tableKey(userTable, name) }

func (o localOperator) StoreUser(ctx context.Context, name string, record []byte) error {
	if err := o.broker.storeUser(name, record); err != nil {
		return err
	}
	o.broker.userWatchers.Tell(name)
	return o.broker.Sync(ctx)
}

// WatchUsers calls f in partition 0, holding no lock, when Operator.StoreUser has changed or
// removed a user or a role. What f writes is synced before StoreUser returns.
func (b *Broker) WatchUsers(f func(name string)) (stop func()) { return b.userWatchers.Add(f) }

func (b *Broker) storeUser(name string, record []byte) error {
	b.configureMu.Lock()
	defer b.configureMu.Unlock()
	if err := b.topology.storeUserLocked(name, State{Key: userKey(name), Value: record}); err != nil {
		return err
	}
	b.adoptUserLocked(name, record)
	return nil
}

// adoptUserLocked needs b.configureMu. A new version of the rules outdates the permissions' cached answers.
func (b *Broker) adoptUserLocked(name string, record []byte) {
	b.userStored(name, record)
	old := b.rules.Load()
	rules := old.Renewed()
	b.applyRulesLocked(rules, func() []*Queue { return nil })
	for _, c := range b.connected() {
		if Affects(name, c.info.Identity) {
			c.review(rules)
		}
	}
}
