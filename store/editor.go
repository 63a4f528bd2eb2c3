package store

import (
	"encoding/binary"
	"errors"
	"slices"

	bolt "go.etcd.io/bbolt"

	"bridge/core"
)

// An editor turns a batch into the puts and deletes of one bbolt transaction.
type editor struct {
	tx      *bolt.Tx
	buckets [bucketCount]*bolt.Bucket
	meta    *metaRecord
	budget  int  // bytes that it may still move to close gaps
	eager   bool // it closes small gaps too
	commits int

	noting bool // a compaction wants to know the edits
	edits  []edit

	replicate func(records []Record, count uint64, folds bool) error // set while a Replica leads
	folds     bool                                                   // the transaction has the recent batches
	records   []Record

	arena    []byte // holds the values, which bbolt reads only when it commits
	block    block
	changes  []core.Change
	sparse   map[uint64]struct{} // blocks whose gaps are still to be closed
	gapsLeft int                 // how often a block has been entered there
}

// An edit is one put, or with a nil value a delete.
type edit struct {
	bucket     int
	key, value []byte
}

const keptArenaBytes = 8 << 20

func (e *editor) begin(tx *bolt.Tx, c *metaRecord, budget int, noting bool) {
	e.tx, e.meta, e.budget, e.noting, e.folds = tx, c, budget, noting, false
	e.buckets = openBuckets(tx)
	e.buckets[stateBucket].FillPercent = bolt.DefaultFillPercent
}

// openBuckets returns buckets that fill each page, as suits keys that arrive in order.
func openBuckets(tx *bolt.Tx) (buckets [bucketCount]*bolt.Bucket) {
	for i, name := range bucketNames {
		buckets[i] = tx.Bucket(name)
		buckets[i].FillPercent = 1
	}
	return buckets
}

func (e *editor) end() error {
	e.commits++
	start := len(e.arena)
	e.arena = e.meta.append(e.arena)
	if err := e.tx.Bucket(metaBucket).Put(metaRecordKey, e.arena[start:]); err != nil || e.replicate == nil {
		return err
	}
	return e.replicate(e.records, e.meta.total(), e.folds)
}

// forget lets go of the transaction once it is committed.
func (e *editor) forget() {
	e.tx, e.buckets, e.edits, e.records, e.arena = nil, [bucketCount]*bolt.Bucket{}, nil, nil, e.arena[:0]
	if cap(e.arena) > keptArenaBytes {
		e.arena = nil
	}
}

func (e *editor) set(bucket int, key, value []byte) error {
	if e.noting {
		e.edits = append(e.edits, edit{bucket, slices.Clone(key), value})
	}
	if e.replicate != nil && bucket != bodyBucket {
		e.record(bucket, key, value, len(e.buckets[bucket].Get(key)))
	}
	return edit{bucket, key, value}.apply(e.buckets)
}

func (ed edit) apply(buckets [bucketCount]*bolt.Bucket) error {
	if ed.value == nil {
		return buckets[ed.bucket].Delete(ed.key)
	}
	return buckets[ed.bucket].Put(ed.key, ed.value)
}

func (e *editor) apply(batch *core.Batch) error {
	e.changes = append(e.changes[:0], batch.Changes...)
	sortChanges(e.changes)
	old := e.changes
	if len(batch.Messages) > 0 {
		old = e.changes[:below(e.changes, batch.Messages[0].Message.ID)]
	}
	if err := e.change(old); err != nil {
		return err
	}
	if err := e.add(batch.Messages, e.changes[len(old):]); err != nil {
		return err
	}
	for _, s := range batch.State {
		if err := e.setState(s); err != nil {
			return err
		}
	}
	return nil
}

// add writes new blocks. A message that is released in the batch that brings it is never written.
func (e *editor) add(messages []core.Stored, changes []core.Change) error {
	b := &e.block
	for len(messages) > 0 {
		b.reset(0)
		start := len(e.arena)
		var tail []byte
		for len(messages) > 0 && len(b.holds) < blockHolds && tail == nil {
			m := messages[0].Message
			if len(b.members) > 0 && len(e.arena)-start+len(m.Body) > blockBytes {
				break
			}
			var own []core.Change
			own, changes = cut(changes, m.ID)
			tail = e.addMember(messages[0], own, start)
			messages = messages[1:]
		}
		if len(b.members) == 0 {
			continue
		}
		b.id = b.members[0].id
		if e.buckets[indexBucket].Get(idKey(b.id)) == nil {
			e.meta.blocks++
		}
		if err := errors.Join(e.putBodies(e.arena[start:], 0), e.putTail(tail, pieces(len(e.arena)-start)), e.putIndex()); err != nil {
			return err
		}
	}
	return nil
}

// addMember appends a message to the current block. Of a large one, which has the block to
// itself, the arena gets whole pieces up to the start of the body; it returns the rest, which needs no copy.
func (e *editor) addMember(s core.Stored, changes []core.Change, blockStart int) (tail []byte) {
	b, m := &e.block, s.Message
	first := len(b.holds)
	b.holds = append(b.holds, s.Holds...)
	holds := b.holds[first:]
	sortHolds(holds)
	holds = changed(holds, changes)
	b.holds = b.holds[:first+len(holds)]
	if len(holds) == 0 {
		return nil
	}
	added := newMember(m, holds)
	added.offset = len(e.arena) - blockStart
	if len(m.Body) > blockBytes && e.replicate == nil { // a replicated record is in one piece
		e.arena = appendMessageHead(e.arena, m)
		head := len(e.arena) - blockStart
		gap := pieces(head)*pieceBytes - head
		e.arena, tail = append(e.arena, m.Body[:gap]...), m.Body[gap:]
	} else {
		e.arena = appendMessage(e.arena, m)
	}
	added.length = len(e.arena) - blockStart - added.offset + len(tail)
	b.members = append(b.members, added)
	return tail
}

// putTail adds pieces to the current block, from that number on.
func (e *editor) putTail(tail []byte, number int) error {
	var key [pieceKeyBytes]byte
	for piece := range slices.Chunk(tail, pieceBytes) {
		if err := e.set(bodyBucket, appendPieceKey(key[:0], e.block.id, number), piece); err != nil {
			return err
		}
		number++
	}
	return nil
}

// change applies sorted changes to blocks that were written earlier.
func (e *editor) change(changes []core.Change) error {
	b := &e.block
	for len(changes) > 0 {
		key, record := seekBlock(e.buckets[indexBucket].Cursor(), changes[0].ID)
		if key != nil {
			if err := b.read(key, record); err != nil {
				return err
			}
		}
		if key == nil || b.find(changes[0].ID) == nil {
			changes = changes[1:]
			continue
		}
		for i := range b.members {
			if m := &b.members[i]; len(m.holds) > 0 {
				var own []core.Change
				own, changes = cut(changes, m.id)
				if len(own) > 0 {
					m.holds = changed(m.holds, own)
				}
			}
		}
		if err := e.rewrite(); err != nil {
			return err
		}
	}
	return nil
}

// rewrite stores the current block after a change, or deletes it if nothing in it lives.
func (e *editor) rewrite() error {
	b := &e.block
	delete(e.sparse, b.id)
	switch all, live := b.length(); {
	case live == 0:
		e.meta.blocks--
		return errors.Join(e.putBodies(nil, pieces(all)), e.set(indexBucket, idKey(b.id), nil))
	case !sparse(all, live):
	case e.budget > 0 && (e.eager || mostlyDead(all, live)):
		e.budget -= live
		if err := e.repack(all); err != nil {
			return err
		}
	default:
		e.sparse[b.id] = struct{}{}
		e.gapsLeft++
	}
	return e.putIndex()
}

// repack closes the gaps in the current block's bodies. A damaged block is left as it is.
func (e *editor) repack(oldLength int) error {
	b := &e.block
	bodies := bodyReader{bodies: e.buckets[bodyBucket].Cursor()}
	start := len(e.arena)
	for i := range b.members {
		if m := &b.members[i]; len(m.holds) > 0 {
			var err error
			if e.arena, err = bodies.append(e.arena, b.id, m); err != nil {
				return nil //nolint:nilerr // whoever loads the message reports the damage
			}
		}
	}
	b.members = slices.DeleteFunc(b.members, func(m member) bool { return len(m.holds) == 0 })
	return e.putBodies(e.arena[start:], pieces(oldLength))
}

// repackSparse catches up on the gaps that commits have left.
func (e *editor) repackSparse() error {
	e.eager = true
	for id := range e.sparse {
		if e.budget <= 0 {
			break
		}
		key := idKey(id)
		if err := e.block.read(key, e.buckets[indexBucket].Get(key)); err != nil {
			return err
		}
		if err := e.rewrite(); err != nil {
			return err
		}
	}
	return nil
}

// putBodies replaces the current block's pieces.
func (e *editor) putBodies(bodies []byte, oldPieces int) error {
	if e.replicate != nil {
		e.record(bodyBucket, idKey(e.block.id), bodies, oldPieces*pieceBytes)
	}
	var key [pieceKeyBytes]byte
	for n := range max(oldPieces, pieces(len(bodies))) {
		var piece []byte
		if at := n * pieceBytes; at < len(bodies) {
			piece = bodies[at:min(at+pieceBytes, len(bodies))]
		}
		if err := e.set(bodyBucket, appendPieceKey(key[:0], e.block.id, n), piece); err != nil {
			return err
		}
	}
	return nil
}

func (e *editor) putIndex() error {
	var key [idBytes]byte
	binary.BigEndian.PutUint64(key[:], e.block.id)
	start := len(e.arena)
	e.arena = e.block.append(e.arena, key[:])
	return e.set(indexBucket, key[:], e.arena[start:])
}

func (e *editor) setState(s core.State) error {
	key := stateKey(s.Key)
	if e.buckets[stateBucket].Get(key) != nil {
		e.meta.states--
	}
	if s.Value == nil {
		return e.set(stateBucket, key, nil)
	}
	e.meta.states++
	start := len(e.arena)
	e.arena = appendState(e.arena, key, s)
	return e.set(stateBucket, key, e.arena[start:])
}
