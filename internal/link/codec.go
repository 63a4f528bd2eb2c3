package link

import (
	"net"
	"time"

	"bridge/core"
	"bridge/internal/transport"
)

// maxInFlight is the most messages that may be unconfirmed in each direction.
// They count as on the wire, where no purge reaches them.
const maxInFlight = 256

// A codec is a protocol as a client speaks it. Only read changes it, so the other
// methods may be called from any goroutine. Each request has an id, which its answer repeats.
type codec interface {
	read() (frame, error)
	publish(id uint16, m *core.Message, qos byte) ([]byte, error)
	subscribe(id uint16, s subscription) ([]byte, error)
	unsubscribe(id uint16, from core.Address) []byte
	ping() []byte
	disconnect() []byte
}

// A frame is what the remote has sent: a message, an answer to a request, or the answer to a ping.
type frame struct {
	message   *core.Message // under the remote's name for it
	malformed error         // why the message could not be read whole
	part      *part         // if set, the message still has its body, or this part of it
	ack, nack []byte        // the frames that accept and refuse it; nil if it needs neither

	answers uint16
	refusal *refusal
	qos0    bool // a subscription is granted at QoS 0

	pong bool
}

// A subscription asks the remote for the messages of a filter or a queue.
type subscription struct {
	from    core.Address // as the remote knows it, with any $share/GROUP/
	qos     byte
	refresh bool // the retained messages are wanted even if the remote has the subscription already
}

// A refusal is the remote's no.
type refusal struct {
	kind   refusalKind
	reason string
}

func (r *refusal) Error() string { return r.reason }

type refusalKind uint8

const (
	unexplained refusalKind = iota // it may be about the message, its topic or the link
	denied                         // the link has no permission
	throttled                      // a rate or a quota is exceeded
	unanswered                     // no ack came, which is how some remotes throttle
	invalid                        // this one message can never be taken
)

// A connection has logged in to the remote.
type connection struct {
	net.Conn
	codec
	reader *transport.Reader
	input  input
	capabilities
}

// An input is where a codec's read waits for the remote.
type input interface {
	// open comes before the first read. Each wait then begins with beforeWait, and lasts for idle at most.
	open(idle time.Duration, beforeWait func(), memory transport.Memory)
	// Interrupt makes read fail. It may be called from any goroutine.
	Interrupt(reason error)
	// Release follows the last read.
	Release()
}

// A socketInput is the input of a codec that reads the connection itself.
type socketInput struct{ *transport.Reader }

func (in socketInput) open(idle time.Duration, beforeWait func(), memory transport.Memory) {
	in.SetIdleTimeout(idle)
	in.BeforeRead, in.Memory = beforeWait, memory
}

// capabilities are what the login has settled.
type capabilities struct {
	protocol      string
	window        int
	maxQoS        byte          // up to 1
	pingInterval  time.Duration // zero: never
	idleTimeout   time.Duration // after which the remote is taken for dead; zero: never
	sessionExpiry *uint32       // in seconds, if the remote keeps the session for less than for ever
	resumed       bool          // the remote says that it has kept the subscriptions
	echoes        bool          // the remote sends our messages back, and no header can mark them
	mayLinkBack   bool          // nothing rules out that the remote is a Bridge or a Mosquitto
}
