package message

// A Dead is a message that has died.
type Dead struct {
	Message    *Message
	Reason     Reason
	Detail     string  // what the receiver said, if anything
	Origin     Address // the queue that lost it, or its topic if no queue held it
	DeadStore  Address
	Deliveries int  // those that counted
	Delivered  bool // it was on the wire since it entered Origin
	At         Instant
}
