package store

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"sort"

	bolt "go.etcd.io/bbolt"

	"bridge/core"
	"bridge/internal/binenc"
)

// Messages are kept in blocks, because a key of its own for each would cost
// more than all else that happens to it. A block has one record in the index
// bucket, under its first id, and its messages back to back in the bodies
// bucket, cut into pieces.
const (
	blockBytes = 8 * pieceBytes
	blockHolds = 1024

	// Two pieces with their keys fill a page. A larger value would need adjacent
	// free pages, and bbolt would write it again with each of the next few appends.
	pieceBytes = (pageSize-16)/2 - 16 - pieceKeyBytes

	idBytes       = 8
	pieceKeyBytes = idBytes + 4
)

func idKey(id uint64) []byte { return binary.BigEndian.AppendUint64(nil, id) }

func appendPieceKey(b []byte, block uint64, piece int) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(b, block), uint32(piece))
}

func pieces(bytes int) int { return (bytes + pieceBytes - 1) / pieceBytes }

// A block is an index record, decoded.
type block struct {
	id      uint64 // no message in it has a lower one
	members []member
	holds   []core.Hold // backs the members'
}

// A member is one message of a block. Without holds, it is dead and only takes up space.
type member struct {
	id             uint64
	offset, length int // of its record among the block's bodies
	size           uint32
	priority       int8
	topic          string
	holds          []core.Hold
}

func newMember(m *core.Message, holds []core.Hold) member {
	added := member{id: m.ID, size: uint32(m.Size()), priority: m.Priority, holds: holds}
	if !m.To.Queue {
		added.topic = m.To.Name
	}
	return added
}

func (m member) summary() core.Summary {
	return core.Summary{ID: m.id, Size: m.size, Topic: m.topic, Priority: m.priority, Holds: m.holds}
}

func (b *block) reset(id uint64) { b.id, b.members, b.holds = id, b.members[:0], b.holds[:0] }

// length returns the bytes of all bodies, and of those that are live.
func (b *block) length() (all, live int) {
	for i := range b.members {
		all += b.members[i].length
		if len(b.members[i].holds) > 0 {
			live += b.members[i].length
		}
	}
	return all, live
}

// sparse reports whether the dead take enough space to be worth moving the living in the end.
func sparse(all, live int) bool { return all-live > all/8 }

// mostlyDead reports whether that is worth it even while others in the block may be about to die.
func mostlyDead(all, live int) bool { return live < all/4 }

// find returns a live member. A dead one's id may be in use in a later block, if the clock went back.
func (b *block) find(id uint64) *member {
	i := int(min(id-b.id, uint64(len(b.members)))) // The ids of a burst follow one another.
	if i == len(b.members) || b.members[i].id != id {
		i = sort.Search(i, func(i int) bool { return b.members[i].id >= id }) // slices would copy each member
	}
	if i == len(b.members) || b.members[i].id != id || len(b.members[i].holds) == 0 {
		return nil
	}
	return &b.members[i]
}

// append writes the index record: first the layout, which is all that a load needs, then the rest.
func (b *block) append(out, key []byte) []byte {
	start := len(out)
	out = binary.AppendUvarint(reserveChecksum(out), uint64(len(b.members)))
	id := b.id
	for i := range b.members {
		m := &b.members[i]
		out = binary.AppendUvarint(out, m.id-id)
		out = binary.AppendUvarint(out, uint64(m.length)<<1|uint64(flag(len(m.holds) > 0)))
		id = m.id
	}
	var topic string
	var prev core.Hold
	for i := range b.members {
		m := &b.members[i]
		if len(m.holds) == 0 {
			continue
		}
		out = append(binary.AppendUvarint(out, uint64(m.size)<<1|uint64(flag(m.topic != topic))), byte(m.priority))
		if m.topic != topic {
			out, topic = appendText(out, m.topic), m.topic
		}
		out = binary.AppendUvarint(out, uint64(len(m.holds)))
		for _, h := range m.holds {
			out, prev = appendHold(out, h, prev), h
		}
	}
	seal(out[start:], key)
	return out
}

// unread stands for the holds of a live member when only the layout was read.
var unread = make([]core.Hold, 1)

// readLayout decodes where the members are. It skips the checksum, which would
// cost as much as all the holds; a message's own checksum shows a wrong layout.
func (b *block) readLayout(key, record []byte) (binenc.Reader, error) {
	if len(key) != idBytes || len(record) < checksumBytes {
		return binenc.Reader{}, fmt.Errorf("index record %x is %w", key[:min(len(key), 16)], errMalformed)
	}
	const longest = 1 << 31
	b.reset(binary.BigEndian.Uint64(key))
	r := *binenc.NewReader(record[checksumBytes:])
	count := r.Count()
	members := slices.Grow(b.members, count)[:count]
	id, offset := b.id, 0
	for i := range members {
		id += r.Uint()
		length := r.Uint()
		if uint64(offset)+length>>1 >= longest {
			return r, b.fault(errMalformed)
		}
		members[i] = member{id: id, offset: offset, length: int(length >> 1), holds: unread[:length&1]}
		offset += members[i].length
	}
	b.members = members
	return r, b.fault(damage(&r))
}

func (b *block) read(key, record []byte) error {
	r, err := b.readLayout(key, record)
	if err != nil {
		return err
	}
	if _, err := unseal(record, key); err != nil {
		return b.fault(err)
	}
	var topic string
	var h core.Hold
	for i := range b.members {
		m := &b.members[i]
		if len(m.holds) == 0 {
			continue
		}
		size := r.Uint()
		m.size, m.priority = uint32(size>>1), int8(r.Byte())
		if size&1 != 0 {
			topic = r.Text()
		}
		start := len(b.holds)
		for range r.Count() {
			h = readHold(&r, h)
			b.holds = append(b.holds, h)
		}
		m.topic, m.holds = topic, b.holds[start:]
	}
	return b.fault(damage(&r))
}

func (b *block) fault(err error) error {
	if err != nil {
		return fmt.Errorf("the index of the messages from %d on is %w", b.id, err)
	}
	return nil
}

// seekBlock returns the index record in which a message would be. Going backwards,
// bbolt stumbles over pages that its transaction has emptied: Prev stops at each,
// and Last never returns if there are no others.
func seekBlock(index *bolt.Cursor, id uint64) (key, record []byte) {
	var next [idBytes]byte
	binary.BigEndian.PutUint64(next[:], id+1)
	key, _ = index.First()
	if key == nil || bytes.Compare(key, next[:]) >= 0 {
		return nil, nil
	}
	key, _ = index.Seek(next[:])
	if key == nil {
		return index.Last()
	}
	// The bound is for a damaged file, in which the first key may not be where it belongs.
	for range index.Bucket().Tx().Size() / pageSize {
		key, record = index.Prev()
		if key != nil {
			break
		}
	}
	return key, record
}

// A bodyReader puts records together from pieces. It remembers the last piece, in which the next record mostly starts.
type bodyReader struct {
	bodies *bolt.Cursor
	block  uint64
	number int
	piece  []byte
}

// message reads a member. It takes scratch space, and returns it for the next call.
func (r *bodyReader) message(scratch []byte, block uint64, m *member) (*core.Message, []byte, error) {
	if m.length >= blockBytes {
		// Allocated only once the last piece has shown that the length is true.
		if _, err := r.append(scratch[:0], block, &member{id: m.id, offset: m.offset + m.length - 1, length: 1}); err != nil {
			return nil, scratch, err
		}
		record, err := r.append(make([]byte, 0, m.length), block, m)
		if err != nil {
			return nil, scratch, err
		}
		message, err := readMessageInPlace(record, m.id)
		return message, scratch, err
	}
	record, err := r.append(scratch[:0], block, m)
	if err != nil {
		return nil, record, err
	}
	message, err := readMessage(record, m.id)
	return message, record, err
}

func (r *bodyReader) append(out []byte, block uint64, m *member) ([]byte, error) {
	for at, end := m.offset, m.offset+m.length; at < end; {
		if number := at / pieceBytes; r.piece == nil || r.block != block || r.number != number {
			r.seek(block, number)
		}
		from := at % pieceBytes
		to := min(from+end-at, pieceBytes)
		if to > len(r.piece) {
			return out, fmt.Errorf("message %d is %w (part of it is missing)", m.id, errDamaged)
		}
		out, at = append(out, r.piece[from:to]...), at+to-from
	}
	return out, nil
}

// seek leaves the piece nil if there is none.
func (r *bodyReader) seek(block uint64, number int) {
	var room [pieceKeyBytes]byte
	wanted := appendPieceKey(room[:0], block, number)
	var key []byte
	if r.piece != nil && r.block == block && r.number+1 == number {
		key, r.piece = r.bodies.Next()
	} else {
		key, r.piece = r.bodies.Seek(wanted)
	}
	r.block, r.number = block, number
	if !bytes.Equal(key, wanted) {
		r.piece = nil
	}
}
