// Package entrylist holds a queue's entries in order of id, in little memory. An entry
// is all that a queue needs to know of a message without reading it.
package entrylist

import (
	"cmp"
	"math"

	"bridge/core/internal/message"
)

// Flags describe an entry. The PersistentFlags are in Hold.Marks: never renumber them.
type Flags uint16

// The flags. The lowest two bits are the guarantee that the receiver gets.
const (
	GuaranteeFlags Flags = 0b11
	Retained       Flags = 1 << 2 // deliver with the retain flag
	Replayed       Flags = 1 << 3 // a retained message that a new subscription asked for
	Grouped        Flags = 1 << 4 // the message has a group
	Letter         Flags = 1 << 5 // it is a dead letter
	Volatile       Flags = 1 << 6 // on disk only to save memory; a restart drops it
	Delivered      Flags = 1 << 7 // it has been on the wire before

	Kept Flags = 1 << 8 // the default dead store's default bounds do not apply to it

	// An entry with one of these has failed for that reason, and is never offered again.
	Rejected      Flags = 1 << 9
	Undeliverable Flags = 1 << 10
	Exhausted     Flags = 1 << 11
	FailureFlags        = Rejected | Undeliverable | Exhausted

	Prioritized Flags = 1 << 12 // its sender chose the usual priority, rather than none

	Stored          Flags = 1 << 14 // the store has the message
	Spooled         Flags = 1 << 15 // temp has it
	PersistentFlags       = Stored - 1
)

// Has reports whether any of some is set.
func (f Flags) Has(some Flags) bool { return f&some != 0 }

// Guarantee returns the guarantee that the receiver gets.
func (f Flags) Guarantee() message.Guarantee { return message.Guarantee(f & GuaranteeFlags) }

// An Entry is a queue's claim on a message. Its id is its place in the list.
type Entry struct {
	ID       uint64
	Deadline message.Instant
	Message  *message.Message // nil if it must be loaded
	Size     uint32
	Failures uint16
	Flags    Flags
	Group    uint16 // the slot of the message's group; 0 if it has none, or if that is not known yet
}

// FailureFlag returns the flag for a reason that keeps a message until its letter is stored.
func FailureFlag(why message.Reason) Flags {
	switch why {
	case message.Rejected:
		return Rejected
	case message.MaxDeliveries:
		return Exhausted
	default:
		return Undeliverable
	}
}

// Failure reverses FailureFlag.
func (f Flags) Failure() message.Reason {
	switch {
	case f.Has(Rejected):
		return message.Rejected
	case f.Has(Exhausted):
		return message.MaxDeliveries
	default:
		return message.Undeliverable
	}
}

// Fail counts a delivery that has failed.
func (en *Entry) Fail() {
	en.Flags |= Delivered
	if en.Failures < math.MaxUint16 {
		en.Failures++
	}
}

// Expired reports whether the deadline has passed. It reads the clock only if there is one.
func (en *Entry) Expired() bool { return en.Deadline != 0 && en.Deadline.Passed(message.Now()) }

// ByID orders entries as a List does.
func ByID(a, b Entry) int { return cmp.Compare(a.ID, b.ID) }
