package core

import (
	"bridge/core/internal/message"
	"bridge/core/internal/record"
	"bridge/internal/binenc"
)

// Declared rules and stored users are copied to every partition, through the outboxes.

// storeRuleLocked writes a declared rule, or its end, with an outbox record for each other partition.
func (cl *cluster) storeRuleLocked(on Address, stored State) error {
	var w binenc.Writer
	w.Byte(byte(ruleRecord))
	message.WriteAddress(&w, on)
	w.Bytes(stored.Value)
	return cl.share(w.B, stored)
}

// storeUserLocked does the same for a user.
func (cl *cluster) storeUserLocked(name string, stored State) error {
	var w binenc.Writer
	w.Byte(byte(userRecord))
	w.Text(name)
	w.Bytes(stored.Value)
	return cl.share(w.B, stored)
}

// share writes records, with an outbox record for each other partition.
func (cl *cluster) share(body []byte, records ...State) error {
	tx := &Tx{cluster: txCluster{placed: true}, state: records}
	for number := range cl.others().All {
		cl.peers[number].addRecord(tx, body, AtLeastOnce)
	}
	var later deferredWork
	defer cl.broker.finish(&later)
	cl.outboxLock.mu.Lock()
	defer cl.outboxLock.mu.Unlock()
	return cl.commitRecordsLocked(new(plan), tx, cl.others(), forced, nil, &later)
}

// copyRule takes in what storeRuleLocked sent.
func (b *Broker) copyRule(r *binenc.Reader, receipt State) error {
	on, value := message.ReadAddress(r), r.Bytes()
	stored := State{Key: record.RuleKey(on)}
	var rule *Rule
	if len(value) > 0 {
		parsed, err := record.ParseRule(value)
		if err != nil {
			return err
		}
		stored.Value, rule = value, &parsed
	}
	if r.Err() != nil {
		return r.Err()
	}
	b.settings.Lock()
	defer b.settings.Unlock()
	b.store.Write(nil, stored, receipt)
	b.settings.AdoptRuleLocked(on, rule)
	return nil
}

// copyUser takes in what storeUserLocked sent.
func (b *Broker) copyUser(r *binenc.Reader, receipt State) error {
	name, stored := r.Text(), append([]byte(nil), r.Bytes()...)
	if r.Err() != nil {
		return r.Err()
	}
	b.settings.Lock()
	defer b.settings.Unlock()
	b.store.Write(nil, State{Key: record.TableKey(record.UserTable, name), Value: stored}, receipt)
	b.settings.AdoptUserLocked(name, stored)
	return nil
}
