package core

import "sync"

// A blockWatcher tells an adapter whether a limit holds its client back.
type blockWatcher struct {
	tell func(cause error)

	mu      sync.Mutex // One parking's goroutine may still be telling when the next one starts.
	blocked bool
}

// WatchBlocks has tell called with the cause when a limit starts to hold the client's requests back, and
// with nil when none does any more. Call it before the first Submit. tell must not call a method that waits.
func (c *Client) WatchBlocks(tell func(cause error)) { c.blockWatcher = &blockWatcher{tell: tell} }

// reportBlock takes the cause of a wait that begins, or nil after one that may have been the last.
func (c *Client) reportBlock(cause error) {
	w := c.blockWatcher
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if blocked := cause != nil; blocked != w.blocked && blocked == c.blocked.Load() {
		w.blocked = blocked
		w.tell(cause)
	}
}
