package core

import (
	"context"
)

// userTable holds the users that were added at run time. Unlike the other tables, each partition has a copy.
const userTable = "users"

func userKey(name string) string { return tableRecords + "/" + userTable + "/" + name }

func (o localOperator) StoreUser(ctx context.Context, name string, record []byte) error {
	if err := o.broker.storeUser(name, record); err != nil {
		return err
	}
	return o.broker.Sync(ctx)
}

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
		if c.info.Identity.Name == name {
			c.review(rules)
		}
	}
}
