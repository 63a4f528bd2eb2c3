package transport

import (
	"context"

	"bridge/core"
)

// Memory is what a large frame is read into: a core.Broker's, or that of one of its clients.
type Memory interface {
	NewAllowance(evict func(reason error)) *core.Allowance
}

// nextSize returns the size of the buffer that follows a full one, for a frame of at most
// frame bytes, or of any if that is not larger. Only bytes that have arrived earn a larger
// buffer, so a claimed length takes little. The sizes lead up to the frame's exactly.
func nextSize(full, frame int) int {
	const growth = 8
	if frame <= full {
		return 2 * full
	}
	for frame > growth*full {
		frame = (frame + growth - 1) / growth
	}
	return frame
}

// mostOf reports whether a part is enough of a buffer to be kept with all of it.
func mostOf(part, buffer int) bool { return part >= buffer-buffer/8 }

// enlarge moves a frame that fills its buffer into a larger one, once there is memory for that.
func (r *Reader) enlarge(frame int) error {
	size := nextSize(len(r.unread), frame)
	if r.Memory != nil {
		if err := r.awaitMemory(size); err != nil {
			return err
		}
	}
	r.moveInto(new(make([]byte, size)))
	r.large = size
	return nil
}

func (r *Reader) awaitMemory(size int) error {
	r.Yield()
	if r.allowance == nil {
		r.allowance = r.Memory.NewAllowance(r.Interrupt)
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	r.endWait.Store(&cancel)
	defer r.endWait.Store(nil)
	if reason := r.interrupted.Load(); reason != nil {
		return *reason
	}
	return r.allowance.Grow(ctx, int64(size))
}

// receive is readInTime for a frame that has an allowance.
func (r *Reader) receive() error {
	_, err := r.allowance.Receive(func() (int, error) {
		before := len(r.unread)
		err := r.readInTime()
		return len(r.unread) - before, err
	})
	return err
}

// leaveLarge lets go of a large buffer whose frame has been discarded.
// The allowance stays until the next read, and so covers the frame's handling.
func (r *Reader) leaveLarge() {
	switch {
	case len(r.unread) == 0:
		r.buffer, r.unread = nil, nil
	case len(r.unread) < LargeBytes:
		r.moveTo(usualBuffer)
	}
}

func (r *Reader) holdsLarge() bool { return r.buffer != nil && len(*r.buffer) > LargeBytes }

// Keep reports whether the caller may keep body, which is part of the frame that it has just
// discarded, as the body of a message. If not, it must make a copy, as it always must of a small one.
func (r *Reader) Keep(body []byte) bool {
	return len(body) > LargeBytes && r.handOver(len(body))
}

func (r *Reader) handOver(bytes int) bool {
	keep := mostOf(bytes, r.large)
	if keep && r.allowance != nil {
		r.allowance.HandOver()
	}
	return keep
}

// Reserve waits for the memory to decode the frame at the start of the buffer, if that is large
// and its decoder copies it. Bytes includes the frame itself.
func (r *Reader) Reserve(bytes int) error {
	if r.allowance == nil || !r.holdsLarge() {
		return nil
	}
	return r.awaitMemory(bytes)
}

// Release gives back the memory of the last large frame. Call it when the connection has ended.
func (r *Reader) Release() {
	if r.allowance != nil {
		r.allowance.Release()
		r.allowance = nil
	}
}
