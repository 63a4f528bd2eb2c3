package transport

import (
	"sync"
	"time"

	"bridge/core"
)

// A Heartbeat sends a client one frame again and again, from a timer. It does not look whether other
// frames went out meanwhile: a few bytes more cost less than keeping track would. The zero Heartbeat is stopped.
type Heartbeat struct {
	mu    sync.Mutex
	timer *time.Timer // nil unless running
}

// Start does nothing if interval is zero.
func (h *Heartbeat) Start(client *core.Client, frame []byte, interval time.Duration) {
	if interval == 0 {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.timer = time.AfterFunc(interval, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.timer != nil {
			client.Send(frame)
			h.timer.Reset(interval)
		}
	})
}

// Stop also waits for a beat that is under way.
func (h *Heartbeat) Stop() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.timer != nil {
		h.timer.Stop()
		h.timer = nil
	}
}
