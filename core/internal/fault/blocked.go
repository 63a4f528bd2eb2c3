package fault

import (
	"errors"
	"time"
)

// Recheck is how often a blocked client looks for what fires no signal: new
// limits, room that the store made by itself, and deliveries that it has to ack.
const Recheck = 100 * time.Millisecond

// A BlockedError is ErrBlocked, with the refusal that it turns into after limits.block_timeout.
type BlockedError struct {
	Refusal error
	Room    <-chan struct{} // closes when it is worth trying again; it may be nil
}

// Blocked returns a BlockedError.
func Blocked(refusal error, room <-chan struct{}) error { return BlockedError{refusal, room} }

func (b BlockedError) Error() string { return ErrBlocked.Error() + " (" + b.Refusal.Error() + ")" }

// Is makes it an ErrBlocked.
func (b BlockedError) Is(target error) bool { return target == ErrBlocked }

// RefusalOf turns a BlockedError into the refusal behind it, and leaves any other error as it is.
func RefusalOf(err error) error {
	if wait, ok := errors.AsType[BlockedError](err); ok {
		return wait.Refusal
	}
	return err
}
