package transport

import (
	"bridge/core"
	"bridge/internal/transport/poll"
)

// This file lets a connection do without a goroutine between its frames. One that did not come
// from a poller keeps a goroutine, but changes it for a new one whenever its stack may have grown.

// ErrIdle is how a Reader that may park says that it has no bytes for now. Call Park, and return.
var ErrIdle = poll.ErrIdle

// AllowParking lets reads fail with ErrIdle rather than wait. Call it after the login.
// From then on, call Yield before any wait that is neither the Reader's nor a core.Client's.
func (r *Reader) AllowParking() { r.parks, r.deepStack = true, true }

// Park runs task, which reads on, once there is more to read or a read would fail.
func (r *Reader) Park(task core.Task) {
	if r.polled == nil {
		r.deepStack = false
		go task.Run()
		return
	}
	if r.idle > 0 {
		r.timeout.Start(r.idle, r.timeOut)
	}
	r.polled.Park(task)
}

// Yield says that the caller is about to wait or to take long, so that other connections need not wait for it.
func (r *Reader) Yield() {
	r.deepStack = true
	if r.polled != nil {
		r.polled.Yield()
	}
}

// Scheduler returns what should run the connection's writer, or nil.
func (r *Reader) Scheduler() core.Scheduler {
	if r.polled == nil {
		return nil
	}
	return r.polled
}

func (r *Reader) readOrIdle() error {
	if r.polled == nil && r.deepStack {
		return ErrIdle
	} else if r.polled == nil {
		return r.readInTime()
	}
	if r.idle > 0 {
		r.timeout.Stop() // If it has expired, the read fails.
	}
	n, err := r.polled.NoWait(r.conn, r.room())
	if n == 0 {
		r.release()
		return err
	}
	r.arrived(n)
	return nil
}
