package store

import (
	"crypto/sha256"
	"fmt"

	"bridge/core"
)

// stateKey returns the bbolt key of a state record. It is a hash, because the
// core's keys hold names that can be longer than bbolt allows.
func stateKey(key string) []byte {
	sum := sha256.Sum256([]byte(key))
	return sum[:16]
}

func appendState(b, key []byte, s core.State) []byte {
	start := len(b)
	b = append(appendText(reserveChecksum(b), s.Key), s.Value...)
	seal(b[start:], key)
	return b
}

func readState(key, record []byte) (core.State, error) {
	r, err := unseal(record, key)
	if err == nil {
		s := core.State{Key: r.Text(), Value: append([]byte{}, r.Rest()...)}
		if err = damage(&r); err == nil {
			return s, nil
		}
	}
	return core.State{}, fmt.Errorf("state record %x is %w", key[:min(len(key), 16)], err)
}
