// Package stompframe reads and writes the frames of STOMP 1.0, 1.1 and 1.2, for
// servers and clients alike, and carries a core.Message in them.
package stompframe

// A Version decides how headers are escaped.
type Version uint8

// The versions, oldest first.
const (
	// Opening holds until a version is agreed: headers are taken as they come.
	Opening Version = iota
	V10             // escapes nothing, and pads values with spaces
	V11             // escapes \n, \c and \\
	V12             // also escapes \r, and may end lines in CR LF
)

// String returns v as the version header spells it.
func (v Version) String() string { return [...]string{"", "1.0", "1.1", "1.2"}[v] }

// ParseVersion reverses String.
func ParseVersion(text string) (Version, bool) {
	for v := V10; v <= V12; v++ {
		if text == v.String() {
			return v, true
		}
	}
	return Opening, false
}

// A Command is a frame's first line.
type Command uint8

// The commands of clients, then those of servers. STOMP is read as Connect.
const (
	Send Command = iota + 1
	Ack
	Nack
	Subscribe
	Unsubscribe
	Begin
	Commit
	Abort
	Connect
	Disconnect

	Message
	Receipt
	Connected
	Error
)

var commands = [...]string{
	Send: "SEND", Ack: "ACK", Nack: "NACK", Subscribe: "SUBSCRIBE", Unsubscribe: "UNSUBSCRIBE",
	Begin: "BEGIN", Commit: "COMMIT", Abort: "ABORT", Connect: "CONNECT", Disconnect: "DISCONNECT",
	Message: "MESSAGE", Receipt: "RECEIPT", Connected: "CONNECTED", Error: "ERROR",
}

func (c Command) String() string { return commands[c] }

func parseCommand(line []byte) (Command, bool) {
	for c := Send; c <= Error; c++ {
		if string(line) == commands[c] {
			return c, true
		}
	}
	return Connect, string(line) == "STOMP"
}

func (c Command) hasBody() bool { return c == Send || c == Message || c == Error }

// A Header is one name and value, unescaped.
type Header struct{ Name, Value []byte }

// A Frame points into the bytes that it was decoded from.
type Frame struct {
	Command Command
	Headers []Header
	Body    []byte

	ownsBody bool // Body is not part of a buffer that will be used again
}

// Lookup returns the value of the first header with that name.
func (f *Frame) Lookup(name string) ([]byte, bool) {
	for i := range f.Headers {
		if h := &f.Headers[i]; string(h.Name) == name {
			return h.Value, true
		}
	}
	return nil, false
}

// Get returns a copy of what Lookup does, or "".
func (f *Frame) Get(name string) string {
	value, _ := f.Lookup(name)
	return string(value)
}
