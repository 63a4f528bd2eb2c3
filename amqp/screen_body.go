package amqp

import "bridge/core"

// This file lets a Screen read a large body into memory that is counted. The library would
// take it unasked, and in ever larger buffers. So that gets the message with an empty body.

// A largeBody is the body of a message that is too large to be read without an allowance.
type largeBody struct {
	bytes     []byte          // its capacity is the whole body's size
	allowance *core.Allowance // nil if there is no memory for it, so that it is skipped
}

// beginLargeBody waits for the memory of the body that follows.
func (s *Screen) beginLargeBody(size uint64) {
	s.left, s.large = size, &largeBody{allowance: s.reserve(int64(size))}
	if s.large.allowance == nil {
		return
	}
	s.large.bytes = make([]byte, 0, size)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		s.large.allowance.Release()
		return
	}
	s.bodies[s.tag] = s.large
}

// ReadsLargeBody reports whether Read is in the middle of a body that has its memory. Only Read's goroutine may call it.
func (s *Screen) ReadsLargeBody() bool { return s.large != nil && s.large.allowance != nil }

// nextFrameOfLargeBody is nextFrame, and notes the remote's progress.
func (s *Screen) nextFrameOfLargeBody() error {
	_, err := s.large.allowance.Receive(func() (int, error) {
		err := s.nextFrame()
		return s.consumed, err
	})
	return err
}

// gather returns nothing until the body is whole, and then the header that completes the delivery.
func (s *Screen) gather(channel uint16, piece []byte) (frames []byte) {
	body := s.large
	if s.left == 0 {
		s.large = nil
	}
	if body.allowance == nil {
		return nil
	}
	body.bytes = append(body.bytes, piece...)
	if s.left > 0 {
		return nil
	}
	return s.appendHeader(nil, channel, 0)
}

// Close releases the memory of the bodies that Message has not been asked for. It may be called from any goroutine.
func (s *Screen) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for tag, body := range s.bodies {
		body.allowance.Release()
		delete(s.bodies, tag)
	}
}
