package definition

import (
	"math"

	"bridge/core/internal/message"
)

// Senders to an exchange count priorities from 0 up. A Message.Priority counts from the usual one.

// UsualPriority is what those senders call a Message.Priority of 0.
const UsualPriority = 4

// SendersPriority returns the priority of m as Via.Priority counts it.
func SendersPriority(m *message.Message) uint8 {
	if m.Priority == 0 {
		return 0
	}
	return uint8(max(int(m.Priority)+UsualPriority, 0))
}

// Priority returns the Message.Priority for a sender's priority in q. A nil q stands for a topic.
func (q *Queue) Priority(senders uint8) int8 {
	switch declared := q != nil && !q.Adopted; {
	case declared && q.MaxPriority > 0:
		offset := max(UsualPriority, int(q.MaxPriority)-math.MaxInt8) // so that the highest fits
		return int8(int(min(senders, q.MaxPriority)) - offset)
	case declared || senders == 0:
		return 0
	}
	return int8(min(int(senders)-UsualPriority, math.MaxInt8))
}

// TopicPriority returns the place in q of a topic's message. That has one
// Message.Priority for all queues, in which 0 is none unless it was chosen.
func (q *Queue) TopicPriority(priority int8, chosen bool) int8 {
	switch {
	case q.Amended:
		return priority
	case priority == 0 && !chosen:
		return q.Priority(0)
	}
	return q.Priority(uint8(max(int(priority)+UsualPriority, 0)))
}
