package core

import (
	"errors"
	"fmt"

	"bridge/core/internal/fault"
)

// The kinds of refusal. An adapter tells them apart with errors.Is and answers in its protocol's terms.
var (
	ErrInvalid  = fault.ErrInvalid
	ErrDenied   = fault.ErrDenied
	ErrNotFound = fault.ErrNotFound
	ErrTooLarge = fault.ErrTooLarge // no amount of waiting would make it fit
	ErrFull     = fault.ErrFull     // the text names the limit

	// ErrNoReceiver refuses to move a message to an address where nothing would get it.
	ErrNoReceiver = fault.ErrNoReceiver

	// ErrLocked refuses the use of a queue that is exclusive to another client.
	ErrLocked = fault.ErrLocked

	// ErrBlocked is no refusal: the request would have to wait, and has NoWait set.
	ErrBlocked = fault.ErrBlocked
)

// The reasons for which the core evicts a client, besides ErrDenied and a failed write.
var (
	ErrSlow     = fault.ErrSlow
	ErrKicked   = fault.ErrKicked
	ErrDeleted  = errors.New("its queue was deleted")
	ErrStopping = fault.ErrStopping
)

// ErrUnavailable means that something which a request or a consumer needs is out of reach, such as a node during a failover.
// What was asked may have happened or not. The client should come back.
var ErrUnavailable = fault.ErrUnavailable

// ErrBusy means that a login was not looked at, because too many others wait. It is an ErrUnavailable.
var ErrBusy = fmt.Errorf("%w: server busy", ErrUnavailable)

var errClientClosed = errors.New("the client is closed")
