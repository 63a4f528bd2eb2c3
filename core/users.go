package core

import (
	"context"
	"fmt"

	"bridge/internal/binenc"
)

// userTable holds the users that were added at run time. Unlike the other tables, each partition has a copy.
const userTable = "users"

// StoreUser stores a user's record, which the core does not read, or removes it if record is nil. It returns
// once each partition has synced it, has passed it to Options.UserStored, and has evicted the
// clients that are no longer allowed. Only partition 0 takes it, so that all see one order.
func (b *Broker) StoreUser(ctx context.Context, name string, record []byte) error {
	if b.partition != primary {
		return fmt.Errorf("%w: only partition %d stores users", ErrInvalid, primary)
	}
	// Asked first, since a partition that runs an older release could not read the outbox record.
	if _, err := countingConnections.askAll(ctx, b, b.everyPartition(), ClientInfo{}); err != nil {
		return err
	}
	if err := b.storeUser(name, record); err != nil {
		return err
	}
	_, err := b.syncHere(caller{Context: ctx}, nothing{})
	return err
}

func userKey(name string) string { return tableRecords + "/" + userTable + "/" + name }

func (b *Broker) storeUser(name string, record []byte) error {
	b.configureMu.Lock()
	defer b.configureMu.Unlock()
	state := State{Key: userKey(name), Value: record}
	if b.cluster == nil {
		b.store.Write(nil, state)
	} else {
		var w binenc.Writer
		w.Byte(byte(userRecord))
		w.Text(name)
		w.Bytes(record)
		if err := b.cluster.share(w.B, state); err != nil {
			return err
		}
	}
	b.adoptUserLocked(name, record)
	return nil
}

// copyUser takes in what another partition's storeUser sent.
func (b *Broker) copyUser(r *binenc.Reader, receipt State) error {
	name, record := r.Text(), append([]byte(nil), r.Bytes()...)
	if r.Err() != nil {
		return r.Err()
	}
	b.configureMu.Lock()
	defer b.configureMu.Unlock()
	b.store.Write(nil, State{Key: userKey(name), Value: record}, receipt)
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
