package store

import (
	"encoding/binary"

	"bridge/core"
	"bridge/internal/binenc"
)

// appendBatch writes a batch as the log keeps it. Each id and hold is written as it differs from the one before.
func appendBatch(b []byte, batch *core.Batch) []byte {
	var id uint64
	var prev core.Hold
	b = binary.AppendUvarint(b, uint64(len(batch.Messages)))
	for _, s := range batch.Messages {
		b, id = binary.AppendUvarint(b, s.Message.ID-id), s.Message.ID
		start := len(b) + 4
		b = appendMessage(append(b, 0, 0, 0, 0), s.Message)
		binary.BigEndian.PutUint32(b[start-4:], uint32(len(b)-start))
		b = binary.AppendUvarint(b, uint64(len(s.Holds)))
		for _, h := range s.Holds {
			b, prev = appendHold(b, h, prev), h
		}
	}
	b = binary.AppendUvarint(b, uint64(len(batch.Changes)))
	for _, c := range batch.Changes {
		b, id = append(binary.AppendVarint(b, int64(c.ID-id)), flag(c.Release)), c.ID
		b, prev = appendHold(b, c.Hold, prev), c.Hold
	}
	b = binary.AppendUvarint(b, uint64(len(batch.State)))
	for _, s := range batch.State {
		b = append(appendText(appendText(b, s.Key), s.Value), flag(s.Value == nil))
	}
	return b
}

func readBatch(r *binenc.Reader) (*core.Batch, error) {
	batch := new(core.Batch)
	var id uint64
	var h core.Hold
	for range r.Count() {
		id += r.Uint()
		m, err := readMessage(r.Take(uint64(readUint32(r))), id)
		if err != nil {
			return nil, err
		}
		s := core.Stored{Message: m}
		for range r.Count() {
			h = readHold(r, h)
			s.Holds = append(s.Holds, h)
		}
		batch.Messages = append(batch.Messages, s)
	}
	for range r.Count() {
		id += uint64(r.Int())
		release := r.Byte() != 0
		h = readHold(r, h)
		batch.Changes = append(batch.Changes, core.Change{ID: id, Hold: h, Release: release})
	}
	for range r.Count() {
		s := core.State{Key: r.Text(), Value: append([]byte{}, r.Bytes()...)}
		if r.Byte() != 0 {
			s.Value = nil
		}
		batch.State = append(batch.State, s)
	}
	return batch, damage(r)
}

// estimateBytes estimates what a batch takes in the log and, until it reaches bbolt, in memory.
func estimateBytes(batch *core.Batch) int64 {
	const each = 48
	n := each * (len(batch.Messages) + len(batch.Changes) + len(batch.State))
	for _, s := range batch.Messages {
		n += s.Message.Size() + each*len(s.Holds)
	}
	for _, s := range batch.State {
		n += len(s.Key) + len(s.Value)
	}
	return int64(n)
}
