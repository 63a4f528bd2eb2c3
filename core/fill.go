package core

// A Fill is how much of one limit is in use.
type Fill struct {
	Key   string // as the configuration writes it
	Queue string // the queue that it bounds, if any
	Gauge
}

// Fills yields the limits of the broker and of its queues that are set. In a cluster they are one partition's.
func (b *Broker) Fills(yield func(Fill) bool) {
	for _, f := range b.brokerFills() {
		if f.Limit > 0 && !yield(f) {
			return
		}
	}
	for _, q := range b.everyQueue() {
		for _, f := range q.fills() {
			if f.Limit > 0 && !yield(f) {
				return
			}
		}
	}
}

func (b *Broker) brokerFills() []Fill {
	b.clientsMu.Lock()
	connections := b.countListedLocked()
	b.clientsMu.Unlock()
	b.mu.RLock()
	queues := b.listed - int64(b.unused.Len())
	b.mu.RUnlock()
	usage, limits := b.Usage(), b.Limits()
	return []Fill{
		{Key: "limits.memory", Gauge: usage.Memory},
		{Key: "limits.store", Gauge: usage.Store},
		{Key: "limits.temp", Gauge: usage.Temp},
		{Key: "limits.connections", Gauge: Gauge{connections, limits.Connections}},
		{Key: "limits.queues", Gauge: Gauge{queues, limits.Queues}},
	}
}

func (q *Queue) fills() (fills [2]Fill) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.kind != namedKind && q.kind != backlogKind || q.remote != nil {
		return fills
	}
	used := q.usage.total
	// The queue is as full as it gets once a message of its usual size no longer fits.
	if used.count > 0 && used.bytes+used.bytes/used.count > q.policy.MaxBytes {
		used.bytes = max(used.bytes, q.policy.MaxBytes)
	}
	return [2]Fill{
		{"max_messages", q.name, Gauge{used.count, q.policy.MaxMessages}},
		{"max_bytes", q.name, Gauge{used.bytes, q.policy.MaxBytes}},
	}
}
