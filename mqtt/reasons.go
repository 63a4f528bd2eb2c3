package mqtt

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"

	"github.com/mochi-mqtt/server/v2/packets"

	"bridge/core"
)

var (
	// errClientDisconnect ends a connection whose client has sent DISCONNECT.
	errClientDisconnect = errors.New("the client said goodbye")
	errTakenOver        = fmt.Errorf("%w: another connection has this client id", packets.ErrSessionTakenOver)
)

// A codedError is told with a code other than the one for its kind.
type codedError struct {
	error
	code packets.Code
}

func (e codedError) Unwrap() []error { return []error{e.code, e.error} }

func violation(what string) error { return fmt.Errorf("%w: %s", packets.ErrProtocolViolation, what) }

// reasonCode returns the code with which DISCONNECT tells of err.
func reasonCode(err error) byte {
	code, named := errors.AsType[packets.Code](err)
	switch {
	case named:
	case errors.Is(err, core.ErrDenied):
		code = packets.ErrNotAuthorized
	case errors.Is(err, core.ErrFull), errors.Is(err, core.ErrSlow):
		code = packets.ErrQuotaExceeded
	case errors.Is(err, core.ErrTooLarge):
		code = packets.ErrPacketTooLarge
	case errors.Is(err, core.ErrInvalid):
		code = packets.ErrTopicNameInvalid
	case errors.Is(err, core.ErrKicked), errors.Is(err, core.ErrDeleted):
		code = packets.ErrAdministrativeAction
	case errors.Is(err, core.ErrBusy):
		code = packets.ErrServerBusy
	case errors.Is(err, core.ErrStopping), errors.Is(err, core.ErrUnavailable): // DISCONNECT has no code for the latter
		code = packets.ErrServerShuttingDown
	default:
		code = packets.ErrUnspecifiedError
	}
	return code.Code
}

// connackCode returns the code with which CONNACK tells of err.
func connackCode(err error) byte {
	switch code := reasonCode(err); code {
	case packets.ErrServerShuttingDown.Code, packets.ErrSessionTakenOver.Code, packets.ErrAdministrativeAction.Code:
		return packets.ErrServerUnavailable.Code
	default:
		return code
	}
}

// nackCode returns the code with which PUBACK or PUBREC tells of a refusal.
func nackCode(err error) byte {
	if errors.Is(err, core.ErrTooLarge) {
		return packets.ErrQuotaExceeded.Code
	}
	return reasonCode(err)
}

// subackCode returns the code with which SUBACK tells of err.
func subackCode(err error) byte {
	switch {
	case errors.Is(err, core.ErrInvalid), errors.Is(err, core.ErrTooLarge):
		return packets.ErrTopicFilterInvalid.Code
	case errors.Is(err, core.ErrFull):
		return packets.ErrQuotaExceeded.Code
	default:
		return packets.ErrUnspecifiedError.Code // for ErrDenied too: some clients reject "not authorized" here
	}
}

// refusal reports whether err concerns one message, so that the connection can go on.
func refusal(err error) bool {
	return errors.Is(err, core.ErrFull) || errors.Is(err, core.ErrDenied) ||
		errors.Is(err, core.ErrTooLarge) || errors.Is(err, core.ErrInvalid)
}

// connectionLost reports whether err says that nobody is left to read a closing packet.
func connectionLost(err error) bool {
	_, network := errors.AsType[*net.OpError](err)
	call, system := errors.AsType[*os.SyscallError](err)
	return network || system && call.Syscall == "read" || errors.Is(err, io.EOF)
}

// explain returns the reason string for err. What went wrong inside the broker is for its log alone.
func explain(err error) string {
	if reasonCode(err) == packets.ErrUnspecifiedError.Code {
		return "the broker has failed; its log says why"
	}
	return err.Error()
}
