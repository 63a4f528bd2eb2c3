// Package fault holds the kinds of error that the core and its parts have in
// common. Package core says what each means to its callers.
package fault

import (
	"errors"
	"fmt"
)

// The kinds. An error wraps one of them, and says what was tried on what.
var (
	ErrInvalid     = errors.New("invalid")
	ErrDenied      = errors.New("not permitted")
	ErrNotFound    = errors.New("not found")
	ErrLocked      = errors.New("locked")
	ErrTooLarge    = errors.New("too large")
	ErrFull        = errors.New("limit reached")
	ErrBlocked     = errors.New("blocked by a limit")
	ErrSlow        = errors.New("slow consumer: its buffer stayed full")
	ErrStopping    = errors.New("the broker is stopping")
	ErrUnavailable = errors.New("unavailable")
	ErrKicked      = errors.New("disconnected by an operator")
	ErrNoReceiver  = errors.New("nothing subscribes to it")
)

// LimitReached returns an ErrFull that names the key of the limit.
func LimitReached(key string, limit int64) error {
	return fmt.Errorf("%w: %s is %d", ErrFull, key, limit)
}

// TooLarge returns an ErrTooLarge that names the key of the limit.
func TooLarge(what string, size int, key string, limit int64) error {
	return fmt.Errorf("%w: %s is %d, and %s is %d", ErrTooLarge, what, size, key, limit)
}

// NoQueue returns an ErrNotFound that names a queue.
func NoQueue(name string) error { return fmt.Errorf("%w: there is no queue %.200q", ErrNotFound, name) }

// NoReceiver returns an ErrNoReceiver that names an address.
func NoReceiver(to fmt.Stringer) error { return fmt.Errorf("%.200q: %w", to, ErrNoReceiver) }

// Worded returns an error that has come as text, and is of a kind unless that is nil.
func Worded(kind error, text string) error { return wordedError{kind, text} }

type wordedError struct {
	kind error
	text string
}

func (e wordedError) Error() string { return e.text }
func (e wordedError) Unwrap() error { return e.kind }
