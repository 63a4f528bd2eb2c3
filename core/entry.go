package core

// marks describe an entry. The storedMarks are in Hold.Marks: never renumber them.
type marks uint16

const (
	guaranteeMarks marks = 0b11
	markRetained   marks = 1 << 2 // deliver with the retain flag
	markReplayed   marks = 1 << 3 // a retained message that a new subscription asked for
	markGrouped    marks = 1 << 4
	markLetter     marks = 1 << 5
	markVolatile   marks = 1 << 6 // on disk only to save memory; a restart drops it
	markDelivered  marks = 1 << 7 // it has been on the wire before

	markKept marks = 1 << 8 // the default dead store's default bounds do not apply to it

	// An entry with one of these has failed for that reason, and is never offered again.
	markRejected      marks = 1 << 9
	markUndeliverable marks = 1 << 10
	markExhausted     marks = 1 << 11
	failureMarks            = markRejected | markUndeliverable | markExhausted

	markStored  marks = 1 << 14
	markSpooled marks = 1 << 15
	storedMarks       = markStored - 1

	travellingMarks = guaranteeMarks | markRetained | markReplayed | markDelivered // what a mirror keeps
)

func (m marks) has(some marks) bool  { return m&some != 0 }
func (m marks) guarantee() Guarantee { return Guarantee(m & guaranteeMarks) }

// An entry is a queue's claim on a message. Its id is its place in line.
type entry struct {
	id       uint64
	deadline Instant
	msg      *Message // nil if it must be loaded
	size     uint32
	failures uint16
	marks    marks
}

func (en *entry) hold(queue uint64) Hold {
	return Hold{Queue: queue, Deadline: en.deadline, Failures: en.failures, Marks: uint16(en.marks & storedMarks)}
}

// journalOf returns the journal that has a message with these marks, or nil.
func (b *Broker) journalOf(m marks) *journal {
	switch {
	case m.has(markStored):
		return b.store
	case m.has(markSpooled):
		return b.temp
	}
	return nil
}
