package core

// This file tells the log of messages that do not arrive as they were sent.

// mostLoggedFormats bounds the formats whose failure the log names in one minute.
const mostLoggedFormats = 20

// FormatFailed counts and logs that m did not fit the format of owner, such as "room ops".
// It takes no lock of the engine, so an Encoder may call it.
func (b *Broker) FormatFailed(owner string, m *Message, err error) {
	total := b.formatFailures.Add(1)
	if b.formatLog.IsNews(owner, mostLoggedFormats) {
		b.log.Warn("a message does not fit a format", "format_of", owner, "to", m.To, "error", err, "failures", total)
	}
}

// logTransient tells of the messages that end with the broker, because only memory or temp holds them.
func (b *Broker) logTransient() {
	var messages, queues int64
	for _, q := range b.Queues() {
		q.mu.Lock()
		if n := q.usage.Transient; n > 0 {
			messages, queues = messages+n, queues+1
		}
		q.mu.Unlock()
	}
	if messages > 0 {
		b.log.Warn("the stop drops non-persistent messages", "dropped", messages, "queues", queues)
	}
}
