package core

import (
	"bridge/core/internal/message"
	"bridge/internal/binenc"
)

// Declared rules and stored users are copied to every partition, through the outboxes.

// storeRuleLocked writes a declared rule, or its end, with an outbox record for each other partition.
func (cl *cluster) storeRuleLocked(on Address, record State) error {
	var w binenc.Writer
	w.Byte(byte(ruleRecord))
	message.WriteAddress(&w, on)
	w.Bytes(record.Value)
	return cl.share(w.B, record)
}

// storeUserLocked does the same for a user.
func (cl *cluster) storeUserLocked(name string, record State) error {
	var w binenc.Writer
	w.Byte(byte(userRecord))
	w.Text(name)
	w.Bytes(record.Value)
	return cl.share(w.B, record)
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
	record := State{Key: ruleKey(on)}
	var rule *Rule
	if len(value) > 0 {
		parsed, err := parseRule(value)
		if err != nil {
			return err
		}
		record.Value, rule = value, &parsed
	}
	if r.Err() != nil {
		return r.Err()
	}
	b.configureMu.Lock()
	defer b.configureMu.Unlock()
	b.store.Write(nil, record, receipt)
	b.applyDeclaredLocked(on, rule)
	return nil
}

// copyUser takes in what storeUserLocked sent.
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
